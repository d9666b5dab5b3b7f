#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace krait {

// A hash index over an array that holds the keys: four bytes a slot, open addressing, at most half full.
class FlatIndex {
 public:
  static constexpr int32_t kAbsent = -1;

  explicit FlatIndex(size_t capacity = 0)
      : slots_(std::bit_ceil(2 * capacity + 2), kAbsent), shift_(64 - std::countr_zero(slots_.size())) {}

  // `holds_key(place)` says whether the array has the wanted key at that place.
  template <class HoldsKey>
  int32_t find(uint64_t hash, const HoldsKey& holds_key) const {
    return slots_[probe(hash, holds_key)];
  }

  // The place that `find` tries first, or kAbsent.
  int32_t first_guess(uint64_t hash) const { return slots_[first_slot(hash)]; }

  // Replaces an earlier place of the same key.
  template <class HoldsKey>
  void set(uint64_t hash, const HoldsKey& holds_key, int32_t place) {
    slots_[probe(hash, holds_key)] = place;
  }

 private:
  size_t first_slot(uint64_t hash) const { return hash * 0x9E3779B97F4A7C15 >> shift_; }  // Fibonacci hashing

  template <class HoldsKey>
  size_t probe(uint64_t hash, const HoldsKey& holds_key) const {
    size_t slot = first_slot(hash);
    while (slots_[slot] != kAbsent && !holds_key(slots_[slot])) slot = (slot + 1) & (slots_.size() - 1);
    return slot;
  }

  std::vector<int32_t> slots_;
  int shift_;
};

}  // namespace krait
