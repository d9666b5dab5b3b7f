#include "ops/mixer_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Attention);

// With room for the reference's float32 pages. The keys' scale is one that only some tokens fit.
KvCache make_cache(Device& device, KvShape shape) {
  shape.type = KvType::kF32;
  return {allocate_each(device, shape.page_bytes(), kSlots * kPagesPerSlot), {.key = 0.006F}};
}

TEST_P(Attention, AttentionMatchesTheReference) {
  const std::pair<AttentionShape, double> cases[] = {
      {{.heads = 6, .kv_heads = 2, .head_dim = 44, .gated = true, .kv_type = KvType::kF32}, 2e-5},
      {{.heads = 1, .kv_heads = 1, .head_dim = 64, .gated = false, .kv_type = KvType::kF16}, 0.01},
      {{.heads = 4, .kv_heads = 1, .head_dim = 32, .gated = false, .kv_type = KvType::kBF16}, 0.08},
      {{.heads = 10, .kv_heads = 2, .head_dim = 20, .kv_type = KvType::kE4M3}, 0.8},
      {{.heads = 2, .kv_heads = 1, .head_dim = 34, .kv_type = KvType::kE5M2}, 1.6}};
  for (const auto& [shape, tolerance] : cases) {
    const Values norm = normal(shape.head_dim);
    const Values frequencies = normal(shape.gated ? 5 : shape.head_dim / 2);
    const Bind bind = [&](Device& device) -> Apply {
      AttentionOp op{.shape = shape, .scale = 0.2F};
      if (shape.gated) op.query_norm = op.key_norm = {device.upload(norm), 0.1F};
      op.cache = make_cache(device, shape.kv());
      return [&, op](Rows input) mutable {
        op.input = input;
        op.rotary = make_rows(device, input.count, 2 * static_cast<int>(frequencies.size()));
        op.output = make_rows(device, input.count, shape.output_width());
        device.rotary({device.upload(frequencies), 1.1F, op.rotary});
        device.attention(op);
        return op.output;
      };
    };
    expect_agreement(*device_, *reference_, bind, shape.input_width(), tolerance);
  }
}

// Of rows that are [queries | latent | rotary key].
int input_width(const LatentShape& shape) { return shape.heads * shape.query_dim() + shape.cached_dim(); }

Matrix pack_floats(Device& device, int outputs, int inputs, const std::function<float(int, int)>& weight) {
  const auto read = [&](int first_row, std::span<std::byte> out) {
    for (int i = 0; i < std::ssize(out) / 4; ++i)
      reinterpret_cast<float*>(out.data())[i] = weight(first_row + i / inputs, i % inputs);
  };
  const RowSource source{DType::kF32, outputs, read};
  return device.pack({outputs, inputs}, {&source, 1});
}

// `weights` has at least the expansion's, and serves for the norm and the frequencies too.
Bind bind_latent(const LatentShape& shape, bool rotated, LatentPath path, const Values& weights) {
  return [=, &weights](Device& device) -> Apply {
    const auto weight = [&](int row, int input) { return weights.at(row * shape.latent_dim + input) / 6; };
    std::vector<Matrix> keys;
    std::vector<Matrix> values;
    for (int first = 0; first < shape.heads * shape.expanded_dim(); first += shape.expanded_dim()) {
      keys.push_back(pack_floats(device, shape.latent_dim, shape.plain_dim,
                                 [&](int row, int input) { return weight(first + input, row); }));
      values.push_back(pack_floats(device, shape.value_dim, shape.latent_dim, [&](int row, int input) {
        return weight(first + shape.plain_dim + row, input);
      }));
    }
    LatentAttentionOp op{
        .shape = shape,
        .latent_norm = {device.upload(weights), 0.1F},
        .scale = 0.2F,
        .expansion = pack_floats(device, shape.heads * shape.expanded_dim(), shape.latent_dim, weight),
        .path = path,
        .cache = make_cache(device, shape.kv())};
    return [=, &device](Rows input) mutable {
      std::vector<const Matrix*> matrices;
      matrices.reserve(keys.size() + values.size());
      for (const Matrix& matrix : keys) matrices.push_back(&matrix);
      for (const Matrix& matrix : values) matrices.push_back(&matrix);
      op.key_absorbers = std::span(matrices).first(shape.heads);
      op.value_expanders = std::span(matrices).last(shape.heads);
      op.queries = input.columns(0, shape.heads * shape.query_dim());
      op.latents = input.columns(op.queries.width, shape.cached_dim());
      op.rotary = make_rows(device, input.count, rotated ? shape.rotary_dim : 0);
      op.output = make_rows(device, input.count, shape.output_width());
      device.rotary({op.latent_norm.weight, 1.1F, op.rotary});
      device.latent_attention(op);
      return op.output;
    };
  };
}

TEST_P(Attention, LatentAttentionMatchesTheReferenceOnBothPaths) {
  const std::tuple<LatentShape, bool, double> cases[] = {
      {{5, 45, 11, 6, 35, true, KvType::kF32}, true, 5e-5},
      {{2, 64, 32, 32, 32, false, KvType::kBF16}, true, 0.08},
      {{1, 20, 40, 3, 8, true, KvType::kE4M3}, false, 0.8}};
  const Values weights = normal(12000);
  for (const auto& [shape, rotated, tolerance] : cases) {
    for (const LatentPath path : {LatentPath::kAbsorbed, LatentPath::kExpanded})
      expect_agreement(*device_, *reference_, bind_latent(shape, rotated, path, weights), input_width(shape),
                       tolerance);
  }
}

TEST_P(Attention, LatentAttentionExpandsOnlyWhereThatIsCheaper) {
  const LatentShape shape{2, 128, 64, 8, 64, true, KvType::kBF16};
  const Values weights = normal(256 * 128);
  std::vector<Values> inputs;
  for (const int length : kLengths) inputs.push_back(normal(length * input_width(shape)));
  const auto run = [&](LatentPath path) {
    return run_sequences(*device_, bind_latent(shape, true, path, weights), inputs, input_width(shape),
                         [] { return 140; });
  };
  const Values absorbed = run(LatentPath::kAbsorbed);
  Values expected = run(LatentPath::kExpanded);
  // The last 20 tokens of the first sequence, which share their step with an expanded one.
  const int start = 280 * shape.output_width();
  const int end = 300 * shape.output_width();
  ASSERT_FALSE(std::equal(&absorbed[start], &absorbed[end], &expected[start]));
  std::copy(&absorbed[start], &absorbed[end], &expected[start]);
  EXPECT_TRUE(run(LatentPath::kCheaper) == expected);
}

}  // namespace
}  // namespace krait
