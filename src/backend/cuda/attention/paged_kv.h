#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/context.h"
#include "ops/kv_cache.h"

// The layout of the KV cache. In a page, a head has its keys, then its values, and for an 8-bit type a
// bfloat16 factor for each key and then each value. Such an element is its code times its factor times the
// layer's scale.
//
// Keys and values are [octet of positions][chunk of 16 bytes][position], padded with zeros to whole panels.
// So a copy in shared memory is made of the 8 x 8 matrices that tensor cores read, and needs no swizzle.
// Within each 16 elements, the four from 4 c on are where lane c of a tile's row finds them:
//   16-bit  word c of two chunks, a pair in each
//   8-bit   word c of one chunk, the first pair in its even bytes
namespace krait::cuda {

inline constexpr int kOctet = 8;
inline constexpr int kChunkBytes = 16;
inline constexpr int kMatrixBytes = kOctet * kChunkBytes;

// The keys or the values of a head's page.
struct KvPart {
  int dim = 0;
  int octet_bytes = 0;
  int offset = 0;  // bytes
  int factors_offset = 0;
  float given_scale = 0;  // as in KvScales

  constexpr float scale() const { return given_scale == 0 ? 1 : given_scale; }
  constexpr int octet_offset(int octet) const { return offset + octet * octet_bytes; }
  constexpr int token_offset(int position) const {
    return octet_offset(position % kPageTokens / kOctet) + position % kOctet * kChunkBytes;
  }
  constexpr int factor_offset(int position) const { return factors_offset + position % kPageTokens * 2; }
};

// From a token's first byte to the elements from 4 * quad on.
constexpr int quad_offset(int element_bytes, int quad) {
  return element_bytes == 4 ? quad * kMatrixBytes : quad / 4 * element_bytes * kMatrixBytes + quad % 4 * 4;
}

struct PagedKv {
  // Without a table, the pages are those of one sequence, in order.
  PagedKv(const KvShape& shape, const KvCache& cache, const int32_t* page_table)
      : memory(cache.pages),
        table(page_table),
        type(shape.type),
        latent(shape.latent),
        heads(shape.heads),
        head_bytes(static_cast<int>(shape.head_bytes())),
        first_position(cache.first_position) {
    constexpr int kOctets = kPageTokens / kOctet;
    const auto key_bytes = static_cast<int>(shape.key_bytes());
    const auto value_bytes = static_cast<int>(shape.value_bytes());
    const KvScales scales = is_float8(type) ? cache.scales : KvScales{};
    values = keys = {shape.key_dim, key_bytes / kOctets, 0, key_bytes + value_bytes, scales.key};
    values.dim = shape.value_dim;
    if (!latent)
      values = {values.dim, value_bytes / kOctets, key_bytes, keys.factors_offset + 2 * kPageTokens,
                scales.value};
  }

  // `first_page` is a Run's.
  constexpr int page_number(int first_page, int position) const {
    const int index = position / kPageTokens;
    return table != nullptr ? table[first_page + index] : index;
  }
  constexpr std::byte* head_of(int page_number, int head) const {
    return memory[page_number] + head * head_bytes;
  }
  constexpr std::byte* page(int first_page, int position, int head) const {
    return head_of(page_number(first_page, position), head);
  }

  Strided memory;
  const int32_t* table;
  KvType type;
  bool latent;
  int heads;
  int head_bytes;
  int first_position;
  KvPart keys;
  KvPart values;
};

}  // namespace krait::cuda
