#pragma once

#include "backend/cuda/recurrence/chunk_tables.h"
#include "backend/cuda/recurrence/gates.h"

namespace krait::cuda {

inline constexpr int kTokenOctet = 8;  // tokens
inline constexpr int kOctets = kChunkTokens / kTokenOctet;

// The products of a chunk's keys and queries with its keys, found by one warp. Lane 4 r + c loads token r of
// each octet. A product's first operand is an octet's keys above its queries.
struct ChunkOverlaps {
  // For octets J <= I, with i = 8 I + r and j = 8 J + 2 c: k_i . k_j, k_i . k_j+1, q_i . k_j, q_i . k_j+1.
  Float4 products[kOctets][kOctets] = {};
  float key_squares[kOctets] = {};  // of token r, summed over the 4 lanes that load it
  float query_squares[kOctets] = {};

  KRAIT_DEVICE static int own_row() { return lane_index() / 4; }
  KRAIT_DEVICE static int own_column() { return lane_index() % 4 * 2; }

  KRAIT_DEVICE void add_squares(int octet, uint32_t keys, uint32_t queries) {
    const Float2 k = unpack_pair<Bf16>(keys);
    const Float2 q = unpack_pair<Bf16>(queries);
    key_squares[octet] += k[0] * k[0] + k[1] * k[1];
    query_squares[octet] += q[0] * q[0] + q[1] * q[1];
  }
};

// One key head's tokens in a chunk.
struct ChunkKeys {
  const Recurrence& op;
  Bf16* first;  // the first token's query
  int first_row;
  int count;
  int key_head;

  KRAIT_DEVICE static int token_of(int octet) { return octet * kTokenOctet + ChunkOverlaps::own_row(); }
  KRAIT_DEVICE Bf16* place(int octet, int column) const {
    return first + token_of(octet) * op.columns.chunked_width + column;
  }
  template <class Words>
  KRAIT_DEVICE Words load(int octet, int column) const {
    return token_of(octet) < count ? load_as<Words>(place(octet, column)) : Words{};
  }
};

// A sum over the elements may take them in any order, so each lane loads neighbouring ones.
KRAIT_DEVICE void find_plain_overlaps(const ChunkKeys& chunk, ChunkOverlaps& overlaps) {
#pragma unroll 2
  for (int first = 0; first < chunk.op.shape.key_dim; first += kPanelWidth) {
    const int element = first + lane_index() % 4 * 8;
    Words4 k[kOctets];
    Words4 q[kOctets];
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      k[i] = chunk.load<Words4>(i, chunk.op.columns.keys + element);
      q[i] = chunk.load<Words4>(i, element);
    }
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        overlaps.add_squares(i, k[i][word], q[i][word]);
        overlaps.add_squares(i, k[i][word + 1], q[i][word + 1]);
        const Words4 both{k[i][word], q[i][word], k[i][word + 1], q[i][word + 1]};
#pragma unroll
        for (int j = 0; j <= i; ++j)
          multiply_tiles<Bf16>(overlaps.products[i][j], both, k[j][word], k[j][word + 1]);
      }
    }
  }
}

// With vector alphas, each term of a product has the alphas between its two tokens. Tokens are joined in
// groups of 2, 4, ... 32. Two tokens meet when their groups are joined: the later one is then decayed from
// its group's start, and the earlier one to its group's end. Once all are one group, these vectors meet the
// state.
class DecayedOverlaps {
 public:
  KRAIT_DEVICE DecayedOverlaps(const ChunkKeys& chunk, ChunkOverlaps& overlaps)
      : chunk_(chunk), op_(chunk.op), overlaps_(overlaps) {}

  // It replaces the keys and queries, adds the carried keys, and gives `decays` the product of all alphas.
  KRAIT_DEVICE void find(float* decays) {
    const float rate = -kLog2OfE * expf(op_.gates.a_log[chunk_.key_head]);
    Inputs next = load(lane_index() % 4 * kWidth);
#pragma unroll 1
    for (int element = lane_index() % 4 * kWidth; element < kDeltaChunkKeyDim; element += 4 * kWidth) {
      start_groups(next, element, rate);
      if (element + 4 * kWidth < kDeltaChunkKeyDim) next = load(element + 4 * kWidth);
      join_within_octets();
      join_octets();
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        store_as(packed(tokens_[i].query), chunk_.place(i, element));
        store_as(packed(tokens_[i].key), chunk_.place(i, op_.columns.keys + element));
        store_as(packed(tokens_[i].carried), chunk_.place(i, op_.columns.carried_keys + element));
      }
      if (ChunkOverlaps::own_row() == 0) store_as(tokens_[0].decay, decays + element);
    }
    gather_diagonal();
  }

 private:
  static constexpr int kWidth = 4;   // elements of a lane at a time
  static constexpr int kLevels = 3;  // of joins within an octet
  using Words2 = Pack<uint32_t, 2>;

  struct Inputs {
    Words2 keys[kOctets];
    Words2 queries[kOctets];
    Float4 gates[kOctets];
  };

  struct Token {
    Float4 key;  // these two are decayed from the group's start
    Float4 query;
    Float4 carried;  // the key, decayed to the group's end
    Float4 decay;    // over the whole group
  };

  KRAIT_DEVICE static Words2 packed(const Float4& x) {
    return {pack_pair<Bf16>(x[0], x[1]), pack_pair<Bf16>(x[2], x[3])};
  }

  KRAIT_DEVICE Inputs load(int element) const {
    Inputs inputs;
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      inputs.keys[i] = chunk_.load<Words2>(i, op_.columns.keys + element);
      inputs.queries[i] = chunk_.load<Words2>(i, element);
      const float* gates =
          op_.gates.steps.row(chunk_.first_row + std::min(chunk_.token_of(i), chunk_.count - 1)) +
          chunk_.key_head * kDeltaChunkKeyDim + element;
      if (reinterpret_cast<uintptr_t>(gates) % sizeof(Float4) == 0) {
        inputs.gates[i] = load_as<Float4>(gates);
      } else {
        inputs.gates[i] = {gates[0], gates[1], gates[2], gates[3]};
      }
    }
    return inputs;
  }

  KRAIT_DEVICE void start_groups(const Inputs& inputs, int element, float rate) {
    const float* bias = op_.gates.dt_bias + chunk_.key_head * kDeltaChunkKeyDim + element;
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) {
        if (e % 2 == 0) overlaps_.add_squares(i, inputs.keys[i][e / 2], inputs.queries[i][e / 2]);
        const float k = unpack_pair<Bf16>(inputs.keys[i][e / 2])[e % 2];
        const float q = unpack_pair<Bf16>(inputs.queries[i][e / 2])[e % 2];
        const float step = fast_softplus(inputs.gates[i][e] + bias[e]);
        const float alpha = chunk_.token_of(i) < chunk_.count ? fast_exp2(rate * step) : 1;
        own_overlaps_[i] += q * k;
        tokens_[i].key[e] = k * alpha;
        tokens_[i].query[e] = q * alpha;
        tokens_[i].carried[e] = k;
        tokens_[i].decay[e] = alpha;
      }
    }
  }

  KRAIT_DEVICE static void meet(const Token& later, const Token& earlier, Float4& sums) {
    const Words2 k = packed(later.key);
    const Words2 q = packed(later.query);
    const Words2 carried = packed(earlier.carried);
    multiply_tiles<Bf16>(sums, {k[0], q[0], k[1], q[1]}, carried[0], carried[1]);
  }

  KRAIT_DEVICE static void join(Token& token, int e, bool is_later, float other_decay) {
    if (is_later) {
      token.key[e] *= other_decay;
      token.query[e] *= other_decay;
    } else {
      token.carried[e] *= other_decay;
    }
    token.decay[e] *= other_decay;
  }

  KRAIT_DEVICE void join_within_octets() {
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      const bool is_later = (ChunkOverlaps::own_row() >> level & 1) != 0;
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        meet(tokens_[i], tokens_[i], within_[level][i]);
#pragma unroll
        for (int e = 0; e < kWidth; ++e)
          join(tokens_[i], e, is_later, shuffle_xor(tokens_[i].decay[e], 4 << level));
      }
    }
  }

  KRAIT_DEVICE void join_octets() {
#pragma unroll
    for (int size = 1; size < kOctets; size *= 2) {
      Float4 decays[kOctets];
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        decays[i] = tokens_[i].decay;
#pragma unroll
        for (int j = 0; j < i; ++j) {
          if ((i ^ j) / size == 1) meet(tokens_[i], tokens_[j], overlaps_.products[i][j]);
        }
      }
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
#pragma unroll
        for (int e = 0; e < kWidth; ++e) join(tokens_[i], e, (i & size) != 0, decays[i ^ size][e]);
      }
    }
  }

  // Takes each product within an octet from the level at which its tokens met.
  KRAIT_DEVICE void gather_diagonal() {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const float own = warp_sum<4>(own_overlaps_[i]);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int apart = ChunkOverlaps::own_row() ^ (ChunkOverlaps::own_column() + e % 2);
        overlaps_.products[i][i][e] = apart >= 4   ? within_[2][i][e]
                                      : apart >= 2 ? within_[1][i][e]
                                      : apart == 1 ? within_[0][i][e]
                                                   : own;
      }
    }
  }

  const ChunkKeys& chunk_;
  const Recurrence& op_;
  ChunkOverlaps& overlaps_;
  Token tokens_[kOctets];
  Float4 within_[kLevels][kOctets] = {};
  float own_overlaps_[kOctets] = {};  // q . k of one token
};

}  // namespace krait::cuda
