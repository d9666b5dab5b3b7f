#pragma once

#include "backend/cuda/attention/paged_kv.h"

namespace krait::cuda {

// A vector for each head of each row.
struct HeadVectors {
  HeadVectors() = default;
  HeadVectors(Rows rows, int head_step) : data(rows.data), stride(rows.stride()), step(head_step) {}

  constexpr float* at(int row, int head) const { return data + row * stride + head * step; }
  bool is_aligned() const { return (reinterpret_cast<uintptr_t>(data) / 4 | stride | step) % 4 == 0; }

  float* data = nullptr;
  size_t stride = 0;  // floats
  int step = 0;
};

inline Rows scratch_rows(Context& context, std::string_view name, int count, int width) {
  return {context.scratch<float>(name, count * Rows::row_stride(width)), count, width};
}

// Some of the step's rows. The vectors of an operation on them start with the first of these.
struct RowRange {
  int first = 0;
  int count = 0;
};

// output = softmax(scale * queries keys^T) values * sigmoid(gates), over the positions up to a row's own.
struct Attend {
  PagedKv kv;
  RowRange rows;
  int group;  // query heads for each head of the cache
  float scale;
  HeadVectors queries;
  HeadVectors gates;  // or none
  HeadVectors output;

  // Scores times this are exponents of 2.
  constexpr float score_factor() const { return scale * kv.keys.scale() * 1.44269504F; }
};

// The launch just before must not write positions that were there before the step, unless the cache has no
// table.
void attend(Context& context, const Attend& op);

// What attend() chooses from. Those on tensor cores return false for an operation that they do not cover.
void attend_in_float32(Context& context, const Attend& op);
bool attend_by_warps(Context& context, const Attend& op);

}  // namespace krait::cuda
