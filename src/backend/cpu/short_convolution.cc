#include <algorithm>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/short_convolution.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/convolution-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTaskChannels = 256;
constexpr int kRowsAhead = 4;

void convolve_channels(const ShortConvolutionOp& op, const RowRun& run, ChannelRange range) {
  const int channels = op.shape.channels;
  auto* window = reinterpret_cast<float*>(op.slots[run.sequence->state_slot]);
  const CausalConvolution convolution(op.shape, op.convolution, op.input, run, window);
  convolution.prefetch_window(range);
  for (int token = 0; token < run.count; ++token) {
    const int row = run.first_row + token;
    if (token + kRowsAhead < run.count) {
      for (int part = 0; part < 3; ++part)
        convolution.prefetch_input(token + kRowsAhead, {part * channels + range.first, range.count});
      prefetch(op.output.row(row + kRowsAhead) + range.first, range.count);
    }
    // b * x takes the place of b, where the convolution reads it.
    float* b = op.input.row(row) + range.first;
    const float* c = b + channels;
    const float* x = c + channels;
    for_slices(range.count, [&](auto at) KRAIT_INLINE_LAMBDA { at.set(b, hn::Mul(at.of(b), at.of(x))); });
    float* out = op.output.row(row) + range.first;
    convolution.apply(token, range, [&](auto at, Floats result) KRAIT_INLINE_LAMBDA {
      at.set(out, hn::Mul(at.of(c), result));
    });
  }
  convolution.remember(range);
}

void run_short_convolution(Context& context, const ShortConvolutionOp& op) {
  const int sequences = static_cast<int>(context.sequences.size());
  context.pool.run(sequences * ceil_div(op.shape.channels, kTaskChannels),
                   [&](int task, int /*thread*/) HWY_ATTR {
                     const int first = task / sequences * kTaskChannels;
                     convolve_channels(op, context.sequences[task % sequences],
                                       {first, std::min(kTaskChannels, op.shape.channels - first)});
                   });
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_short_convolution);
void short_convolution(Context& context, const ShortConvolutionOp& op) {
  HWY_DYNAMIC_DISPATCH(run_short_convolution)(context, op);
}

}  // namespace krait::cpu
#endif
