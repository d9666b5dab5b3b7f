#include "ops/reference/operations.h"

// A slot is the convolution's window, and then each head's [value_dim][key_dim] state.
namespace krait::reference {
namespace {

double softplus(double x) { return std::log1p(std::exp(x)); }

Vector part(const Vector& values, int first, int count) { return {&values[first], &values[first] + count}; }

Vector with_length(Vector x, double length) {
  const double factor = length / std::sqrt(dot(x, x.data()) + 1e-6);
  for (double& value : x) value *= factor;
  return x;
}

Vector activated_input(const auto& op, float* slot, int row) {
  Vector values = convolve(op.shape.convolution(), op.convolution, op.input.row(row), slot);
  std::ranges::transform(values, values.begin(), silu);
  return values;
}

// The state's row for one of all the heads' values.
float* state_row(const RecurrenceShape& shape, float* slot, int value) {
  return slot + shape.convolution().window_floats() + value * shape.key_dim;
}

}  // namespace

void advance_delta_rule(const GatedDeltaOp& op, float* slot, int row) {
  const RecurrenceShape& shape = op.shape;
  const int dim = shape.key_dim;
  const Vector input = activated_input(op, slot, row);
  for (int head = 0; head < shape.value_heads; ++head) {
    const int key_head = head / shape.group();
    const Vector q = with_length(part(input, key_head * dim, dim), 1 / std::sqrt(dim));
    const Vector k = with_length(part(input, shape.keys_width() + key_head * dim, dim), 1);
    const double rate = std::exp(op.a_log[shape.vector_decay ? key_head : head]);
    Vector alpha;
    for (int j = 0; j < dim; ++j) {
      const int at = shape.vector_decay ? key_head * dim + j : head;
      alpha.push_back(std::exp(-rate * softplus(op.a.row(row)[at] + op.dt_bias[at])));
    }
    Vector mixed;
    for (int i = head * shape.value_dim; i < (head + 1) * shape.value_dim; ++i) {
      float* state = state_row(shape, slot, i);
      for (int j = 0; j < dim; ++j) state[j] = static_cast<float>(alpha[j] * state[j]);
      const double delta = sigmoid(op.b.row(row)[head]) * (input[2 * shape.keys_width() + i] - dot(k, state));
      for (int j = 0; j < dim; ++j) state[j] = static_cast<float>(state[j] + delta * k[j]);
      mixed.push_back(dot(q, state));
    }
    for (int i = head * shape.value_dim; const double value : normalized(mixed, op.output_norm)) {
      const double z = op.z.row(row)[i];
      op.output.row(row)[i++] = static_cast<float>(value * (op.sigmoid_gate ? sigmoid(z) : silu(z)));
    }
  }
}

void advance_mamba2(const Mamba2Op& op, float* slot, int row) {
  const RecurrenceShape& shape = op.shape;
  const int width = shape.values_width();
  const Vector input = activated_input(op, slot, row);
  const auto gate = [&](int i, bool applies) { return applies ? silu(op.z.row(row)[i]) : 1; };
  Vector y;
  for (int i = 0; i < width; ++i) {
    const int head = i / shape.value_dim;
    const int b = width + head / shape.group() * shape.key_dim;
    const double step = std::clamp<double>(softplus(op.dt.row(row)[head] + op.dt_bias[head]),
                                           op.step_limits.least, op.step_limits.most);
    const double alpha = std::exp(-std::exp(op.a_log[head]) * step);
    float* state = state_row(shape, slot, i);
    for (int j = 0; j < shape.key_dim; ++j)
      state[j] = static_cast<float>(alpha * state[j] + step * input[i] * input[b + j]);
    const double mixed =
        dot(part(input, b + shape.keys_width(), shape.key_dim), state) + op.skip[head] * input[i];
    y.push_back(mixed * gate(i, !op.norm_style.before_gate));
  }
  for (int i = 0; i < width;) {
    const RmsNorm norm{op.output_norm.weight != nullptr ? op.output_norm.weight + i : nullptr,
                       op.output_norm.epsilon};
    for (const double value : normalized(part(y, i, width / op.norm_style.groups), norm)) {
      op.output.row(row)[i] = static_cast<float>(value * gate(i, op.norm_style.before_gate));
      ++i;
    }
  }
}

}  // namespace krait::reference
