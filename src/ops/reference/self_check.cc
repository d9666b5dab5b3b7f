#include "ops/reference/self_check.h"

#include <array>
#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "base/error.h"
#include "ops/reference/reference_device.h"

namespace krait {
namespace {

// Of the root mean square. Operands of 16 bits cost under a tenth of it.
constexpr double kSelfCheckTolerance = 0.05;
constexpr int kSelfCheckSteps[] = {70, 1, 1};  // tokens
constexpr int32_t kSelfCheckPages[] = {2, 0, 1};
constexpr int kSelfCheckWidth = 256;

// Gives each device the same random operands.
class Operands {
 public:
  explicit Operands(Device& on) : device(on) {}

  const float* vector(int count) { return device.upload(values(count, 1)); }

  Rows rows(int count, int width) {
    const std::vector<float> padded = values(count * Rows::row_stride(width), 1);
    std::byte* memory = device.allocate(sizeof(float) * padded.size());
    device.write(std::as_bytes(std::span(padded)), memory);
    return {reinterpret_cast<float*>(memory), count, width};
  }

  const Matrix& matrix(int outputs, int inputs, bool gated = false) {
    const MatrixShape shape{outputs, inputs, gated, WeightFormat::kBF16Dot};
    return packed(shape, values(shape.weight_count(), 1 / std::sqrt(static_cast<float>(inputs))));
  }

  const Matrix& packed(const MatrixShape& shape, std::span<const float> weights) {
    const RowSource source{DType::kF32, shape.rows(), [&](int first, std::span<std::byte> out) {
                             std::memcpy(out.data(), &weights[first * shape.inputs], out.size());
                           }};
    return matrices_.emplace_back(device.pack(shape, {&source, 1}));
  }

  // With room for the reference's float32.
  KvCache cache(KvShape shape) {
    shape.type = KvType::kF32;
    return {{device.allocate(shape.page_bytes() * std::size(kSelfCheckPages)), shape.page_bytes()}};
  }

  Strided slot(size_t bytes) { return {device.allocate(bytes), bytes}; }

  Rows rotary(int count, const float* frequencies) {
    const Rows table = rows(count, 64);
    device.rotary({frequencies, 1, table});
    return table;
  }

  std::vector<float> values(size_t count, float deviation) {
    std::uniform_real_distribution<float> uniform(-std::sqrt(3.F) * deviation, std::sqrt(3.F) * deviation);
    std::vector<float> drawn(count);
    for (float& value : drawn) value = uniform(random_);
    return drawn;
  }

  // Runs each step. `work` gets its number of rows.
  void for_each_step(const std::function<void(int)>& work) {
    for (int position = 0; const int count : kSelfCheckSteps) {
      std::vector<TokenId> tokens(count);
      for (TokenId& token : tokens) token = static_cast<TokenId>(random_() % kSelfCheckWidth);
      const SequenceStep sequence{position, count, 0, position == 0, kSelfCheckPages};
      device.begin_step({tokens, {&sequence, 1}});
      results.emplace_back();
      work(count);
      position += count;
    }
  }

  void keep(Rows output) {
    std::vector<float> padded(output.count * output.stride());
    device.read(reinterpret_cast<std::byte*>(output.data), std::as_writable_bytes(std::span(padded)));
    for (int row = 0; row < output.count; ++row)
      std::copy_n(&padded[row * output.stride()], output.width, std::back_inserter(results.back()));
  }

  Device& device;
  std::vector<std::vector<float>> results;  // of each step

 private:
  std::minstd_rand random_;
  std::deque<Matrix> matrices_;
};

void try_products(Operands& make) {
  const Matrix& table = make.matrix(kSelfCheckWidth, kSelfCheckWidth);
  LinearOp op{.norm = {make.vector(kSelfCheckWidth), 1e-6F},
              .weights = make.matrix(128, kSelfCheckWidth, true)};
  make.for_each_step([&](int count) {
    op.input = make.rows(count, kSelfCheckWidth);
    op.output = make.rows(count, op.weights.shape.outputs);
    make.device.embed(table, 2, op.input);
    make.device.linear(op);
    make.keep(op.output);
  });
}

void try_experts(Operands& make) {
  constexpr int kExperts = 4;
  constexpr int kInner = 128;
  std::array<const Matrix*, kExperts> up{};
  std::array<const Matrix*, kExperts> down{};
  for (const Matrix*& matrix : up) matrix = &make.matrix(kInner, kSelfCheckWidth, true);
  for (const Matrix*& matrix : down) matrix = &make.matrix(kSelfCheckWidth, kInner);
  make.for_each_step([&](int count) {
    const ExpertsOp op{.routing = {.chosen = 2},
                       .logits = make.rows(count, kExperts),
                       .input = make.rows(count, kSelfCheckWidth),
                       .up = up,
                       .down = down,
                       .hidden = make.rows(2 * count, kInner),
                       .results = make.rows(2 * count, kSelfCheckWidth),
                       .output = make.rows(count, kSelfCheckWidth)};
    make.device.experts(op);
    make.keep(op.output);
  });
}

template <int kHeadDim>
void try_attention(Operands& make) {
  const AttentionShape shape{.heads = 4, .kv_heads = 1, .head_dim = kHeadDim};
  const float* frequencies = make.vector(32);
  AttentionOp op{.shape = shape, .scale = 0.08F, .cache = make.cache(shape.kv())};
  make.for_each_step([&](int count) {
    op.input = make.rows(count, shape.input_width());
    op.rotary = make.rotary(count, frequencies);
    op.output = make.rows(count, shape.output_width());
    make.device.attention(op);
    make.keep(op.output);
  });
}

void try_latent_attention(Operands& make) {
  constexpr int kLatent = 512;
  constexpr int kHead = 128;
  const LatentShape shape{1, kLatent, kHead, 64, kHead};
  const std::vector<float> weights = make.values(size_t{2} * kHead * kLatent, 0.04F);
  std::vector<float> transposed(size_t{kHead} * kLatent);
  for (size_t i = 0; i < transposed.size(); ++i) transposed[i] = weights[i % kHead * kLatent + i / kHead];
  constexpr WeightFormat kFormat = WeightFormat::kBF16Dot;
  const Matrix* absorber = &make.packed({kLatent, kHead, false, kFormat}, transposed);
  const Matrix* expander =
      &make.packed({kHead, kLatent, false, kFormat}, std::span(weights).subspan(transposed.size()));
  const float* frequencies = make.vector(32);
  LatentAttentionOp op{.shape = shape,
                       .latent_norm = {make.vector(kLatent), 1e-6F},
                       .scale = 0.07F,
                       .expansion = make.packed({2 * kHead, kLatent, false, kFormat}, weights),
                       .key_absorbers = {&absorber, 1},
                       .value_expanders = {&expander, 1},
                       .cache = make.cache(shape.kv())};
  make.for_each_step([&](int count) {
    op.queries = make.rows(count, shape.query_dim());
    op.latents = make.rows(count, shape.cached_dim());
    op.rotary = make.rotary(count, frequencies);
    op.output = make.rows(count, shape.output_width());
    make.device.latent_attention(op);
    make.keep(op.output);
  });
}

template <bool kVectorDecay>
void try_gated_delta(Operands& make) {
  const RecurrenceShape shape{1, kVectorDecay ? 1 : 2, 128, 128, 4, kVectorDecay};
  const int channels = shape.convolution().channels;
  GatedDeltaOp op{.shape = shape,
                  .convolution = {make.vector(shape.taps * channels)},
                  .a_log = make.vector(shape.value_heads),
                  .dt_bias = make.vector(shape.decays_width()),
                  .output_norm = {make.vector(shape.value_dim), 1e-3F},
                  .sigmoid_gate = kVectorDecay,
                  .slots = make.slot(shape.slot_bytes())};
  make.for_each_step([&](int count) {
    op.input = make.rows(count, channels);
    op.a = make.rows(count, shape.decays_width());
    op.b = make.rows(count, shape.value_heads);
    op.z = make.rows(count, shape.values_width());
    op.output = make.rows(count, shape.values_width());
    make.device.gated_delta(op);
    make.keep(op.output);
  });
}

void try_mamba2(Operands& make) {
  const RecurrenceShape shape{1, 2, 128, 64, 4};
  const int channels = shape.convolution().channels;
  Mamba2Op op{.shape = shape,
              .convolution = {make.vector(shape.taps * channels), make.vector(channels)},
              .a_log = make.vector(shape.value_heads),
              .dt_bias = make.vector(shape.value_heads),
              .skip = make.vector(shape.value_heads),
              .output_norm = {make.vector(shape.values_width()), 1e-3F},
              .slots = make.slot(shape.slot_bytes())};
  make.for_each_step([&](int count) {
    op.input = make.rows(count, channels);
    op.dt = make.rows(count, shape.value_heads);
    op.z = make.rows(count, shape.values_width());
    op.output = make.rows(count, shape.values_width());
    make.device.mamba2(op);
    make.keep(op.output);
  });
}

void try_short_convolution(Operands& make) {
  const ConvolutionShape shape{kSelfCheckWidth, 3};
  ShortConvolutionOp op{.shape = shape,
                        .convolution = {make.vector(shape.taps * shape.channels)},
                        .slots = make.slot(shape.window_bytes())};
  make.for_each_step([&](int count) {
    op.input = make.rows(count, 3 * shape.channels);
    op.output = make.rows(count, shape.channels);
    make.device.short_convolution(op);
    make.keep(op.output);
  });
}

void try_sampling(Operands& make) {
  make.for_each_step([&](int /*count*/) {
    const TokenQuery query{.filter = {.temperature = 0}, .wants_logprob = true};
    TokenLogprob answer;
    make.device.choose_tokens(make.rows(1, 32768), {&query, 1}, {&answer, 1});
    make.results.back() = {static_cast<float>(answer.token % 16), answer.logprob};
  });
}

double distance_between(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  return std::sqrt(error / size);
}

}  // namespace

void check_against_reference(Device& device) {
  constexpr std::pair<const char*, void (*)(Operands&)> kTrials[] = {
      {"matrix products", try_products},
      {"experts", try_experts},
      {"attention", try_attention<128>},
      {"attention with wide heads", try_attention<256>},
      {"latent attention", try_latent_attention},
      {"Gated DeltaNet", try_gated_delta<false>},
      {"Kimi Delta Attention", try_gated_delta<true>},
      {"Mamba-2", try_mamba2},
      {"the short convolution", try_short_convolution},
      {"sampling", try_sampling}};
  const std::unique_ptr<Device> reference = make_reference_device();
  // Their matrices outlast the trials, since a device may remember them by address.
  std::deque<Operands> operands;
  for (const auto& [name, trial] : kTrials) {
    Operands& actual = operands.emplace_back(device);
    Operands& expected = operands.emplace_back(*reference);
    trial(actual);
    trial(expected);
    for (size_t step = 0; step < expected.results.size(); ++step) {
      const double error = distance_between(actual.results[step], expected.results[step]);
      if (!(error < kSelfCheckTolerance))
        throw Error("the {} fails its self-check of {}, by {:.0f}%", device.description(), name, 100 * error);
    }
  }
}

}  // namespace krait
