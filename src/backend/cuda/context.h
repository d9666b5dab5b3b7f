#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backend/cuda/cuda_device.h"
#include "backend/cuda/runtime/queue.h"

namespace krait::cuda {

// A SequenceStep as kernels see it.
struct Run {
  int first_row = 0;
  int first_position = 0;
  int count = 0;
  int final_end = 0;  // tokens from this position on may be taken back
  int slot = 0;
  int starts_empty = 0;
  int first_page = 0;  // where its pages start in StepTables::pages
  int page_count = 0;

  constexpr int end() const { return first_position + count; }
};

struct RowPlace {
  int run = 0;
  int position = 0;
};

// The current step, in device memory.
struct StepTables {
  const TokenId* tokens = nullptr;  // [rows]
  const RowPlace* rows = nullptr;
  const Run* runs = nullptr;
  const int32_t* pages = nullptr;
};

// The matrices of a list that are packed as one of them is.
struct MatrixKind {
  size_t example = 0;
  const std::byte* const* addresses = nullptr;  // [pieces][list] on the device, null for the other matrices
};

// What the operations of one device share.
class Context {
 public:
  explicit Context(const CudaOptions& options);

  void begin_step(const Step& step);

  // Zeros that last as long as the device.
  std::byte* allocate(size_t bytes) { return owned_.emplace_back(bytes).data(); }

  // Working memory. The same name, which is a literal, gives the same memory until more is asked of it; what
  // it holds is then zeros, and otherwise what was left there.
  template <class T>
  T* scratch(std::string_view name, size_t count) {
    return reinterpret_cast<T*>(scratch_bytes(name, sizeof(T) * count));
  }

  // Waits for all that was launched.
  template <class T>
  void download(const void* from, std::span<T> host) {
    queue.flush();
    driver::download(from, host.data(), host.size_bytes());
  }

  // For memory that the rest of the step leaves alone.
  template <class T>
  void download_later(const void* from, std::span<T> host) {
    downloads_.emplace_back(from, std::as_writable_bytes(host));
  }
  void finish_downloads();

  // A table that depends only on the step and on `key`, so that all layers share it. `make` returns a vector.
  template <class T>
  struct Table {
    const T* data;
    int count;
  };
  template <class T>
  Table<T> step_table(std::string_view name, int64_t key, const auto& make) {
    for (const StepTable& table : step_tables_) {
      if (table.key == key && table.name == name) return {static_cast<const T*>(table.data), table.count};
    }
    const std::vector<T> values = make();
    const Table<T> table{queue.stage<T>(values, Queue::Lifetime::kStep), static_cast<int>(values.size())};
    step_tables_.push_back({name, key, table.data, table.count});
    return table;
  }

  Gpu gpu;
  bool exact;
  Queue queue;
  StepTables step;
  std::vector<Run> runs;  // the host's copy of step.runs
  // Of a list of experts or heads, by the address of its first weights and its length.
  std::map<std::pair<const std::byte*, size_t>, std::vector<MatrixKind>> matrix_kinds;

 private:
  struct StepTable {
    std::string_view name;
    int64_t key;
    const void* data;
    int count;
  };

  std::byte* scratch_bytes(std::string_view name, size_t bytes);

  std::vector<Memory> owned_;
  std::unordered_map<std::string_view, Memory> scratch_;
  std::vector<StepTable> step_tables_;
  std::vector<std::pair<const void*, std::span<std::byte>>> downloads_;
  std::vector<RowPlace> places_;
  std::vector<int32_t> pages_;
};

}  // namespace krait::cuda
