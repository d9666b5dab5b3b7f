#include "ops/reference/reference_device.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

#include "base/error.h"
#include "ops/reference/operations.h"

namespace krait {
namespace {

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
    for (RowSource source : sources) {
      if (is_scaled(shape.format)) source = dequantized(as_codes(source, shape), shape.format, shape.inputs);
      if (shape.blocks != nullptr) source = dequantized(source, *shape.blocks, shape.inputs);
      const size_t count = static_cast<size_t>(source.rows) * shape.inputs;
      std::vector<std::byte> raw(count * size_of(source.type));
      source.read(0, raw);
      for (size_t i = 0; i < count; ++i) weights.push_back(load_as_float(source.type, raw.data(), i));
    }
    return {shape, reinterpret_cast<const std::byte*>(weights.data())};
  }

  void copy_bytes(std::span<const ByteCopy> copies) override {
    for (const auto& [from, to, bytes] : copies) std::copy_n(from, bytes, to);
  }
  void read(const std::byte* from, std::span<std::byte> host) override {
    std::copy_n(from, host.size(), host.begin());
  }
  void write(std::span<const std::byte> host, std::byte* to) override { std::ranges::copy(host, to); }
  void int8_slot(const Int8SlotOp& /*op*/) override { throw Error("the reference keeps its states exact"); }

  void begin_step(const Step& step) override { step_ = step; }

  void embed(const Matrix& table, float scale, Rows output) override {
    for (int row = 0; row < output.count; ++row) {
      const float* stored = reference::row_of(table, step_.tokens[row]);
      for (int i = 0; i < output.width; ++i) output.row(row)[i] = scale * stored[i];
    }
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

  void copy(Rows input, RmsNorm norm, Rows output) override {
    for (int row = 0; row < input.count; ++row) {
      std::ranges::copy(reference::normalized({input.row(row), input.row(row) + input.width}, norm),
                        output.row(row));
    }
  }

  void recall(Rows input, const DelayLine& line, Rows output) override {
    for_each_token([&](const SequenceStep& sequence, int row, int position) {
      for (int i = 0; i < line.width; ++i) {
        if (position > sequence.first_position) {
          output.row(row)[i] = input.row(row - 1)[i];
        } else {
          output.row(row)[i] = position > 0 ? line.at(sequence.state_slot, position - 1)[i] : 0;
        }
      }
    });
  }

  void remember(Rows input, const DelayLine& line) override {
    for_each_token([&](const SequenceStep& sequence, int row, int position) {
      std::copy_n(input.row(row), line.width, line.at(sequence.state_slot, position));
    });
  }

  void check_finite(Rows hidden, std::span<uint8_t> finite) override {
    for_each_token([&](const SequenceStep& sequence, int row, int position) {
      if (position + 1 != sequence.final_end()) return;
      const auto is_finite = [](float value) { return std::isfinite(value); };
      finite[&sequence - step_.sequences.data()] =
          std::ranges::all_of(std::span(hidden.row(row), hidden.width), is_finite);
    });
  }

  void linears(std::span<const LinearOp> ops) override { std::ranges::for_each(ops, reference::linear); }

  void experts(const ExpertsOp& op) override {
    for (int row = 0; row < op.input.count; ++row) reference::mix_experts(op, row);
    if (op.shared != nullptr) linear(*op.shared);
  }

  void attention(const AttentionOp& op) override { attend(op); }
  void latent_attention(const LatentAttentionOp& op) override { attend(op); }

  void gated_delta(const GatedDeltaOp& op) override {
    advance_slots(op, used_bytes(op.shape), reference::advance_delta_rule);
  }
  void mamba2(const Mamba2Op& op) override {
    advance_slots(op, used_bytes(op.shape), reference::advance_mamba2);
  }
  void short_convolution(const ShortConvolutionOp& op) override {
    advance_slots(op, op.shape.window_bytes(), reference::advance_short_convolution);
  }

  void gather(Rows input, std::span<const TokenQuery> queries, Rows output) override {
    for (int i = 0; const TokenQuery& query : queries)
      std::copy_n(input.row(query.row), input.width, output.row(i++));
  }

  void choose_tokens(Rows logits, std::span<const TokenQuery> queries,
                     std::span<TokenLogprob> answers) override {
    for (int row = 0; row < logits.count; ++row)
      answers[row] = reference::choose_token(std::span(logits.row(row), logits.width), queries[row]);
  }

  DeviceLimits measure_limits(std::span<const Matrix> /*matrices*/, WeightFormat /*format*/) override {
    throw Error("the reference device is not for timing");
  }

 private:
  void for_each_token(const auto& body) const {
    for (int row = 0; const SequenceStep& sequence : step_.sequences) {
      for (int i = 0; i < sequence.token_count; ++i) body(sequence, row++, sequence.first_position + i);
    }
  }

  void attend(const auto& op) const {
    for_each_token([&](const SequenceStep& sequence, int row, int position) {
      reference::attend(op, sequence, row, position);
    });
  }

  // Its states are float32, whatever the shape's type.
  static size_t used_bytes(const RecurrenceShape& shape) {
    return shape.convolution().window_bytes() + sizeof(float) * shape.values_width() * shape.key_dim;
  }

  template <class Op>
  void advance_slots(const Op& op, size_t slot_bytes,
                     void (*advance)(const Op&, float* slot, int row)) const {
    for_each_token([&](const SequenceStep& sequence, int row, int position) {
      std::byte* slot = op.slots[sequence.state_slot];
      if (sequence.starts_empty && position == sequence.first_position)
        std::fill_n(slot, slot_bytes, std::byte{});
      advance(op, reinterpret_cast<float*>(slot), row);
    });
  }

  std::deque<std::vector<float>> memory_;
  Step step_;
};

}  // namespace

std::unique_ptr<Device> make_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace krait
