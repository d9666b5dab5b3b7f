// Mamba-2, Gated DeltaNet and KDA. "core" is the recurrence without the convolution, the gates and any norm
// that has a kernel of its own.
#include "backend/cuda/recurrence/recurrence.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "cuda/harness.h"

namespace krait::cuda::bench {
namespace {

struct RecurrentModel {
  std::string_view name;
  RecurrenceShape shape;
  bool delta_rule;

  RecurrentModel with(StateFormat format) const {
    RecurrentModel model = *this;
    model.shape.format = format;
    return model;
  }
};

constexpr RecurrentModel kMamba2{"Mamba-2 64 x 64x128", {8, 64, 128, 64, 4}, false};
constexpr RecurrentModel kGatedDelta{"GDN 16/32 x 128x128", {16, 32, 128, 128, 4}, true};
constexpr RecurrentModel kKimiDelta{"KDA 32 x 128x128", {32, 32, 128, 128, 4, true}, true};

// Layers that share their weights and rows, with more state between them than the cache holds.
class RecurrentLayers {
 public:
  RecurrentLayers(const RecurrentModel& model, int batch, int tokens)
      : model_(model),
        batch_(batch),
        tokens_(tokens),
        count_(tokens > 64 ? 4 : std::clamp(static_cast<int>(4e8 / (batch * shape_.slot_bytes())), 4, 64)),
        slots_(random_array(context_, shape_.format.type,
                            shape_.slot_bytes() / size_of(shape_.format.type) * batch * count_)),
        input_(random_rows(context_, batch * tokens, shape_.convolution().channels + shape_.values_width())),
        gates_(random_rows(context_, batch * tokens, shape_.decays_width() + shape_.value_heads)),
        output_(random_rows(context_, batch * tokens, shape_.values_width())),
        weights_(random_floats(context_, shape_.taps * shape_.convolution().channels, 0.5F)) {
    // A prompt fills the states and the rings.
    for (int position = 0; position < kHistory && tokens <= 64; position += tokens) {
      begin_step([&](int) { return position; }, 0);
      for (int layer = 0; layer < count_; ++layer) run(layer, Part::kWhole);
    }
  }

  // The runs' positions are spread over the ring, as in a server, so this is the mean over a ring's cycle.
  void report_spread(std::string_view what) {
    begin_step([&](int run) { return kHistory + run % shape_.format.ring_length; }, tokens_ - 1);
    report_parts(what, static_cast<double>(batch_) / shape_.format.ring_length * tokens_);
  }

  void report_at(std::string_view what, int position) {
    begin_step([&](int) { return position; }, tokens_ > 64 ? 0 : tokens_ - 1);
    const int length = shape_.format.ring_length;
    report_parts(what, position % length + tokens_ >= length ? batch_ : 0);
  }

  static constexpr int kHistory = 32;

 private:
  enum class Part : uint8_t { kCore, kWhole };

  void begin_step(const auto& position_of, int tentative) {
    std::vector<SequenceStep> runs;
    runs.reserve(batch_);
    for (int run = 0; run < batch_; ++run)
      runs.push_back({position_of(run), tokens_, run, position_of(run) == 0, {}, tentative});
    context_.begin_step({std::vector<TokenId>(input_.count), runs});
  }

  // The bytes are the states that are read and written, and for the whole operation its rows too.
  void report_parts(std::string_view what, double folds) {
    const double elements = static_cast<double>(shape_.values_width()) * shape_.key_dim;
    const double states = elements * static_cast<double>(size_of(shape_.format.type)) * (batch_ + folds);
    const double rows = 4.0 * input_.count * (input_.width + gates_.width + output_.width);
    const double multiply_adds = elements * input_.count * (model_.delta_rule ? 3 : 2);
    for (const Part part : {Part::kWhole, Part::kCore}) {
      const bool whole = part == Part::kWhole;
      report(context_, fmt::format("{}, {}, {}", model_.name, what, whole ? "whole" : "core"),
             {states + (whole ? rows : 0), multiply_adds}, count_, [&] {
               for (int layer = 0; layer < count_; ++layer) run(layer, part);
             });
    }
  }

  void run(int layer, Part part) {
    const int channels = shape_.convolution().channels;
    const Rows input = input_.columns(0, channels);
    const Rows z = input_.columns(channels, shape_.values_width());
    const Rows steps = gates_.columns(0, shape_.decays_width());
    const Strided slots{slots_ + layer * shape_.slot_bytes(), count_ * shape_.slot_bytes()};
    const RmsNorm norm{weights_, 1e-6F};
    if (model_.delta_rule) {
      const Rows betas = gates_.columns(shape_.decays_width(), shape_.value_heads);
      const GatedDeltaOp op{shape_,   input,    steps, betas, z,     {weights_},
                            weights_, weights_, norm,  false, slots, output_};
      part == Part::kWhole ? gated_delta(context_, op)
                           : advance_states(context_, make_recurrence(context_, op));
    } else {
      const Mamba2Op op{shape_, input, steps, z,      {weights_, weights_}, weights_, weights_, weights_, {},
                        norm,   {8},   slots, output_};
      part == Part::kWhole ? mamba2(context_, op) : advance_states(context_, make_recurrence(context_, op));
    }
  }

  Context context_{{}};
  RecurrentModel model_;
  const RecurrenceShape& shape_ = model_.shape;
  int batch_;
  int tokens_;  // in each run
  int count_;
  std::byte* slots_;
  Rows input_;
  Rows gates_;
  Rows output_;
  const float* weights_;
};

const Group kRingLengths("recurrence: ring and rounding", [](Context& /*context*/) {
  for (const auto& [length, rounds] :
       {std::pair{1, 10}, {1, 0}, {4, 10}, {8, 10}, {8, 0}, {16, 10}, {32, 10}}) {
    RecurrentLayers(kMamba2.with({DType::kF16, length, rounds}), 64, 1)
        .report_spread(fmt::format("f16, batch 64, ring {}, {} rounds", length, rounds));
  }
});

const Group kRecurrentSteps("recurrence: decode and verify", [](Context& /*context*/) {
  for (const RecurrentModel& model : {kGatedDelta, kKimiDelta, kMamba2}) {
    for (const int tokens : {1, 4}) {
      const std::string_view kind = tokens == 1 ? "decode" : "verify 4";
      const RecurrentModel own = model.with({.rollback = tokens - 1});
      {
        RecurrentLayers single(own, 1, tokens);
        single.report_at(fmt::format("{}, batch 1", kind), RecurrentLayers::kHistory + 3);
        single.report_at(fmt::format("{}, batch 1, at a fold", kind), RecurrentLayers::kHistory + 7);
      }
      for (const int batch : {32, 128})
        RecurrentLayers(own, batch, tokens).report_spread(fmt::format("{}, batch {}", kind, batch));
    }
  }
});

const Group kRecurrentPrefill("recurrence: prefill", [](Context& /*context*/) {
  for (const RecurrentModel& model : {kGatedDelta, kKimiDelta, kMamba2}) {
    for (const int tokens : {512, 8192})
      RecurrentLayers(model, 1, tokens).report_at(fmt::format("prefill {}", tokens), 0);
  }
});

}  // namespace
}  // namespace krait::cuda::bench
