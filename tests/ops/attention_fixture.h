#pragma once

#include <numeric>

#include "ops/mixer_fixture.h"

namespace krait {

// A layer of either kind of attention. `on` gives it its weights on a device.
struct AttentionLayer {
  // Maps a step's input to its output, which has no rows unless it `attends`.
  using Forward = std::function<Rows(Rows input, const KvCache& cache, bool attends)>;

  KvShape kv;
  int input_width = 0;
  std::function<Forward(Device&)> on;

  // With room for the reference's float32 pages. The keys' scale is one that only some tokens fit.
  KvCache make_cache(Device& device, int pages) const {
    KvShape roomy = kv;
    roomy.type = KvType::kF32;
    return {allocate_each(device, roomy.page_bytes(), pages), {.key = 0.006F}};
  }

  Bind bind() const {
    return [layer = *this](Device& device) -> Apply {
      return [forward = layer.on(device), cache = layer.make_cache(device, kSlots * kPagesPerSlot)](
                 Rows input) { return forward(input, cache, true); };
    };
  }
};

// Only a gated layer has the norm.
inline AttentionLayer plain_layer(const AttentionShape& shape, const Values& norm, const Values& frequencies,
                                  float scale = 0.2F) {
  const auto on = [=](Device& device) -> AttentionLayer::Forward {
    AttentionOp op{.shape = shape, .scale = scale};
    if (shape.gated) op.query_norm = op.key_norm = {device.upload(norm), 0.1F};
    return [=, &device](Rows input, const KvCache& cache, bool attends) mutable {
      op.input = input;
      op.cache = cache;
      op.rotary = make_rows(device, input.count, 2 * static_cast<int>(frequencies.size()));
      op.output = attends ? make_rows(device, input.count, shape.output_width()) : Rows{};
      device.rotary({device.upload(frequencies), 1.1F, op.rotary});
      device.attention(op);
      return op.output;
    };
  };
  return {shape.kv(), shape.input_width(), on};
}

inline Matrix pack_floats(Device& device, int outputs, int inputs,
                          const std::function<float(int, int)>& weight) {
  const auto read = [&](int first_row, std::span<std::byte> out) {
    for (int i = 0; i < std::ssize(out) / 4; ++i)
      reinterpret_cast<float*>(out.data())[i] = weight(first_row + i / inputs, i % inputs);
  };
  const RowSource source{DType::kF32, outputs, read};
  return device.pack({outputs, inputs}, {&source, 1});
}

// Its input is [queries | latent | rotary key]. `weights` has at least the expansion's, and serves for the
// norm and the frequencies too.
inline AttentionLayer latent_layer(const LatentShape& shape, bool rotated, LatentPath path,
                                   const Values& weights, float scale = 0.2F) {
  const auto on = [=, &weights](Device& device) -> AttentionLayer::Forward {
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
        .scale = scale,
        .expansion = pack_floats(device, shape.heads * shape.expanded_dim(), shape.latent_dim, weight),
        .path = path};
    return [=, &device](Rows input, const KvCache& cache, bool attends) mutable {
      std::vector<const Matrix*> matrices;
      matrices.reserve(keys.size() + values.size());
      for (const Matrix& matrix : keys) matrices.push_back(&matrix);
      for (const Matrix& matrix : values) matrices.push_back(&matrix);
      op.key_absorbers = std::span(matrices).first(shape.heads);
      op.value_expanders = std::span(matrices).last(shape.heads);
      op.queries = input.columns(0, shape.heads * shape.query_dim());
      op.latents = input.columns(op.queries.width, shape.cached_dim());
      op.cache = cache;
      op.rotary = make_rows(device, input.count, rotated ? shape.rotary_dim : 0);
      op.output = attends ? make_rows(device, input.count, shape.output_width()) : Rows{};
      device.rotary({op.latent_norm.weight, 1.1F, op.rotary});
      device.latent_attention(op);
      return op.output;
    };
  };
  return {shape.kv(), shape.heads * shape.query_dim() + shape.cached_dim(), on};
}

struct StoredAndNew {
  int stored = 0;  // the position of the first new token
  int count = 0;
};

// Only stores each sequence's earlier tokens, and returns the output of one step with the new ones.
inline Values run_after_storing(Device& device, const AttentionLayer& layer,
                                std::span<const StoredAndNew> runs, int first_position) {
  std::mt19937 random(4);
  std::vector<int32_t> pages;
  for (const auto [stored, count] : runs) pages.resize(pages.size() + ceil_div(stored + count, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, random);
  KvCache cache = layer.make_cache(device, static_cast<int>(pages.size()));
  cache.first_position = first_position;
  const AttentionLayer::Forward forward = layer.on(device);
  Values pattern(10007);  // a prime, so that rows differ
  std::ranges::generate(pattern,
                        [&, normal = std::normal_distribution<float>()]() mutable { return normal(random); });

  Rows output;
  for (const bool attends : {false, true}) {
    std::vector<SequenceStep> sequences;
    std::span<const int32_t> rest = pages;
    int rows = 0;
    for (int slot = 0; const auto [stored, count] : runs) {
      const auto own = rest.first(ceil_div(stored + count, kPageTokens));
      rest = rest.subspan(own.size());
      const SequenceStep run{attends ? stored : 0, attends ? count : stored, slot++, false, own};
      if (run.token_count > 0) sequences.push_back(run);
      rows += run.token_count;
    }
    Values input;
    while (std::ssize(input) < rows * layer.input_width)
      input.insert(input.end(), pattern.begin() + random() % 1000, pattern.end());
    const std::vector<TokenId> tokens(rows);
    device.begin_step({tokens, sequences});
    output = forward(make_rows(device, rows, layer.input_width, input), cache, attends);
  }
  return values_of(device, output);
}

}  // namespace krait
