#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace krait::cpu {

// Zeroed memory on huge pages where the system allows, committed as it is first written.
class Mapping {
 public:
  Mapping() = default;
  explicit Mapping(size_t bytes);

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  struct Unmap {
    size_t length;
    void operator()(void* address) const;
  };

  std::unique_ptr<void, Unmap> owner_{nullptr, Unmap{0}};
  std::span<std::byte> bytes_;
};

// Cache-line aligned pieces that live as long as the arena. Small ones share huge pages.
class Arena {
 public:
  std::byte* allocate(size_t bytes);

 private:
  std::vector<Mapping> mappings_;
  std::span<std::byte> free_;
};

// Temporary memory for one operation. It grows to the largest need, and after that allocates nothing.
class Workspace {
 public:
  // Invalidates what earlier calls returned. The contents are arbitrary.
  template <class T>
  T* get(size_t count) {
    if (count * sizeof(T) > mapping_.bytes().size()) mapping_ = Mapping(2 * count * sizeof(T));
    return reinterpret_cast<T*>(mapping_.bytes().data());
  }

 private:
  Mapping mapping_;
};

}  // namespace krait::cpu
