// cuda_bench [WORD...]: runs the groups whose names contain one of the words, or all.
#include "cuda/harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <random>

namespace krait::cuda::bench {
namespace {

constexpr size_t kPatternLength = 262147;  // a prime, so that rows differ

std::map<std::string, std::function<void(Context&)>>& groups() {
  static std::map<std::string, std::function<void(Context&)>> all;
  return all;
}

DeviceLimits limits;

std::vector<std::byte> random_pattern(DType type, size_t count, float deviation) {
  static std::minstd_rand random;
  std::normal_distribution<float> normal(0, deviation);
  std::vector<std::byte> bytes(count * size_of(type));
  for (size_t i = 0; i < count; ++i) {
    const float value = normal(random);
    auto bits = std::bit_cast<uint32_t>(value);
    if (type == DType::kBF16) bits >>= 16;
    if (type == DType::kF16) bits = std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    std::memcpy(&bytes[i * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

}  // namespace

Group::Group(std::string name, std::function<void(Context&)> run) {
  groups().emplace(std::move(name), std::move(run));
}

double report(Context& context, std::string_view name, Cost cost, int calls,
              const std::function<void()>& work) {
  context.queue.flush();
  work();
  const double seconds = context.queue.flush_timed(7) / calls;
  fmt::print("{:<64}{:>10.1f}{:>8.0f}{:>7.0f}%{:>9.1f}\n", name, seconds * 1e6, cost.bytes / seconds / 1e9,
             cost.bytes / seconds / limits.bytes_per_second * 100, 2 * cost.multiply_adds / seconds / 1e12);
  std::fflush(stdout);
  return seconds;
}

std::byte* random_array(Context& context, DType type, size_t count, float deviation) {
  const std::vector<std::byte> pattern = random_pattern(type, std::min(count, kPatternLength), deviation);
  const size_t bytes = count * size_of(type);
  std::byte* memory = context.allocate(bytes);
  driver::upload(pattern.data(), memory, pattern.size());
  for (size_t done = pattern.size(); done < bytes; done *= 2)
    copy_bytes(context, std::array{ByteCopy{memory, memory + done, std::min(done, bytes - done)}});
  return memory;
}

const float* random_floats(Context& context, size_t count, float deviation) {
  return reinterpret_cast<const float*>(random_array(context, DType::kF32, count, deviation));
}

Rows random_rows(Context& context, int count, int width, float deviation) {
  std::byte* memory = random_array(context, DType::kF32, count * Rows::row_stride(width), deviation);
  return {reinterpret_cast<float*>(memory), count, width};
}

RowSource random_source(int rows, float deviation) {
  static std::map<float, std::vector<std::byte>> patterns;
  std::vector<std::byte>& pattern = patterns[deviation];
  if (pattern.empty()) pattern = random_pattern(DType::kBF16, kPatternLength, deviation);
  return {DType::kBF16, rows, [&pattern](int /*first_row*/, std::span<std::byte> out) {
            for (size_t done = 0; done < out.size(); done += pattern.size())
              std::copy_n(pattern.begin(), std::min(pattern.size(), out.size() - done), &out[done]);
          }};
}

}  // namespace krait::cuda::bench

int main(int argc, char** argv) try {
  using namespace krait::cuda;
  {
    Context context({});
    bench::limits = measure_limits(context);
    fmt::print("{}: a copy moves {:.0f} GB/s, read and written\n{:<64}{:>10}{:>8}{:>8}{:>9}\n",
               context.gpu.name, bench::limits.bytes_per_second / 1e9, "", "us", "GB/s", "of copy",
               "TFLOP/s");
  }
  for (const auto& [name, run] : bench::groups()) {
    if (argc > 1 &&
        std::none_of(argv + 1, argv + argc, [&](const char* word) { return name.contains(word); }))
      continue;
    Context context({});
    run(context);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_bench: %s\n", error.what());
  return 1;
}
