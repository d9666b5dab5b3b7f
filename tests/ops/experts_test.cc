#include "ops/device_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Experts);

constexpr int kExperts = 12;
constexpr int kWidth = 40;
constexpr int kInner = 20;
constexpr int kRows = 23;

TEST_P(Experts, MatchTheReferenceAndIgnoreTheBatch) {
  const std::pair<Routing, bool> cases[] = {
      {{.chosen = 1}, true},
      {{.chosen = 3, .groups = 4, .kept_groups = 2, .scale = 1.5F}, true},
      {{.chosen = 4, .sigmoid = true, .groups = 3, .kept_groups = 2, .group_scorers = 2, .normalized = true},
       false}};
  for (const auto& [routing, gated] : cases) {
    const Values weights = normal(size_t{3} * kExperts * kWidth * kInner, 0.2F);
    const Values logits = normal(kRows * kExperts);
    const Values bias = normal(kExperts, 0.3F);
    const Values input = normal(kRows * kWidth);
    const Values norm = normal(kWidth);
    const auto run = [&](Device& device, int rows_at_once) {
      std::vector<Matrix> matrices;
      for (const float* next = weights.data(); matrices.size() < size_t{2} * kExperts;) {
        const MatrixShape shape =
            matrices.size() < kExperts ? MatrixShape{kInner, kWidth, gated} : MatrixShape{kWidth, kInner};
        matrices.push_back(pack_floats(device, shape, next));
        next += shape.weight_count();
      }
      std::vector<const Matrix*> all;
      std::ranges::transform(matrices, std::back_inserter(all), [](const Matrix& matrix) { return &matrix; });
      const Rows residual = make_rows(device, kRows, kWidth, input);
      for (int first = 0; first < kRows; first += rows_at_once) {
        const LinearOp shared{.input = make_rows(device, kRows, kInner, input).slice(first, rows_at_once),
                              .weights = matrices.back(),
                              .output = residual.slice(first, rows_at_once),
                              .accumulate = true};
        device.experts({.routing = routing,
                        .logits = make_rows(device, kRows, kExperts, logits).slice(first, rows_at_once),
                        .choice_bias = routing.sigmoid ? device.upload(bias) : nullptr,
                        .input = residual.slice(first, rows_at_once),
                        .norm = {device.upload(norm), 0.1F},
                        .up = std::span(all).first(kExperts),
                        .down = std::span(all).last(kExperts),
                        .hidden = make_rows(device, rows_at_once * routing.chosen, kInner),
                        .results = make_rows(device, rows_at_once * routing.chosen, kWidth),
                        .output = residual.slice(first, rows_at_once),
                        .accumulate = true,
                        .shared = gated ? &shared : nullptr});
      }
      return values_of(device, residual);
    };
    const Values batched = run(*device_, kRows);
    const Values alone = run(*device_, 1);
    const Values expected = run(*reference_, kRows);
    // Tensor cores get both inputs in bfloat16, and a gate or a square doubles the first one's error.
    for (const Values& actual : {batched, alone})
      EXPECT_LT(relative_error(actual, expected, is_exact()), is_exact() ? 1e-5 : 0x1p-7);
    EXPECT_TRUE(!is_exact() || alone == batched);
  }
}

}  // namespace
}  // namespace krait
