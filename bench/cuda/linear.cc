// The products of Qwen3.5-35B-A3B and Qwen3.5-0.8B.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "cuda/harness.h"

namespace krait::cuda::bench {
namespace {

struct NamedFormat {
  const char* name;
  WeightFormat format;
};
constexpr NamedFormat kMeasuredFormats[] = {
    {"bf16", WeightFormat::kBF16Dot}, {"fp8", WeightFormat::kScaledFP8}, {"int4", WeightFormat::kInt4}};

// Copies of one random matrix. FP8 has a scale for each 128 codes, as in checkpoints.
std::vector<Matrix> random_matrices(Context& context, MatrixShape shape, int count) {
  RowSource source = random_source(shape.rows(), 0.02F);
  if (shape.format == WeightFormat::kScaledFP8) {
    shape.scaling.span = 128;
    source.read = [read = source.read](int first_row, std::span<std::byte> out) {
      read(first_row, out);
      for (std::byte& code : out) code &= std::byte{0xF7};  // no NaN
    };
    source.scale = [](int /*row*/, int /*code_index*/) { return Scale{2e-4F}; };
  }
  std::vector<Matrix> matrices{pack(context, shape, {&source, 1})};
  std::vector<ByteCopy> copies;
  for (int i = 1; i < count; ++i) {
    copies.push_back({matrices[0].data, context.allocate(shape.packed_bytes()), shape.packed_bytes()});
    matrices.push_back({shape, copies.back().to});
  }
  copy_bytes(context, copies);
  return matrices;
}

struct Projection {
  const char* name;
  int outputs;
  int inputs;
  enum : uint8_t { kNormed, kGated, kResidual, kRouter } kind;
};

void measure_projection(Context& context, const Projection& projection, NamedFormat format,
                        std::span<const int> row_counts) {
  constexpr size_t kBeyondCache = 200 << 20;
  const MatrixShape shape{projection.outputs, projection.inputs, projection.kind == Projection::kGated,
                          format.format};
  const std::vector<Matrix> matrices = random_matrices(
      context, shape, std::clamp<int>(static_cast<int>(kBeyondCache / shape.packed_bytes()), 2, 100));
  const int most_rows = std::ranges::max(row_counts);
  const Rows input = random_rows(context, most_rows, shape.inputs);
  const Rows output = random_rows(context, most_rows, shape.outputs);
  const bool residual = projection.kind == Projection::kResidual;
  const RmsNorm norm{residual ? nullptr : random_floats(context, shape.inputs), 1e-6F};
  for (const int rows : row_counts) {
    const auto used = std::span(matrices).first(rows > 512 ? 2 : matrices.size());
    const double floats = 1.0 * rows * (shape.inputs + shape.outputs * (residual ? 2 : 1));
    report(
        context,
        fmt::format("{} {} x {} {}, {} rows", projection.name, shape.rows(), shape.inputs, format.name, rows),
        {static_cast<double>(matrices[0].shape.packed_bytes()) + sizeof(float) * floats,
         static_cast<double>(shape.weight_count()) * rows},
        static_cast<int>(used.size()), [&] {
          for (const Matrix& matrix : used) {
            linears(context, std::array{LinearOp{.input = input.slice(0, rows),
                                                 .norm = norm,
                                                 .weights = matrix,
                                                 .output = output.slice(0, rows),
                                                 .accumulate = residual}});
          }
        });
  }
}

void measure_projections(Context& context, std::span<const int> row_counts) {
  for (const Projection& projection : {Projection{"in", 12288, 2048, Projection::kNormed},
                                       {"out", 2048, 4096, Projection::kResidual},
                                       {"up", 3584, 1024, Projection::kGated},
                                       {"shared", 512, 2048, Projection::kGated}}) {
    for (const NamedFormat& format : kMeasuredFormats)
      measure_projection(context, projection, format, row_counts);
  }
  measure_projection(context, {"router", 257, 2048, Projection::kRouter}, {"bf16", WeightFormat::kBF16},
                     row_counts);
}

const Group kLinearFew("linear few", [](Context& context) {
  measure_projections(context, std::array{1, 4, 16});
  for (const NamedFormat& format : {kMeasuredFormats[0], {"refined int4", WeightFormat::kInt4Refined}})
    measure_projection(context, {"head", 248320, 2048, Projection::kNormed}, format, std::array{1, 32});
});
const Group kLinearSome("linear some",
                        [](Context& context) { measure_projections(context, std::array{32, 64, 128}); });
const Group kLinearMany("linear many",
                        [](Context& context) { measure_projections(context, std::array{512, 2048, 8192}); });

// Rows choose evenly.
const Group kLinearExperts("linear experts", [](Context& context) {
  constexpr int kExperts = 256;
  constexpr int kChosen = 8;
  constexpr int kWidth = 2048;
  constexpr int kInner = 512;
  constexpr int kMostRows = 8192;
  const Rows logits = random_rows(context, kMostRows, kExperts);
  const Rows input = random_rows(context, kMostRows, kWidth);
  const Rows output = random_rows(context, kMostRows, kWidth);
  const Rows hidden = random_rows(context, kMostRows * kChosen, kInner);
  const Rows results = random_rows(context, kMostRows * kChosen, kWidth);
  const RmsNorm norm{random_floats(context, kWidth), 1e-6F};
  for (const auto& [name, format] : kMeasuredFormats) {
    const std::vector<Matrix> ups = random_matrices(context, {kInner, kWidth, true, format}, kExperts);
    const std::vector<Matrix> downs = random_matrices(context, {kWidth, kInner, false, format}, kExperts);
    std::vector<const Matrix*> up;
    std::vector<const Matrix*> down;
    for (int i = 0; i < kExperts; ++i) {
      up.push_back(&ups[i]);
      down.push_back(&downs[i]);
    }
    for (const int rows : {1, 4, 32, 128, 512, 2048, kMostRows}) {
      const int calls = std::clamp(32 / rows, 1, 16);
      const double read = kExperts * (1 - std::pow(1 - 1.0 * kChosen / kExperts, rows));  // on average
      const Cost cost{read * static_cast<double>(ups[0].shape.packed_bytes() + downs[0].shape.packed_bytes()),
                      3.0 * kWidth * kInner * kChosen * rows};
      report(context, fmt::format("experts {}, {} rows", name, rows), cost, calls, [&] {
        for (int call = 0; call < calls; ++call) {
          experts(context, {.routing = {.chosen = kChosen, .normalized = true},
                            .logits = logits.slice(call * rows, rows),
                            .input = input.slice(0, rows),
                            .norm = norm,
                            .up = up,
                            .down = down,
                            .hidden = hidden.slice(0, rows * kChosen),
                            .results = results.slice(0, rows * kChosen),
                            .output = output.slice(0, rows),
                            .accumulate = true});
        }
      });
    }
  }
});

// By the host's clock, from rows in memory.
const Group kLinearPack("linear pack", [](Context& context) {
  constexpr int kCount = 100;
  const MatrixShape plain{512, 2048, true, WeightFormat::kBF16Dot};
  const RowSource source = random_source(plain.rows(), 0.02F);
  for (const auto& [name, format] : kMeasuredFormats) {
    const MatrixShape shape =
        is_scaled(format) ? fp8_by_rows(plain) : MatrixShape{plain.outputs, plain.inputs, true, format};
    const auto start = std::chrono::steady_clock::now();
    std::array<std::byte, 1> first{};
    for (int i = 1; i < kCount; ++i) pack(context, shape, {&source, 1});
    context.download(pack(context, shape, {&source, 1}).data, std::span<std::byte>(first));
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kCount;
    fmt::print("{:<64}{:>10.1f}{:>8.1f}\n", fmt::format("pack 1024 x 2048 bf16 as {}", name), seconds * 1e6,
               static_cast<double>(plain.packed_bytes()) / seconds / 1e9);
  }
});

}  // namespace
}  // namespace krait::cuda::bench
