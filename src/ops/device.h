#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "ops/attention.h"
#include "ops/delay.h"
#include "ops/experts.h"
#include "ops/gated_delta.h"
#include "ops/latent_attention.h"
#include "ops/linear.h"
#include "ops/mamba2.h"
#include "ops/sampling.h"
#include "ops/step.h"

namespace krait {

struct DeviceLimits {
  double multiply_adds_per_second = 0;
  double bytes_per_second = 0;
};

struct ByteCopy {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  size_t bytes = 0;
};

// What a back end provides. Pointers in operations are device memory, which the host never reads.
// Operations take effect in order but may run later; only those that fill host memory wait. One thread calls
// a device.
//
// A row's result depends on its own sequence alone, down to the last bit: not on the other rows, on how
// the sequence was cut into steps, or on the number of threads. The one exception is latent attention
// with LatentPath::kCheaper: its two paths round differently, so there the cuts of a sequence matter, and
// still nothing else does.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string description() const = 0;

  // Memory lives as long as the device. It starts as zeros, and may be committed only when first used.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual const float* upload(std::span<const float> values) = 0;
  virtual Matrix pack(const MatrixShape& shape, std::span<const RowSource> sources) = 0;

  virtual void copy_bytes(std::span<const ByteCopy> copies) = 0;
  virtual void read(const std::byte* from, std::span<std::byte> host) = 0;
  virtual void write(std::span<const std::byte> host, std::byte* to) = 0;
  virtual void int8_slot(const Int8SlotOp& op) = 0;

  // Sets the step that the operations below work on. Its arrays must last until the next call.
  virtual void begin_step(const Step& step) = 0;

  // Row r of the output becomes row tokens[r] of the table, times `scale`.
  virtual void embed(const Matrix& table, float scale, Rows output) = 0;
  virtual void copy(Rows input, RmsNorm norm, Rows output) = 0;
  // Each row of the output becomes the vector of the position before: a row of the input, or at the start of
  // a run what the line remembers. Position 0 gets zeros.
  virtual void recall(Rows input, const DelayLine& line, Rows output) = 0;
  virtual void remember(Rows input, const DelayLine& line) = 0;
  virtual void rotary(const RotaryOp& op) = 0;
  // Products that do not depend on each other, run as one.
  virtual void linears(std::span<const LinearOp> ops) = 0;
  void linear(const LinearOp& op) { linears({&op, 1}); }
  virtual void experts(const ExpertsOp& op) = 0;
  virtual void attention(const AttentionOp& op) = 0;
  virtual void latent_attention(const LatentAttentionOp& op) = 0;
  virtual void gated_delta(const GatedDeltaOp& op) = 0;
  virtual void mamba2(const Mamba2Op& op) = 0;
  virtual void short_convolution(const ShortConvolutionOp& op) = 0;

  // finite[i] tells whether sequence i's last final row is finite. A NaN in its state or keys would reach
  // that. It is filled by the next wait() of the step, so that a step need wait only once.
  virtual void check_finite(Rows hidden, std::span<uint8_t> finite) = 0;
  virtual void wait() {}

  // Row i of the output becomes row queries[i].row of the input.
  virtual void gather(Rows input, std::span<const TokenQuery> queries, Rows output) = 0;

  // Answers queries[i] from row i of `logits`, which it overwrites. The answer's token is kNoToken where
  // the logits are not finite or every token is banned.
  virtual void choose_tokens(Rows logits, std::span<const TokenQuery> queries,
                             std::span<TokenLogprob> answers) = 0;

  // How fast the device can do nothing but read `matrices`, or nothing but the arithmetic of `format`.
  virtual DeviceLimits measure_limits(std::span<const Matrix> matrices, WeightFormat format) = 0;
};

}  // namespace krait
