#include "ops/reference/operations.h"
#include "ops/reference/vectors.h"

namespace krait::reference {

// A slot is the last inputs, oldest first, and then each head's [value_dim][key_dim] state.
void advance_delta_rule(const GatedDeltaOp& op, float* slot, int row) {
  const GatedDeltaShape& shape = op.shape;
  const int channels = shape.channels();
  const float* input = op.input.row(row);
  std::vector<float> recent(slot, slot + (shape.taps - 1) * channels);
  recent.insert(recent.end(), input, input + channels);
  std::copy(recent.begin() + channels, recent.end(), slot);
  const auto convolved = [&](int first, int count) {
    Vector out(count);
    for (int i = 0; i < count; ++i) {
      for (size_t at = first + i; at < recent.size(); at += channels)
        out[i] += recent[at] * op.convolution[at];
      out[i] = silu(out[i]);
    }
    return out;
  };
  const auto with_length = [](Vector x, double length) {
    const double factor = length / std::sqrt(dot(x, x.data()) + 1e-6);
    for (double& value : x) value *= factor;
    return x;
  };

  for (int head = 0; head < shape.value_heads; ++head) {
    const int key_channel = head / (shape.value_heads / shape.key_heads) * shape.key_dim;
    const Vector q = with_length(convolved(key_channel, shape.key_dim), 1 / std::sqrt(shape.key_dim));
    const Vector k = with_length(convolved(shape.keys_offset() + key_channel, shape.key_dim), 1);
    const Vector v = convolved(shape.values_offset() + head * shape.value_dim, shape.value_dim);
    const double beta = sigmoid(op.gates.row(row)[head]);
    const double a = op.gates.row(row)[shape.value_heads + head] + op.dt_bias[head];
    const double alpha = std::exp(-std::exp(op.a_log[head]) * std::log1p(std::exp(a)));
    Vector mixed;
    for (int i = 0; i < shape.value_dim; ++i) {
      float* state = slot + shape.window_floats() + (head * shape.value_dim + i) * shape.key_dim;
      const double delta = beta * (v[i] - alpha * dot(k, state));
      for (int j = 0; j < shape.key_dim; ++j) state[j] = static_cast<float>(alpha * state[j] + delta * k[j]);
      mixed.push_back(dot(q, state));
    }
    for (int i = head * shape.value_dim; const double value : normalized(mixed, op.output_norm)) {
      op.output.row(row)[i] = static_cast<float>(value * silu(input[channels + i]));
      ++i;
    }
  }
}

}  // namespace krait::reference
