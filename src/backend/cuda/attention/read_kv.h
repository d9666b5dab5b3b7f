#pragma once

#include "backend/cuda/attention/paged_kv.h"
#include "backend/cuda/kernel.h"

namespace krait::cuda {

// One key or value of any type, as floats that lack only the layer's scale.
class CachedVector {
 public:
  KRAIT_DEVICE CachedVector(KvType type, const KvPart& part, const std::byte* page, int position)
      : type_(type),
        token_(page + part.token_offset(position)),
        factor_(is_float8(type) ? to_float(load_as<Bf16>(page + part.factor_offset(position))) : 1) {}

  KRAIT_DEVICE Float4 quad(int index) const {
    if (type_ == KvType::kF32) return load_as<Float4>(token_ + quad_offset(4, index));
    if (is_float8(type_)) {
      const auto codes = load_as<Pack<uint8_t, 4>>(token_ + quad_offset(1, index));
      const auto element = [&](int byte) {
        return factor_ * (type_ == KvType::kE4M3 ? to_float(E4M3{codes[byte]}) : to_float(E5M2{codes[byte]}));
      };
      return {element(0), element(2), element(1), element(3)};
    }
    const auto pair = [&](int chunk) {
      const auto word = load_as<uint32_t>(token_ + quad_offset(2, index) + chunk * kMatrixBytes);
      return type_ == KvType::kF16 ? unpack_pair<F16>(word) : unpack_pair<Bf16>(word);
    };
    const Float2 low = pair(0);
    const Float2 high = pair(1);
    return {low[0], low[1], high[0], high[1]};
  }

 private:
  KvType type_;
  const std::byte* token_;
  float factor_;
};

// The two classes below bring an octet of positions to shared memory, as kDim 16-bit elements each. kThreads
// share the work, and thread t takes chunks of position t % 8. Elements that the cache lacks become zeros, as
// do positions that are not to be seen, which may hold NaN.
struct OctetSource {
  const KvPart& part;
  const std::byte* page;
  int octet;
  int thread;
  bool is_seen;

  KRAIT_DEVICE const std::byte* first_chunk() const {
    return page + (part.octet_offset(octet) + thread * kChunkBytes);
  }
  // Of the octet, from the first chunk on.
  KRAIT_DEVICE int bytes() const { return is_seen ? part.octet_bytes - thread * kChunkBytes : 0; }
};

// Stands for both 8-bit types.
struct Codes {};

template <class Stored>
using OperandOf = std::conditional_t<std::is_same_v<Stored, Codes>, Bf16, Stored>;

// For 16-bit types. It only starts the copies.
template <int kDim, int kThreads>
KRAIT_DEVICE void copy_octet(const OctetSource& source, std::byte* to) {
  const std::byte* from = source.first_chunk();
  const int bytes = source.bytes();
#pragma unroll
  for (int first = 0; first < kDim; first += kThreads) {
    const int offset = first * kChunkBytes;
    if (first + kThreads <= kDim || first + source.thread < kDim)
      copy_async(to + source.thread * kChunkBytes + offset, from + offset, offset < bytes);
  }
}

// For 8-bit types, which become bfloat16 and take in their factors.
template <int kDim, int kThreads>
class OctetCodes {
 public:
  KRAIT_DEVICE void fetch(const OctetSource& source) {
    const std::byte* from = source.first_chunk();
    const int bytes = source.bytes();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int offset = i * kThreads * kChunkBytes;
      chunks_[i] = offset < bytes ? load_as<Words4>(from + offset) : Words4{};
    }
    const int position = source.octet * kOctet + source.thread % kOctet;
    factor_ = source.is_seen ? load_as<uint16_t>(source.page + source.part.factor_offset(position)) : 0;
  }

  // A code's bits, put in their places in a bfloat16 number, are its value over a power of two.
  KRAIT_DEVICE void widen(KvType type, int thread, std::byte* to) const {
    constexpr uint32_t kBoth = 0x10001;
    constexpr uint32_t kSigns = 0x8000 * kBoth;
    const int shift = type == KvType::kE4M3 ? 4 : 3;
    const uint32_t mask = 0x7F00 * kBoth >> shift;
    const uint32_t power = (type == KvType::kE4M3 ? 127 + 120 : 127 + 112) * (kBoth << 7);
    const auto of_odd_bytes = [&](uint32_t word) {
      const uint32_t codes =
          multiply_add_pairs<Bf16>((word & kSigns) | (word >> shift & mask), power, kSigns);
      return multiply_add_pairs<Bf16>(codes, factor_ * kBoth, kSigns);
    };
    to += thread / kOctet * 2 * kMatrixBytes + thread % kOctet * kChunkBytes;
#pragma unroll
    for (int i = 0; i < kCount; ++i, to += 2 * kThreads * kChunkBytes) {
      if ((i + 1) * kThreads > kChunks && i * kThreads + thread >= kChunks) break;
      Words4 low;
      Words4 high;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        low[word] = of_odd_bytes(chunks_[i][word] << 8);
        high[word] = of_odd_bytes(chunks_[i][word]);
      }
      store_as(low, to);
      store_as(high, to + kMatrixBytes);
    }
  }

 private:
  static constexpr int kChunks = kDim * kOctet / kChunkBytes;
  static constexpr int kCount = ceil_div(kChunks, kThreads);

  Words4 chunks_[kCount];
  uint32_t factor_;
};

}  // namespace krait::cuda
