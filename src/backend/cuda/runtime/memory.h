#pragma once

#include <cstddef>
#include <memory>

#include "backend/cuda/runtime/driver.h"

namespace krait::cuda {

// Owns device memory, which starts as zeros.
class Memory {
 public:
  Memory() = default;
  explicit Memory(size_t bytes) : data_(driver::allocate(bytes)), size_(bytes) {}

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }

 private:
  struct Release {
    void operator()(std::byte* memory) const { driver::release(memory); }
  };

  std::unique_ptr<std::byte, Release> data_;
  size_t size_ = 0;
};

}  // namespace krait::cuda
