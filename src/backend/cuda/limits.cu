#include <array>

#include "backend/cuda/kernel.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {
namespace {

struct MultiplyOnly {
  static constexpr int kThreads = 256;
  static constexpr int kTiles = 8;
  static constexpr int kMultiplyAddsPerTile = 16 * 8 * 16;
  int rounds;
  float* sink;

  KRAIT_DEVICE void run() const {
    const uint32_t pair = pack_pair<Bf16>(0.37F * static_cast<float>(thread_index()), -1.3F);
    Float4 sums[kTiles] = {};
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
      for (int i = 0; i < kTiles; ++i)
        multiply_tiles<Bf16>(sums[i], {pair, pair, pair, pair}, pair + i, pair);
    }
    float total = 0;
#pragma unroll
    for (const Float4& sum : sums) total += sum[0];
    if (total == 1) *sink = total;
  }
};

}  // namespace

// The bandwidth is that of a copy, counting what is read and what is written. The arithmetic is that of the
// matrix instruction that all GPUs share; Hopper's own is faster by about a third.
DeviceLimits measure_limits(Context& context) {
  constexpr int kRepeats = 5;
  const size_t bytes = context.gpu.total_bytes / 256 / 16 * 16;  // several times any cache
  const Memory memory(2 * bytes);
  context.queue.flush();
  copy_bytes(context, std::array{ByteCopy{memory.data(), memory.data() + bytes, bytes}});
  const double copy_seconds = context.queue.flush_timed(kRepeats);

  const int blocks = 4 * context.gpu.multiprocessors;
  const int rounds = 16 * context.gpu.multiprocessors;
  launch(context, MultiplyOnly{rounds, reinterpret_cast<float*>(memory.data())}, {blocks});
  const double tiles = 1.0 * blocks * MultiplyOnly::kThreads / kWarpSize * rounds * MultiplyOnly::kTiles;
  return {tiles * MultiplyOnly::kMultiplyAddsPerTile / context.queue.flush_timed(kRepeats),
          2 * static_cast<double>(bytes) / copy_seconds};
}

}  // namespace krait::cuda
