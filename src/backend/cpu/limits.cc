#include <atomic>
#include <chrono>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/limits.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/integer_dot-inl.h"
#include "backend/cpu/panel_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr int kChains = 12;  // independent sums: enough to hide any instruction's latency
constexpr int kRounds = 1 << 18;
constexpr int kTasksPerThread = 32;

std::atomic<int32_t> sink;  // keeps the loops from being optimized away

template <class Body>
double time_tasks(Context& context, size_t tasks, const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  context.pool.run(static_cast<int>(tasks),
                   [&](int task, int /*thread*/) HWY_ATTR { sink ^= hn::ReduceSum(kInts, body(task)); });
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <int kStreams>
Ints read_all(std::span<const std::byte> piece) {
  const size_t length = piece.size() / kStreams / kCacheLine * kCacheLine;
  Ints sum = hn::Zero(kInts);
  for (size_t offset = 0; offset < length; offset += kCacheLine) {
    HWY_UNROLL(4)
    for (int stream = 0; stream < kStreams; ++stream) {
      sum = hn::Xor(sum, hn::Load(kInts, reinterpret_cast<const int32_t*>(&piece[stream * length + offset])));
    }
  }
  return sum;
}

double bytes_per_second(Context& context, std::span<const Matrix> matrices) {
  std::vector<std::span<const std::byte>> pieces;
  double bytes = 0;
  for (const Matrix& matrix : matrices) {
    const size_t size = matrix.shape.streamed_bytes();
    for (size_t done = 0; done < size; done += kPieceBytes)
      pieces.emplace_back(matrix.data + done, std::min(kPieceBytes, size - done));
    bytes += static_cast<double>(size);
  }
  // Processors differ in the number of streams that they read fastest.
  double least_time = INFINITY;
  for (const auto read : {read_all<1>, read_all<2>, read_all<4>}) {
    least_time = std::min(least_time, time_tasks(context, pieces.size(),
                                                 [&](int task) HWY_ATTR { return read(pieces[task]); }));
  }
  return bytes / least_time;
}

// `step` maps a vector of sums to the next with the instructions that a product uses.
template <class Tag, class Step>
double multiply_adds_per_second(Context& context, Tag tag, int per_lane, const Step& step) {
  const int tasks = kTasksPerThread * context.pool.size();
  const double seconds = time_tasks(context, tasks, [&](int task) HWY_ATTR {
    hn::Vec<Tag> sums[kChains];
    HWY_UNROLL(12)
    for (int i = 0; i < kChains; ++i) sums[i] = hn::Iota(tag, task + i);
    const auto operand = hn::Iota(tag, task);
    for (int round = 0; round < kRounds; ++round) {
      HWY_UNROLL(12)
      for (auto& sum : sums) sum = settled(step(operand, sum));
    }
    HWY_UNROLL(12)
    for (int i = 1; i < kChains; ++i) sums[0] = hn::Add(sums[0], sums[i]);
    return hn::BitCast(kInts, sums[0]);
  });
  return static_cast<double>(tasks) * kRounds * kChains * kLanes * per_lane / seconds;
}

template <class T>
double float_rate(Context& context) {
  return multiply_adds_per_second(context, kFloats, hwy::IsSame<T, BF16Pair>() ? 2 : 1,
                                  [](Floats operand, Floats sum)
                                      KRAIT_INLINE_LAMBDA { return multiply_add<T>(operand, operand, sum); });
}

double arithmetic_rate(Context& context, WeightFormat format) {
  if (format == WeightFormat::kInt8 || format == WeightFormat::kInt4 || format == WeightFormat::kBlocks ||
      format == WeightFormat::kScaledInt4Dot) {
    return multiply_adds_per_second(context, kInts, kQuad, [](Ints operand, Ints sum) KRAIT_INLINE_LAMBDA {
      return IntegerDot<false>::add(hn::BitCast(kBytes, sum), operand, sum);
    });
  }
#if HWY_NATIVE_DOT_BF16
  if (format == WeightFormat::kBF16Dot) return float_rate<BF16Pair>(context);
#endif
  return float_rate<float>(context);
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

DeviceLimits run_measure_limits(Context& context, std::span<const Matrix> matrices, WeightFormat format) {
  return {.multiply_adds_per_second = arithmetic_rate(context, format),
          .bytes_per_second = bytes_per_second(context, matrices)};
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(target_name);
const char* instruction_set_in_use() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

HWY_EXPORT(run_measure_limits);
DeviceLimits measure_limits(Context& context, std::span<const Matrix> matrices, WeightFormat format) {
  return HWY_DYNAMIC_DISPATCH(run_measure_limits)(context, matrices, format);
}

}  // namespace krait::cpu
#endif
