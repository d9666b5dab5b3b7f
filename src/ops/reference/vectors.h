#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "ops/rows.h"

namespace krait::reference {

using Vector = std::vector<double>;

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double silu(double x) { return x * sigmoid(x); }
inline double dot(const Vector& a, const auto* b) { return std::inner_product(a.begin(), a.end(), b, 0.0); }

inline Vector normalized(Vector x, RmsNorm norm) {
  if (norm.weight == nullptr) return x;
  const double size = std::sqrt(dot(x, x.data()) / static_cast<double>(x.size()) + norm.epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= norm.weight[i] / size;
  return x;
}

inline Vector softmax(Vector x) {
  const double peak = std::ranges::max(x);
  for (double& value : x) value = std::exp(value - peak);
  const double total = std::reduce(x.begin(), x.end());
  for (double& value : x) value /= total;
  return x;
}

// Indices, from the largest value down.
inline std::vector<int> ranked(const Vector& values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return values[i]; });
  return order;
}

}  // namespace krait::reference
