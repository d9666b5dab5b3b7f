#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"
#include "ops/step.h"

namespace krait {

// A page holds the keys and values of kPageTokens positions, or a part of a snapshot. So one pool of pages is
// the one budget for both.
struct MemoryShape {
  int pages = 0;
  size_t page_bytes = 0;
  size_t slot_bytes = 0;
  int snapshot_pages = 0;  // 0 for a model without recurrent state, which can resume anywhere
  bool has_kv = true;
  bool is_committed = false;  // from the start, and not on first use

  int pages_for(int positions) const { return has_kv ? ceil_div(positions, kPageTokens) : 0; }
};

// The bytes behind the numbers of pages and slots. Operations take effect in order, with each other and with
// steps.
class SequenceMemory {
 public:
  virtual ~SequenceMemory() = default;

  virtual void copy_page(int32_t from, int32_t to) = 0;
  virtual void save_snapshot(int slot, std::span<const int32_t> pages) = 0;
  virtual void restore_snapshot(std::span<const int32_t> pages, int slot) = 0;

  // To and from the host, exactly.
  virtual void read_page(int32_t page, std::span<std::byte> out) = 0;
  virtual void write_page(std::span<const std::byte> bytes, int32_t page) = 0;
  virtual void read_slot(int slot, std::span<std::byte> out) = 0;
  virtual void write_slot(std::span<const std::byte> bytes, int slot) = 0;
};

}  // namespace krait
