#include "ops/reference.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/philox.h"

namespace krait {
namespace {

using Vector = std::vector<double>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double silu(double x) { return x * sigmoid(x); }
double dot(const Vector& a, const auto* b) { return std::inner_product(a.begin(), a.end(), b, 0.0); }

Vector normalized(Vector x, RmsNorm norm) {
  if (norm.weight == nullptr) return x;
  const double size = std::sqrt(dot(x, x.data()) / static_cast<double>(x.size()) + norm.epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= norm.weight[i] / size;
  return x;
}

Vector softmax(Vector x) {
  const double peak = std::ranges::max(x);
  for (double& value : x) value = std::exp(value - peak);
  const double total = std::reduce(x.begin(), x.end());
  for (double& value : x) value /= total;
  return x;
}

std::vector<TokenId> ranked(const Vector& values) {
  std::vector<TokenId> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](TokenId token) { return values[token]; });
  return order;
}

// A page is [position][keys | values].
void attend(const AttentionOp& op, const SequenceStep& sequence, int row, int position) {
  AttentionShape shape = op.shape;
  shape.kv_type = DType::kF32;
  const int dim = shape.head_dim;
  const auto key_at = [&](int at, int kv_head) {
    auto* page = reinterpret_cast<float*>(op.pages + sequence.pages[at / kPageTokens] * shape.page_bytes());
    return page + (at % kPageTokens * shape.kv_heads + kv_head) * 2 * dim;
  };
  const auto rotated = [&](const float* head, RmsNorm norm) {
    const Vector x = normalized({head, head + dim}, norm);
    Vector y = x;
    const int pairs = op.rotary.width / 2;
    const float* table = op.rotary.row(row);
    for (int i = 0; i < pairs; ++i) {
      y[i] = x[i] * table[i] - x[pairs + i] * table[pairs + i];
      y[pairs + i] = x[pairs + i] * table[i] + x[i] * table[pairs + i];
    }
    return y;
  };

  const float* input = op.input.row(row);
  for (int head = 0; head < shape.kv_heads; ++head) {
    std::ranges::copy(rotated(input + shape.keys_offset() + head * dim, op.key_norm), key_at(position, head));
    std::copy_n(input + shape.values_offset() + head * dim, dim, key_at(position, head) + dim);
  }
  for (int head = 0; head < shape.heads; ++head) {
    const int kv_head = head / (shape.heads / shape.kv_heads);
    const float* query = input + head * shape.query_stride();
    const Vector q = rotated(query, op.query_norm);
    Vector scores;
    for (int at = 0; at <= position; ++at) scores.push_back(op.scale * dot(q, key_at(at, kv_head)));
    const Vector weights = softmax(scores);
    Vector mean(dim);
    for (int at = 0; at <= position; ++at) {
      const float* value = key_at(at, kv_head) + dim;
      for (int i = 0; i < dim; ++i) mean[i] += weights[at] * value[i];
    }
    for (int i = 0; i < dim; ++i) {
      op.output.row(row)[head * dim + i] =
          static_cast<float>(mean[i] * (shape.gated ? sigmoid(query[dim + i]) : 1));
    }
  }
}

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

TokenId draw_token(Vector logits, const TokenQuery& query) {
  for (const auto& [token, penalty, bias] : query.adjustments) {
    logits[token] = (logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty) + bias;
  }
  const std::vector<TokenId> order = ranked(logits);
  const SamplingFilter& filter = query.filter;
  if (std::isinf(logits[order[0]])) return kNoToken;
  if (filter.temperature == 0) return order[0];
  for (double& logit : logits) logit /= filter.temperature;
  const Vector chances = softmax(logits);

  Vector cumulative = {chances[order[0]]};
  for (size_t rank = 1; rank < order.size() && rank != static_cast<size_t>(filter.top_k); ++rank) {
    if (cumulative.back() >= filter.top_p || chances[order[rank]] < filter.min_p * cumulative[0]) break;
    cumulative.push_back(cumulative.back() + chances[order[rank]]);
  }
  const double point = uniform_from(philox({query.draw}, query.seed)) * cumulative.back();
  return order[std::ranges::lower_bound(cumulative, point) - cumulative.begin()];
}

class ReferenceDevice final : public Device {
 public:
  std::string description() const override { return "the scalar reference"; }

  std::byte* allocate(size_t bytes) override {
    return reinterpret_cast<std::byte*>(memory_.emplace_back(bytes / sizeof(float) + 1).data());
  }

  const float* upload(std::span<const float> values) override {
    return memory_.emplace_back(values.begin(), values.end()).data();
  }

  Matrix pack(const MatrixShape& shape, std::span<const RowSource> sources) override {
    std::vector<float>& weights = memory_.emplace_back();
    for (const RowSource& source : sources) {
      const size_t count = static_cast<size_t>(source.rows) * shape.inputs;
      std::vector<std::byte> raw(count * size_of(source.type));
      source.read(0, raw);
      for (size_t i = 0; i < count; ++i) weights.push_back(load_as_float(source.type, raw.data(), i));
    }
    return {shape, reinterpret_cast<const std::byte*>(weights.data())};
  }

  void begin_step(const Step& step) override { step_ = step; }

  void embed(const Matrix& table, Rows output) override {
    for (int row = 0; row < output.count; ++row)
      std::copy_n(row_of(table, step_.tokens[row]), output.width, output.row(row));
  }

  void rotary(const RotaryOp& op) override {
    const int pairs = op.output.width / 2;
    for_each_token([&](const SequenceStep& /*sequence*/, int row, int position) {
      for (int i = 0; i < pairs; ++i) {
        const double angle = static_cast<float>(position) * op.frequencies[i];
        op.output.row(row)[i] = static_cast<float>(op.scale * std::cos(angle));
        op.output.row(row)[pairs + i] = static_cast<float>(op.scale * std::sin(angle));
      }
    });
  }

  void linear(const LinearOp& op) override {
    for (int row = 0; row < op.input.count; ++row) {
      const Vector x = normalized({op.input.row(row), op.input.row(row) + op.input.width}, op.norm);
      const auto product = [&](int i) {
        return dot(x, row_of(op.weights, i)) + (op.bias != nullptr ? op.bias[i] : 0);
      };
      for (int i = 0; i < op.output.width; ++i) {
        const double y =
            op.weights.shape.gated ? silu(product(i)) * product(op.output.width + i) : product(i);
        op.output.row(row)[i] = static_cast<float>(op.accumulate ? op.output.row(row)[i] + y : y);
      }
    }
  }

  void attention(const AttentionOp& op) override {
    for_each_token(
        [&](const SequenceStep& sequence, int row, int position) { attend(op, sequence, row, position); });
  }

  void gated_delta(const GatedDeltaOp& op) override {
    for_each_token([&](const SequenceStep& sequence, int row, int position) {
      std::byte* slot = op.slots + sequence.state_slot * op.shape.slot_bytes();
      if (sequence.starts_empty && position == sequence.first_position)
        std::fill_n(slot, op.shape.slot_bytes(), std::byte{});
      advance_delta_rule(op, reinterpret_cast<float*>(slot), row);
    });
  }

  void gather(Rows input, std::span<const TokenQuery> queries, Rows output) override {
    for (int i = 0; const TokenQuery& query : queries)
      std::copy_n(input.row(query.row), input.width, output.row(i++));
  }

  void choose_tokens(Rows logits, std::span<const TokenQuery> queries,
                     std::span<TokenLogprob> answers) override {
    for (int row = 0; row < logits.count; ++row) {
      const TokenQuery& query = queries[row];
      const Vector values(logits.row(row), logits.row(row) + logits.width);
      answers[row] = {};
      if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) continue;
      const Vector chances = softmax(values);
      const auto score = [&](TokenId token) {
        return TokenLogprob{token, static_cast<float>(std::log(chances[token]))};
      };
      if (!query.top.empty())
        std::ranges::transform(std::span<const TokenId>(ranked(values)).first(query.top.size()),
                               query.top.begin(), score);
      for (TokenLogprob& entry : query.scored) entry = score(entry.token);
      const TokenId token = query.given != kNoToken ? query.given : draw_token(values, query);
      if (token != kNoToken) answers[row] = score(token);
    }
  }

  DeviceLimits measure_limits(std::span<const Matrix> /*matrices*/, WeightFormat /*format*/) override {
    throw Error("the reference device is not for timing");
  }

 private:
  static const float* row_of(const Matrix& matrix, size_t row) {
    return reinterpret_cast<const float*>(matrix.data) + row * matrix.shape.inputs;
  }

  void for_each_token(const auto& body) const {
    for (int row = 0; const SequenceStep& sequence : step_.sequences) {
      for (int i = 0; i < sequence.token_count; ++i) body(sequence, row++, sequence.first_position + i);
    }
  }

  std::deque<std::vector<float>> memory_;
  Step step_;
};

}  // namespace

std::unique_ptr<Device> make_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace krait
