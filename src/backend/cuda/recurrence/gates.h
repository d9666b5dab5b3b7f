#pragma once

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrence/recurrence.h"

namespace krait::cuda {

// `index` is a value head, or with a vector decay an element of the keys. NaN passes the limits.
KRAIT_DEVICE float step_length(const Gates& gates, int row, int index) {
  const float x = gates.steps.row(row)[index] + gates.dt_bias[index];
  const float step = fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
  return step < gates.limits.least ? gates.limits.least : step > gates.limits.most ? gates.limits.most : step;
}

// What a token's delta is multiplied by.
KRAIT_DEVICE float strength_of(const Recurrence& op, int row, int head) {
  return op.delta_rule ? sigmoid(op.gates.betas.row(row)[head]) : step_length(op.gates, row, head);
}

// The factors that bring the delta rule's keys and queries to their lengths, from their squared lengths.
KRAIT_DEVICE float key_factor(float squares) { return inverse_sqrt(squares + kKeyLengthEpsilon); }
KRAIT_DEVICE float query_factor(float squares, int key_dim) {
  return inverse_sqrt((squares + kKeyLengthEpsilon) * static_cast<float>(key_dim));
}

KRAIT_DEVICE float output_gate(const OutputNorm& norm, float z) {
  return sigmoid(z) * (norm.sigmoid_gate ? 1 : z);
}

KRAIT_DEVICE float norm_factor(const OutputNorm& norm, float squares) {
  if (norm.norm.weight == nullptr) return 1;
  return inverse_sqrt(squares / static_cast<float>(norm.length) + norm.norm.epsilon);
}

}  // namespace krait::cuda
