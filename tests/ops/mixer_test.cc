#include <functional>
#include <optional>

#include "ops/device_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Mixer);

constexpr int kSlots = 2;
constexpr int kPagesPerSlot = 10;
constexpr int kLengths[] = {300, 41, 1, 70};  // past one softmax segment; the last two reuse a slot

// A mixer bound to a device and its memory: maps one step's input rows to its output rows.
using Apply = std::function<Rows(Rows input)>;
using Bind = std::function<Apply(Device&)>;

// Feeds the sequences through two slots, `chunk()` tokens of each at a time. Returns all outputs, in order
// of sequence and position. With a `rollback`, each run has drafts too: some right, and the rest large
// garbage.
Values run_sequences(Device& device, const Bind& bind, const std::vector<Values>& inputs, int width,
                     const std::function<int()>& chunk, int rollback = 0) {
  std::mt19937 random(3);
  const Apply apply = bind(device);
  std::vector<int32_t> pages[kSlots];
  for (int page = kSlots * kPagesPerSlot - 1; page >= 0; --page) pages[page % kSlots].push_back(page);
  std::vector<Values> outputs(inputs.size());
  std::vector<int> positions(inputs.size());
  std::vector<size_t> queues[kSlots] = {{0}, {3, 2, 1}};
  while (!queues[0].empty() || !queues[1].empty()) {
    std::vector<SequenceStep> sequences;
    std::vector<int> kept;  // rows of each run
    Values input;
    for (int slot = 0; slot < kSlots; ++slot) {
      if (queues[slot].empty()) continue;
      const size_t index = queues[slot].back();
      const int position = positions[index];
      const int count = std::min(chunk(), kLengths[index] - position);
      const int right = std::min<int>(count - 1, random() % (rollback + 1));
      const int wrong = static_cast<int>(random() % (rollback - right + 1));
      sequences.push_back({position, count + wrong, slot, position == 0, pages[slot], right + wrong});
      kept.push_back(count);
      input.insert(input.end(), &inputs[index][position * width],
                   &inputs[index][position * width] + count * width);
      input.resize(input.size() + wrong * width, 30);
    }
    const std::vector<TokenId> tokens(input.size() / width);
    device.begin_step({tokens, sequences});
    Rows output = apply(make_rows(device, static_cast<int>(tokens.size()), width, input));
    for (size_t i = 0; const SequenceStep& sequence : sequences) {
      std::vector<size_t>& queue = queues[sequence.state_slot];
      output.count = kept[i++];
      std::ranges::copy(values_of(output), std::back_inserter(outputs[queue.back()]));
      output.data = output.row(sequence.token_count);
      positions[queue.back()] += output.count;
      if (positions[queue.back()] == kLengths[queue.back()]) queue.pop_back();
    }
  }
  Values all;
  for (const Values& output : outputs) all.insert(all.end(), output.begin(), output.end());
  return all;
}

// Close to the reference, and the same bits however the sequences are cut, whatever the threads, and
// whatever was taken back.
void expect_agreement(Device& device, Device& reference, const Bind& bind, int width, double tolerance,
                      StateFormat format = {.rollback = 7}) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  std::vector<Values> inputs;
  for (const int length : kLengths)
    std::ranges::generate(inputs.emplace_back(length * width), [&] { return normal(random); });
  const auto whole = [] { return 1000; };
  const Values actual = run_sequences(device, bind, inputs, width, whole);
  EXPECT_LT(relative_error(actual, run_sequences(reference, bind, inputs, width, whole),
                           /*worst=*/format.type == DType::kF32),
            tolerance);
  EXPECT_TRUE(run_sequences(device, bind, inputs, width, [] { return 1; }) == actual);
  EXPECT_TRUE(run_sequences(*make_cpu_device(1), bind, inputs, width,
                            [&] { return static_cast<int>(1 + random() % 45); }) == actual);
  EXPECT_TRUE(run_sequences(
                  device, bind, inputs, width, [&] { return static_cast<int>(1 + random() % 9); },
                  format.rollback) == actual);
}

Strided allocate_each(Device& device, size_t bytes, int count) {
  return {allocate_poisoned(device, sizeof(float) + bytes * count), bytes};
}

// With room for the reference's float32 pages. The keys' scale is one that only some tokens fit.
KvCache make_cache(Device& device, KvShape shape) {
  shape.type = KvType::kF32;
  return {allocate_each(device, shape.page_bytes(), kSlots * kPagesPerSlot), {.key = 0.006F}};
}

TEST_P(Mixer, AttentionMatchesTheReference) {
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

TEST_P(Mixer, LatentAttentionMatchesTheReferenceOnBothPaths) {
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

TEST_P(Mixer, LatentAttentionExpandsOnlyWhereThatIsCheaper) {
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

// From hardly any decay to all of it in one token.
Values decay_logs(int heads) {
  constexpr float kLogs[] = {-6, 5, -2, 0, -4, 1};
  Values logs;
  for (int head = 0; head < heads; ++head) logs.push_back(kLogs[head % std::size(kLogs)]);
  return logs;
}

// With room for the reference's float32 states.
Strided make_slots(Device& device, RecurrenceShape shape) {
  shape.format.type = DType::kF32;
  return allocate_each(device, shape.slot_bytes(), kSlots);
}

// A 16-bit state is judged by the root mean square, against one step of its type.
double tolerance_of(const RecurrenceShape& shape) {
  if (shape.format.type == DType::kF32) return 5e-5;
  return shape.format.type == DType::kF16 ? 0x1p-10 : 0x1p-7;
}

TEST_P(Mixer, GatedDeltaMatchesTheReference) {
  for (const RecurrenceShape& shape :
       {RecurrenceShape{2, 6, 20, 44, 4, false, {.rollback = 7}},
        {1, 1, 64, 32, 1},
        {2, 2, 32, 8, 7, false, {.ring_length = 1, .rollback = 3}},
        {3, 3, 37, 37, 4, true, {.ring_length = 3, .rollback = 9}},
        {2, 4, 32, 64, 2, true, {.ring_length = kMaxRingLength, .rollback = 1}},
        {1, 2, 21, 40, 4, false, {.type = DType::kF16, .rollback = 4}},
        {2, 2, 32, 32, 4, true, {.type = DType::kBF16, .rollback = 12}}}) {
    const int channels = shape.convolution().channels;
    const Values taps = normal(shape.taps * channels, 0.5F);
    const Values dt_bias = normal(shape.decays_width());
    const Values norm = normal(shape.value_dim);
    const Bind bind = [&](Device& device) -> Apply {
      GatedDeltaOp op{.shape = shape,
                      .convolution = {device.upload(taps)},
                      .a_log = device.upload(decay_logs(shape.value_heads)),
                      .dt_bias = device.upload(dt_bias),
                      .output_norm = {device.upload(norm), 1e-3F},
                      .sigmoid_gate = shape.vector_decay,
                      .slots = make_slots(device, shape)};
      return [&, op](Rows input) mutable {
        op.input = input.columns(0, channels);
        op.a = input.columns(1, shape.decays_width());
        op.b = input.columns(0, shape.value_heads);
        op.z = input.columns(channels, shape.values_width());
        op.output = make_rows(device, input.count, shape.values_width());
        device.gated_delta(op);
        return op.output;
      };
    };
    expect_agreement(*device_, *reference_, bind, channels + shape.values_width(), tolerance_of(shape),
                     shape.format);
  }
}

TEST_P(Mixer, Mamba2MatchesTheReference) {
  struct Case {
    RecurrenceShape shape;
    StepLimits limits;
    std::optional<GatedNormStyle> norm;
  };
  for (const Case& test :
       {Case{{1, 19, 32, 32, 4, false, {.rollback = 7}}, {}, GatedNormStyle{}},
        {{3, 6, 21, 37, 13, false, {.ring_length = 2, .rollback = 9}}, {0.3F, 1.1F}, GatedNormStyle{3, true}},
        {{2, 4, 40, 5, 2, false, {.type = DType::kBF16, .ring_length = 16, .rollback = 3}},
         {},
         GatedNormStyle{2, false}},
        {{2, 2, 8, 64, 1, false, {.type = DType::kF16}}, {}, std::nullopt}}) {
    const RecurrenceShape& shape = test.shape;
    const int channels = shape.convolution().channels;
    const Values taps = normal(shape.taps * channels, 0.5F);
    const Values bias = normal(channels, 0.5F);
    const Values dt_bias = normal(shape.value_heads);
    const Values skip = normal(shape.value_heads);
    const Values norm = normal(shape.values_width());
    const Bind bind = [&](Device& device) -> Apply {
      Mamba2Op op{.shape = shape,
                  .convolution = {device.upload(taps), shape.taps > 2 ? device.upload(bias) : nullptr},
                  .a_log = device.upload(decay_logs(shape.value_heads)),
                  .dt_bias = device.upload(dt_bias),
                  .skip = device.upload(skip),
                  .step_limits = test.limits,
                  .output_norm = {test.norm ? device.upload(norm) : nullptr, 1e-3F},
                  .norm_style = test.norm.value_or(GatedNormStyle{}),
                  .slots = make_slots(device, shape)};
      return [&, op](Rows input) mutable {
        op.input = input.columns(0, channels);
        op.dt = input.columns(1, shape.value_heads);
        op.z = input.columns(channels, shape.values_width());
        op.output = make_rows(device, input.count, shape.values_width());
        device.mamba2(op);
        return op.output;
      };
    };
    expect_agreement(*device_, *reference_, bind, channels + shape.values_width(), tolerance_of(shape),
                     shape.format);
  }
}

TEST_P(Mixer, ShortConvolutionMatchesTheReference) {
  for (const ConvolutionShape shape : {ConvolutionShape{301, 3, 7}, {32, 1, 2}, {5, kMaxConvolutionTaps}}) {
    const Values taps = normal(shape.taps * shape.channels);
    const Values bias = normal(shape.channels);
    const Bind bind = [&](Device& device) -> Apply {
      ShortConvolutionOp op{.shape = shape,
                            .convolution = {device.upload(taps), device.upload(bias)},
                            .slots = allocate_each(device, shape.window_bytes(), kSlots)};
      return [&, op](Rows input) mutable {
        op.input = input;
        op.output = make_rows(device, input.count, shape.channels);
        device.short_convolution(op);
        return op.output;
      };
    };
    expect_agreement(*device_, *reference_, bind, 3 * shape.channels, 1e-5, {.rollback = shape.rollback});
  }
}

}  // namespace
}  // namespace krait
