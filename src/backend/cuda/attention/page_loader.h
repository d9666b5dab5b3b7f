#pragma once

#include <type_traits>

#include "backend/cuda/attention/tile.h"

namespace krait::cuda {

// A block of kThreads brings a piece's pages to shared memory, one after the other and as 16-bit elements:
// the keys, and then the values, unless kValueDim is 0 for values that are the start of their keys.
template <class Stored, int kKeyDim, int kValueDim, int kThreads>
class PageLoader {
  static constexpr bool kWidens = std::is_same_v<Stored, Codes>;
  static constexpr int kOctets = kPageTokens / kOctet;
  static constexpr int kOctetThreads = kThreads / kOctets;

 public:
  static constexpr int kKeyOctetBytes = 2 * kOctet * kKeyDim;
  static constexpr int kValueOctetBytes = kValueDim > 0 ? 2 * kOctet* kValueDim : kKeyOctetBytes;
  static constexpr int kValuesOffset = kValueDim > 0 ? kOctets* kKeyOctetBytes : 0;
  static constexpr int kBytes = 2 * kPageTokens * (kKeyDim + kValueDim);
  // Codes wait in registers, which hold one page of them.
  static constexpr int kMostStages = kWidens ? 2 : 3;

  KRAIT_DEVICE PageLoader(const PagedKv& kv, const TilePiece& piece)
      : kv_(kv),
        head_(piece.kv_head),
        first_page_(piece.first_page),
        first_(piece.begin),
        end_(piece.end),
        number_(number_at(first_)) {}

  KRAIT_DEVICE void start_next(std::byte* to) {
    if (first_ < end_) {
      const int position = first_ + octet() * kOctet + thread() % kOctet;
      const bool is_seen = position >= kv_.first_position && position < end_;
      const OctetSource keys{kv_.keys, kv_.head_of(number_, head_), octet(), thread(), is_seen};
      const OctetSource values{kv_.values, keys.page, octet(), thread(), is_seen};
      if constexpr (kWidens) {
        key_codes_.fetch(keys);
        if constexpr (kValueDim > 0) value_codes_.fetch(values);
        prefetch_page(number_ahead_);
        number_ahead_ = number_at(first_ + 3 * kPageTokens);
      } else {
        copy_octet<kKeyDim, kOctetThreads>(keys, keys_in(to));
        if constexpr (kValueDim > 0) copy_octet<kValueDim, kOctetThreads>(values, values_in(to));
      }
      first_ += kPageTokens;
      number_ = number_at(first_);
    }
    if constexpr (!kWidens) commit_copies();
  }

  // Completes this thread's part of a page, after which 0 or 1 `later_pages` were started.
  KRAIT_DEVICE void finish(std::byte* to, int later_pages) const {
    if constexpr (kWidens) {
      key_codes_.widen(kv_.type, thread(), keys_in(to));
      if constexpr (kValueDim > 0) value_codes_.widen(kv_.type, thread(), values_in(to));
    } else {
      later_pages == 0 ? wait_for_copies<0>() : wait_for_copies<1>();
    }
  }

 private:
  KRAIT_DEVICE static int octet() { return static_cast<unsigned>(thread_index()) / kOctetThreads; }
  KRAIT_DEVICE static int thread() { return static_cast<unsigned>(thread_index()) % kOctetThreads; }
  KRAIT_DEVICE static std::byte* keys_in(std::byte* to) { return to + octet() * kKeyOctetBytes; }
  KRAIT_DEVICE static std::byte* values_in(std::byte* to) {
    return to + kValuesOffset + octet() * kValueOctetBytes;
  }

  KRAIT_DEVICE int number_at(int position) const {
    return position < end_ ? kv_.page_number(first_page_, position) : -1;
  }

  KRAIT_DEVICE void prefetch_page(int number) const {
    if (number < 0) return;
#pragma unroll 1
    for (int byte = thread_index() * 64; byte < kv_.head_bytes; byte += kThreads * 64)
      prefetch(kv_.head_of(number, head_) + byte);
  }

  const PagedKv& kv_;
  int head_;
  int first_page_;
  int first_;  // position of the next page
  int end_;
  // Read a page before they are needed.
  int number_;
  int number_ahead_ = -1;
  OctetCodes<kKeyDim, kOctetThreads> key_codes_;
  OctetCodes<std::max(kValueDim, kChunkBytes), kOctetThreads> value_codes_;
};

}  // namespace krait::cuda
