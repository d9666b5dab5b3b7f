#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "backend/cuda/attention/prepare.h"
#include "cuda/harness.h"

namespace krait::cuda::bench {
namespace {

struct Batch {
  int sequences = 0;
  int length = 0;  // with the new tokens
  int tokens = 1;

  int rows() const { return sequences * tokens; }
  double pairs() const { return rows() * (length - (tokens - 1) / 2.0); }
  std::string name() const {
    return tokens == 1 ? fmt::format("{} x {}", sequences, length)
                       : fmt::format("{} x {} of {}", sequences, tokens, length);
  }
};

// Pages of random keys and values, from which each call gets its own in a random order.
class PagePool {
 public:
  static constexpr size_t kBytes = size_t{1} << 30;

  PagePool(Context& context, const KvShape& shape) : context_(context), shape_(shape), memory_(5 * kBytes) {
    // Filled as the positions of one sequence.
    constexpr int kPositions = 64 * kPageTokens;
    const std::vector<TokenId> tokens(1);
    const std::vector<int32_t> pages(1);
    const SequenceStep sequence{0, 1, 0, true, pages};
    context.begin_step({tokens, {&sequence, 1}});
    const VectorSource source{{random_rows(context, kPositions, shape.heads * shape.key_dim), shape.key_dim},
                              shape.heads,
                              shape.key_dim};
    prepare(context, {.kv = {shape, cache(0), nullptr},
                      .rows = {0, kPositions},
                      .keys = source,
                      .values = shape.latent ? VectorSource{} : source});
    for (size_t done = kPositions / kPageTokens * shape.page_bytes(); done < memory_.size(); done *= 2)
      copy_bytes(context, std::array{ByteCopy{memory_.data(), memory_.data() + done,
                                              std::min(done, memory_.size() - done)}});
  }

  // Times work(call, cache), on a step of this batch.
  void time(const std::string& name, Batch batch, Cost cost,
            const std::function<void(int, const KvCache&)>& work) {
    const int each = ceil_div(batch.length, kPageTokens);
    std::vector<int32_t> pages(batch.sequences * each);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, random_);
    std::vector<SequenceStep> sequences(batch.sequences);
    for (int i = 0; i < batch.sequences; ++i)
      sequences[i] = {batch.length - batch.tokens, batch.tokens, i, false,
                      std::span(pages).subspan(i * each, each)};
    const std::vector<TokenId> tokens(batch.rows());
    context_.begin_step({tokens, sequences});
    const size_t bytes = pages.size() * shape_.page_bytes();
    const int calls = batch.tokens > 100 ? 2 : static_cast<int>(std::clamp<size_t>(kBytes / bytes, 1, 128));
    report(context_, fmt::format("{}, {}, {}", name, is_float8(shape_.type) ? "fp8" : "bf16", batch.name()),
           cost, calls, [&] {
             for (int call = 0; call < calls; ++call) work(call, cache(call * bytes));
           });
  }

  double bytes_of(Batch batch) const {
    return 1.0 * batch.sequences * batch.length / kPageTokens * shape_.page_bytes();
  }

 private:
  KvCache cache(size_t offset) const { return {{memory_.data() + offset, shape_.page_bytes()}}; }

  Context& context_;
  KvShape shape_;
  Memory memory_;
  std::minstd_rand random_;
};

constexpr int kMostAttentionRows = 8192;

Rows rotary_rows(Context& context) { return random_rows(context, kMostAttentionRows, 64, 0.7F); }

// The whole operation. Only the cache's bytes count.
void time_attention(Context& context, const AttentionShape& shape, std::initializer_list<Batch> batches) {
  PagePool pool(context, shape.kv());
  const Rows input = random_rows(context, kMostAttentionRows, shape.input_width());
  const Rows output = random_rows(context, kMostAttentionRows, shape.output_width());
  const RmsNorm norm{shape.gated ? random_floats(context, shape.head_dim) : nullptr, 1e-6F};
  AttentionOp op{
      .shape = shape, .query_norm = norm, .key_norm = norm, .rotary = rotary_rows(context), .scale = 0.0625F};
  for (const Batch batch : batches) {
    op.input = input.slice(0, batch.rows());
    op.output = output.slice(0, batch.rows());
    pool.time(fmt::format("attention {}/{}/{}", shape.heads, shape.kv_heads, shape.head_dim), batch,
              {pool.bytes_of(batch), 2 * batch.pairs() * shape.output_width()},
              [&](int /*call*/, const KvCache& cache) {
                op.cache = cache;
                attention(context, op);
              });
  }
}

const Group attention_group("attention", [](Context& context) {
  for (const KvType type : {KvType::kBF16, KvType::kE4M3}) {
    time_attention(context, {16, 2, 256, true, type},
                   {{1, 1024},
                    {1, 16384},
                    {32, 1024},
                    {32, 16384},
                    {128, 1024},
                    {128, 16384},
                    {32, 16384, 4},
                    {1, 2048, 2048},
                    {1, 8192, 8192},
                    {1, 65536, 2048}});
    time_attention(context, {32, 2, 128, false, type}, {{128, 1024}, {32, 16384}, {1, 8192, 8192}});
    time_attention(context, {32, 8, 64, false, type}, {{128, 1024}, {32, 16384}, {1, 8192, 8192}});
  }
});

constexpr LatentShape latent_shape(int heads, KvType type) { return {heads, 512, 128, 64, 128, true, type}; }

// The attention alone, from absorbed queries to gathered latents. Bytes are counted as in FlashInfer's
// benchmark: the cache, and queries and results at 16 bits, though here those are float32. Calls take turns
// with four of each.
void time_latent_core(Context& context, KvType type, std::initializer_list<std::pair<int, Batch>> cases) {
  PagePool pool(context, latent_shape(1, type).kv());
  for (const auto& [heads, batch] : cases) {
    const LatentShape shape = latent_shape(heads, type);
    const int rows = batch.rows();
    const Rows queries = random_rows(context, 4 * rows, heads * shape.cached_dim());
    const Rows output = random_rows(context, 4 * rows, heads * shape.latent_dim);
    const int width = queries.width + output.width;
    pool.time(fmt::format("MLA core, {} heads", heads), batch,
              {pool.bytes_of(batch) + 2.0 * rows * width, batch.pairs() * width},
              [&](int call, const KvCache& cache) {
                attend(context, {.kv = {shape.kv(), cache, context.step.pages},
                                 .rows = {0, rows},
                                 .group = shape.heads,
                                 .scale = 0.04F,
                                 .queries = {queries.slice(call % 4 * rows, rows), shape.cached_dim()},
                                 .output = {output.slice(call % 4 * rows, rows), shape.latent_dim}});
              });
  }
}

const Group latent_core_group("mla core", [](Context& context) {
  for (const KvType type : {KvType::kBF16, KvType::kE4M3}) {
    time_latent_core(context, type,
                     {{64, {64, 1024}},
                      {64, {128, 1024}},
                      {64, {768, 1024}},
                      {16, {128, 1024}},
                      {128, {128, 1024}},
                      {64, {128, 8192}},
                      {16, {1, 16384}}});
  }
});

// The whole operation. The bytes are the cache's and the matrices', and the multiply-adds those of expanded
// heads.
void time_latent_attention(Context& context, const LatentShape& shape,
                           std::initializer_list<std::pair<Batch, LatentPath>> cases) {
  PagePool pool(context, shape.kv());
  const auto matrix = [&](int outputs, int inputs) {
    const RowSource source = random_source(outputs, 0.04F);
    return pack(context, {outputs, inputs, false, WeightFormat::kBF16}, {&source, 1});
  };
  std::vector<Matrix> matrices(2 * shape.heads);
  std::vector<const Matrix*> pointers(matrices.size());
  for (int i = 0; i < 2 * shape.heads; ++i) {
    matrices[i] = i < shape.heads ? matrix(shape.latent_dim, shape.plain_dim)
                                  : matrix(shape.value_dim, shape.latent_dim);
    pointers[i] = &matrices[i];
  }
  const Rows queries = random_rows(context, kMostAttentionRows, shape.heads * shape.query_dim());
  const Rows latents = random_rows(context, kMostAttentionRows, shape.cached_dim());
  const Rows output = random_rows(context, kMostAttentionRows, shape.output_width());
  LatentAttentionOp op{.shape = shape,
                       .latent_norm = {random_floats(context, shape.latent_dim), 1e-6F},
                       .rotary = rotary_rows(context),
                       .scale = 0.07F,
                       .expansion = matrix(shape.heads * shape.expanded_dim(), shape.latent_dim),
                       .key_absorbers = std::span(pointers).first(shape.heads),
                       .value_expanders = std::span(pointers).last(shape.heads)};
  for (const auto& [batch, path] : cases) {
    op.queries = queries.slice(0, batch.rows());
    op.latents = latents.slice(0, batch.rows());
    op.output = output.slice(0, batch.rows());
    op.path = path;
    const Cost cost{pool.bytes_of(batch) + 2.0 * op.expansion.shape.weight_count(),
                    batch.pairs() * shape.heads * (shape.query_dim() + shape.value_dim)};
    pool.time(
        fmt::format("MLA {}, {} heads", path == LatentPath::kExpanded ? "expanded" : "absorbed", shape.heads),
        batch, cost, [&](int /*call*/, const KvCache& cache) {
          op.cache = cache;
          latent_attention(context, op);
        });
  }
}

const Group latent_group("mla whole", [](Context& context) {
  using enum LatentPath;
  time_latent_attention(context, latent_shape(64, KvType::kBF16),
                        {{{1, 1024}, kAbsorbed},
                         {{128, 1024}, kAbsorbed},
                         {{1, 4096, 4096}, kAbsorbed},
                         {{1, 4096, 4096}, kExpanded},
                         {{1, 8192, 256}, kAbsorbed},
                         {{1, 8192, 256}, kExpanded}});
  time_latent_attention(context, latent_shape(16, KvType::kBF16),
                        {{{1, 1024}, kAbsorbed},
                         {{128, 1024}, kAbsorbed},
                         {{1, 512, 512}, kAbsorbed},
                         {{1, 512, 512}, kExpanded},
                         {{1, 8192, 8192}, kExpanded}});
});

}  // namespace
}  // namespace krait::cuda::bench
