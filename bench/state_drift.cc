// How far a recurrent state drifts in each type, with the kernels that serve. Prints one line for each type,
// rounding, ring length, decay and number of steps, with the state's relative error against the same
// recurrence in float64.
//
// One Mamba-2 head of 32 x 32 runs S' = (1 - decay) S + x b^T. Each element of x and b is the silu of a unit
// normal around a mean of its own, which is a unit normal too.

#include <fmt/format.h>

#include <cmath>
#include <random>
#include <vector>

#include "backend/cpu/cpu_device.h"

namespace krait {
namespace {

constexpr int kDim = 32;
constexpr int kChannels = 3 * kDim;  // x, b and the query
constexpr int kChunk = 64;
constexpr int kSteps = 16384;
constexpr float kSaturated = 64;  // silu(kSaturated) is kSaturated, and softplus(-kSaturated) nearly 0

class Head {
 public:
  Head(const StateFormat& format, double decay) : device_(make_cpu_device(1)), decay_(decay) {
    const auto rows = [&](int width) {
      return Rows{
          reinterpret_cast<float*>(device_->allocate(sizeof(float) * kChunk * Rows::row_stride(width))),
          kChunk, width};
    };
    const auto constant = [&](double value) {
      return device_->upload(std::vector(kChannels, static_cast<float>(value)));
    };
    const RecurrenceShape shape{1, 1, kDim, kDim, 1, false, format};
    op_ = {.shape = shape,
           .input = rows(kChannels),
           .dt = rows(1),
           .z = rows(kDim),
           .convolution = {constant(1)},
           .a_log = constant(std::log(-std::log1p(-decay))),
           .dt_bias = constant(0),
           .skip = constant(0),
           .step_limits = {0, 1},
           .slots = {device_->allocate(2 * shape.slot_bytes()), shape.slot_bytes()},
           .output = rows(kDim)};
    for (float& mean : means_) mean = normal_(random_);
    for (int row = 0; row < kChunk; ++row) std::fill_n(op_.z.row(row), kDim, kSaturated);
  }

  int position() const { return position_; }

  void advance() {
    for (int row = 0; row < kChunk; ++row) {
      double inputs[2 * kDim];
      for (int i = 0; i < 2 * kDim; ++i) {
        const double value = op_.input.row(row)[i] = means_[i] + normal_(random_);
        inputs[i] = value / (1 + std::exp(-value));
      }
      for (int i = 0; i < kDim * kDim; ++i)
        truth_[i] = (1 - decay_) * truth_[i] + inputs[i / kDim] * inputs[kDim + i % kDim];
      *op_.dt.row(row) = kSaturated;
    }
    run(0);
    position_ += kChunk;
  }

  // Reads a copy of the state column by column, with tokens whose step is 0.
  double relative_error() {
    device_->copy_bytes(std::vector{ByteCopy{op_.slots[0], op_.slots[1], op_.slots.stride}});
    for (int row = 0; row < kChunk; ++row) {
      for (int i = 0; i < kDim; ++i) op_.input.row(row)[2 * kDim + i] = i == row ? kSaturated : 0;
      *op_.dt.row(row) = -kSaturated;
    }
    run(1);
    double error = 0;
    double size = 0;
    for (int i = 0; i < kDim * kDim; ++i) {
      error += std::pow(op_.output.row(i % kDim)[i / kDim] / (kSaturated * kSaturated) - truth_[i], 2);
      size += truth_[i] * truth_[i];
    }
    return std::sqrt(error / size);
  }

 private:
  void run(int slot) {
    const std::vector<TokenId> tokens(kChunk);
    const SequenceStep sequence{position_, kChunk, slot, position_ == 0};
    device_->begin_step({tokens, {&sequence, 1}});
    device_->mamba2(op_);
  }

  std::unique_ptr<Device> device_;
  double decay_;
  Mamba2Op op_;
  int position_ = 0;
  std::mt19937 random_{1};
  std::normal_distribution<float> normal_;
  float means_[2 * kDim] = {};
  double truth_[kDim * kDim] = {};  // [value][key]
};

void measure(const char* name, const StateFormat& format) {
  for (const double decay : {1e-2, 1e-3, 1e-4}) {
    Head head(format, decay);
    for (int steps = kChunk; steps <= kSteps; steps *= 2) {
      while (head.position() < steps) head.advance();
      fmt::print("{} {} {} {} {} {:.3g}\n", name, format.philox_rounds > 0 ? "stochastic" : "nearest",
                 format.ring_length, decay, steps, head.relative_error());
    }
  }
}

}  // namespace
}  // namespace krait

int main() {  // NOLINT(bugprone-exception-escape)
  using krait::DType;
  krait::measure("float32", {DType::kF32, 8, 0});
  for (const int ring_length : {1, 8, 16}) {
    for (const int rounds : {0, 10}) {
      krait::measure("float16", {DType::kF16, ring_length, rounds});
      krait::measure("bfloat16", {DType::kBF16, ring_length, rounds});
    }
  }
}
