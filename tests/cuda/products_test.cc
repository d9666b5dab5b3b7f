// Each of the CUDA back end's kernels for products, against the float32 one. The op suite checks that one.
#include <array>
#include <numeric>

#include "backend/cuda/linear/head_products.h"
#include "backend/cuda/operations.h"
#include "ops/device_fixture.h"

namespace krait {
namespace {

// The root-mean-square error with the input, the scale and the weight each rounded to bfloat16, and a gate.
constexpr double kRoundingError = 0x1p-7;

struct Form {
  WeightFormat format;
  Scaling scaling;
};

constexpr Form kForms[] = {{WeightFormat::kBF16Dot},
                           {WeightFormat::kBF16},
                           {WeightFormat::kF16},
                           {WeightFormat::kF32},
                           {WeightFormat::kInt8},
                           {WeightFormat::kInt4},
                           {WeightFormat::kInt4Refined},
                           {WeightFormat::kScaledFP8, {.span = 128}},
                           {WeightFormat::kScaledInt4Dot, {.span = 96, .offsets = true}},
                           {WeightFormat::kScaledInt4Dot, {.span = 32, .reordered = true}}};

class Products : public DeviceTest {
 protected:
  void SetUp() override {
    if (is_exact()) GTEST_SKIP() << "it is the measure";
  }

  bool is_emulated() const { return device_->description().starts_with("emulated"); }

  // Cheaper than normal(), in an unoptimized program.
  std::span<const float> noise(size_t count) {
    constexpr size_t kShifts = 1021;
    const size_t known = noise_.size();
    noise_.resize(std::max(known, count + kShifts));
    for (size_t done = known; done < noise_.size(); done += known)
      std::copy_n(noise_.data(), std::min(known, noise_.size() - done), &noise_[done]);
    return std::span(noise_).subspan(random_() % kShifts, count);
  }

  Rows noisy_rows(Device& device, int count, int width) {
    return make_rows(device, count, width, noise(static_cast<size_t>(count) * width));
  }

  Matrix noisy_matrix(Device& device, int outputs, int inputs, bool gated, const Form& form) {
    const MatrixShape shape{outputs, inputs, gated, form.format, form.scaling};
    const float* weights = noise(shape.weight_count()).data();
    if (!is_scaled(form.format)) return pack_floats(device, shape, weights);
    std::vector<int32_t> order(form.scaling.reordered ? inputs : 0);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    const size_t row_bytes = code_bytes(form.format, inputs);
    const bool fp8 = form.format == WeightFormat::kScaledFP8;
    const RowSource source{
        .rows = shape.rows(),
        .read =
            [&](int first, std::span<std::byte> out) {
              auto* to = reinterpret_cast<uint8_t*>(out.data());
              const auto* from = reinterpret_cast<const uint8_t*>(weights + first * row_bytes);
              for (size_t i = 0, count = out.size(); i < count; ++i)
                to[i] = from[4 * i + 1] & (fp8 ? 0xBF : 0xFF);
            },
        .scale =
            [&](int row, int index) {
              const float value = weights[static_cast<size_t>(row) * inputs + index];
              return Scale{value / (fp8 ? 1 : 4), form.scaling.offsets ? value * value / 4 : 0};
            },
        .order = order};
    return device.pack(shape, {&source, 1});
  }

  // `work` gets the same random numbers on both devices.
  double error_of(const std::function<Values(Device&)>& work) {
    const std::mt19937 start = random_;
    const Values expected = work(*make_test_device("cuda_exact", 1));
    random_ = start;
    return relative_error(work(*make_test_device(GetParam(), 1)), expected, false);
  }

  // Two products of one input, the second with the format of gates. `features` picks what the first one
  // fuses.
  Values fused_products(Device& device, int rows, int outputs, int inputs, const Form& form, int features) {
    const bool gated = features == 1;
    const Rows input = noisy_rows(device, rows, inputs + 1).columns(features == 2 ? 1 : 0, inputs);
    const RmsNorm norm{device.upload(noise(inputs)), 0.1F};
    std::array ops{
        LinearOp{.input = input, .norm = norm, .weights = noisy_matrix(device, outputs, inputs, gated, form)},
        LinearOp{.input = input,
                 .norm = norm,
                 .weights = noisy_matrix(device, 5, inputs, false, {WeightFormat::kBF16}),
                 .output = make_rows(device, rows, 5)}};
    LinearOp& op = ops[0];
    const std::vector<int32_t> panels = {(outputs - 1) / kPanelWidth - 1, 0};
    op.output = noisy_rows(device, rows, features == 3 ? 2 * kPanelWidth : outputs);
    op.accumulate = features == 0;
    if (features > 0) {
      op.bias = device.upload(noise(2 * outputs));
      op.scales = device.upload(noise(2 * outputs));
    }
    if (features == 2) {
      std::vector<int32_t> chosen(rows);
      std::ranges::generate(chosen, [&] { return static_cast<int32_t>(random_() % rows); });
      std::byte* table = device.allocate(sizeof(int32_t) * rows);
      device.write(std::as_bytes(std::span(chosen)), table);
      op.input_rows = reinterpret_cast<const int32_t*>(table);
      op.input_gates = noisy_rows(device, rows, 1);
      op.squared_relu = true;
    }
    if (features == 3) {
      op.panels = panels;
      op.gated_by_output = form.format != WeightFormat::kInt4Refined;
    }
    device.linears(ops);
    Values values = values_of(device, op.output);
    values.append_range(values_of(device, ops[1].output));
    return values;
  }

  Values mixed_experts(Device& device, int rows, int count, int width, int inner, bool gated,
                       const std::function<Matrix(int expert, int outputs, int inputs, bool gated)>& make) {
    const int chosen = count > 8 ? 8 : 2;
    std::vector<Matrix> matrices(2 * count);
    std::vector<const Matrix*> all(2 * count);
    for (int i = 0; i < 2 * count; ++i) {
      matrices[i] = i < count ? make(i, inner, width, gated) : make(i - count, width, inner, false);
      all[i] = &matrices[i];
    }
    const Rows residual = noisy_rows(device, rows, width);
    const auto scratch = [&](int columns) {
      std::byte* memory =
          allocate_poisoned(device, sizeof(float) * rows * chosen * Rows::row_stride(columns));
      return Rows{reinterpret_cast<float*>(memory), rows * chosen, columns};
    };
    device.experts({.routing = {.chosen = chosen, .normalized = true},
                    .logits = noisy_rows(device, rows, count),
                    .input = residual,
                    .norm = {device.upload(noise(width)), 0.1F},
                    .up = std::span(all).first(count),
                    .down = std::span(all).last(count),
                    .hidden = scratch(inner),
                    .results = scratch(width),
                    .output = residual,
                    .accumulate = true});
    return values_of(device, residual);
  }

 private:
  Values noise_ = normal(20011);
};

INSTANTIATE_TEST_SUITE_P(On, Products, testing::ValuesIn(test_devices()),
                         [](const auto& set) { return set.param; });

// Even on the emulator, these reach the streamed kernel, the narrow and the wide tiles, split inputs and the
// library.
TEST_P(Products, EveryFormatAndFeatureInEveryKernel) {
  struct Size {
    int rows;
    int outputs;
    int inputs;
  };
  int features = 0;
  for (const auto& [rows, outputs, inputs] :
       {Size{13, 70, 1100}, {19, 70, 2100}, {40, 150, 200}, {140, 66, 140}}) {
    if (GetParam() != "cuda" && rows != 19) continue;  // less shared memory makes smaller shares
    for (const Form& form : kForms) {
      for (int i = 0; i < (is_emulated() ? 1 : 4); ++i) {
        features = (features + 1) % 4;
        EXPECT_LT(error_of([&](Device& device) {
                    return fused_products(device, rows, outputs, inputs, form, features);
                  }),
                  kRoundingError)
            << rows << " rows, form " << &form - kForms << ", features " << features;
      }
    }
    ++features;
  }
}

TEST_P(Products, LongPromptsUnpackForTheLibrary) {
  if (GetParam() != "cuda") GTEST_SKIP() << "the same path";
  for (const Form& form : {kForms[0], kForms[9]})
    EXPECT_LT(error_of([&](Device& device) { return fused_products(device, 1030, 34, 40, form, 0); }),
              kRoundingError);
}

TEST_P(Products, GatesKeepSixteenBitsOfTheirInput) {
  for (const int rows : {1, 9, 70}) {
    const double error = error_of([&](Device& device) {
      const Rows output = make_rows(device, rows, 33);
      device.linear({.input = noisy_rows(device, rows, 200),
                     .weights = noisy_matrix(device, 33, 200, false,
                                             {rows == 9 ? WeightFormat::kF32 : WeightFormat::kBF16}),
                     .output = output});
      return values_of(device, output);
    });
    EXPECT_LT(error, 0x1p-16) << rows;
  }
}

TEST_P(Products, ExpertsInEveryKernel) {
  for (const int rows : {1, 7, 18, 100}) {
    for (const int index : {0, 5, 7, 9}) {
      if (is_emulated() && (GetParam() != "cuda" || (rows == 100 && index != 0 && index != 5))) continue;
      const double error = error_of([&](Device& device) {
        return mixed_experts(device, rows, 3, 140, 36, (index + rows) % 3 != 0,
                             [&](int, int outputs, int inputs, bool gated) {
                               return noisy_matrix(device, outputs, inputs, gated, kForms[index]);
                             });
      });
      EXPECT_LT(error, kRoundingError) << rows << " rows, form " << index;
    }
  }
}

TEST_P(Products, ExpertsMayDifferInFormatAndHavePieces) {
  const auto run = [&](Device& device) {
    std::array<Matrix, 2> pieces;
    return mixed_experts(device, 20, 3, 70, 36, true, [&](int expert, int outputs, int inputs, bool gated) {
      if (expert > 0 || !gated)
        return noisy_matrix(device, outputs, inputs, gated, kForms[expert == 1 ? 0 : 7]);
      pieces = {noisy_matrix(device, outputs, inputs, false, kForms[9]),
                noisy_matrix(device, outputs, inputs, false, kForms[0])};
      return Matrix{.shape = {outputs, inputs, true}, .pieces = pieces};
    });
  };
  EXPECT_LT(error_of(run), kRoundingError);
}

TEST_P(Products, HeadsKeepToTheirColumns) {
  constexpr int kHeads = 3;
  constexpr int kRows = 18;
  constexpr int kInputs = 21;
  constexpr int kOutputs = 35;
  for (const bool exact : {false, true}) {
    cuda::Context context({.exact = exact});
    const auto upload = [&](const Values& values, int width) {
      std::byte* memory = context.allocate(sizeof(float) * values.size());
      cuda::driver::upload(values.data(), memory, sizeof(float) * values.size());
      return Rows{reinterpret_cast<float*>(memory), kRows, width, static_cast<size_t>(width)};
    };
    const Values input = normal(kRows * kHeads * (kInputs + 2));
    Values expected = normal(kRows * kHeads * (kOutputs + 2));
    const Rows output = upload(expected, kHeads * (kOutputs + 2));
    std::array<Matrix, kHeads> matrices;
    for (int head = 0; head < kHeads; ++head) {
      const Values weights = normal(kOutputs * kInputs);
      const RowSource source{DType::kF32, kOutputs, [&](int first, std::span<std::byte> out) {
                               std::memcpy(out.data(), &weights[first * kInputs], out.size());
                             }};
      matrices[head] = cuda::pack(context, {kOutputs, kInputs}, {&source, 1});
      for (int i = 0; i < kRows * kOutputs; ++i) {
        const int place = i / kOutputs * kHeads + head;
        const float* from = &input[place * (kInputs + 2)];
        expected[place * (kOutputs + 2) + i % kOutputs] =
            std::inner_product(from, from + kInputs, &weights[i % kOutputs * kInputs], 0.0F);
      }
    }
    cuda::head_products(context, upload(input, kHeads * (kInputs + 2)), kInputs + 2,
                        std::array<const Matrix*, kHeads>{matrices.data(), &matrices[1], &matrices[2]},
                        output, kOutputs + 2);
    Values actual(expected.size());
    context.download(output.data, std::span(actual));
    EXPECT_LT(relative_error(actual, expected), 1e-4);
  }
}

TEST_P(Products, RealSizes) {
  if (is_emulated()) GTEST_SKIP() << "too slow without a GPU";
  for (const int index : {0, 5, 7}) {
    for (const int rows : {1, 16, 32, 200}) {
      EXPECT_LT(error_of([&](Device& device) {
                  return fused_products(device, rows, 2048, 4096, kForms[index], rows % 3);
                }),
                kRoundingError)
          << rows << " rows, form " << index;
    }
    const double error = error_of([&](Device& device) {
      return mixed_experts(device, 300, 16, 2048, 512, true, [&](int, int outputs, int inputs, bool gated) {
        return noisy_matrix(device, outputs, inputs, gated, kForms[index]);
      });
    });
    EXPECT_LT(error, kRoundingError) << "experts, form " << index;
  }
}

}  // namespace
}  // namespace krait
