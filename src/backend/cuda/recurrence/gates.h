#pragma once

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrence/recurrence.h"

namespace krait::cuda {

// From a gate with its bias. NaN passes the limits.
KRAIT_DEVICE float step_length(const Gates& gates, float x) {
  const float step = fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
  return step < gates.limits.least ? gates.limits.least : step > gates.limits.most ? gates.limits.most : step;
}

// With a relative error under 2^-14. log(1 + y) is 2 atanh(y / (2 + y)), whose series is short.
KRAIT_DEVICE float fast_softplus(float x) {
  const float y = fast_exp(-fabsf(x));
  const float t = y * fast_inverse(2 + y);
  const float square = t * t;
  return fmaf(t, 2 + square * (2.F / 3 + square * (2.F / 5 + square * (2.F / 7))), fmaxf(x, 0));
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
