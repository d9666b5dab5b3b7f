#include <numeric>

#include "ops/device_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Blocks);

using Bytes = std::vector<std::byte>;

// Random bytes, drawn again until a block's weights are of an ordinary size. With `extreme`, most bytes are
// all zeros or all ones, so that whole groups have the least or the greatest code.
Bytes random_blocks(const BlockType& type, size_t weights, bool extreme, std::mt19937& random) {
  constexpr int kDistinctBlocks = 37;
  std::vector<Bytes> distinct;
  for (Values values(type.weights()); distinct.size() < kDistinctBlocks;) {
    Bytes block(type.bytes, std::byte(random() % 2 * 255));
    for (int i = 0; i < type.bytes; ++i) {
      if (!extreme || i < 4 || i >= type.bytes - 4) block[i] = std::byte(random());
    }
    dequantize_blocks(type, block.data(), values);
    if (std::ranges::all_of(values, [](float value) { return std::abs(value) < 30; }))
      distinct.push_back(block);
  }
  Bytes all;
  while (all.size() < type.bytes_of(weights)) all.append_range(distinct[random() % kDistinctBlocks]);
  return all;
}

Matrix pack_blocks(Device& device, const MatrixShape& shape, const Bytes& blocks,
                   std::span<const int32_t> order = {}) {
  const RowSource source{.rows = shape.rows(),
                         .read =
                             [&](int first, std::span<std::byte> out) {
                               std::memcpy(out.data(), &blocks[shape.blocks->bytes_of(first * shape.inputs)],
                                           out.size());
                             },
                         .order = order};
  return device.pack(shape, {&source, 1});
}

Values product(Device& device, const Matrix& weights, std::span<const float> inputs) {
  const int rows = static_cast<int>(inputs.size()) / weights.shape.inputs;
  const Rows output = make_rows(device, rows, weights.shape.outputs);
  device.linear(
      {.input = make_rows(device, rows, weights.shape.inputs, inputs), .weights = weights, .output = output});
  return values_of(device, output);
}

// The inputs are ones that int8 holds exactly, in any order, so only float32 rounds.
TEST_P(Blocks, MultiplyAsTheirWeightsDoWithAnyNumberOfRows) {
  constexpr int kRows = 39;
  for (const BlockType& type : kBlockTypes) {
    for (const bool extreme : {false, true}) {
      SCOPED_TRACE(std::string(type.name) + (extreme ? ", extreme" : ""));
      const int width = type.weights() == kGroupSize ? 11 * kGroupSize : 2 * kSpanWeights;
      const MatrixShape shape{37, width, false, WeightFormat::kBlocks, {.reordered = extreme}, &type};
      const Bytes blocks = random_blocks(type, shape.weight_count(), extreme, random_);
      std::vector<int32_t> order(extreme ? width : 0);
      std::iota(order.rbegin(), order.rend(), 0);
      Values inputs(kRows * width);
      for (size_t i = 0; i < inputs.size(); ++i) {
        const int code = extreme || i % kGroupSize == 5 ? 127 : static_cast<int>(random_() % 255) - 127;
        inputs[i] = std::ldexp(static_cast<float>(i / width % 2 == 0 ? code : -code),
                               static_cast<int>(i / kGroupSize % 3));
      }
      const Matrix weights = pack_blocks(*device_, shape, blocks, order);
      const Values all = product(*device_, weights, inputs);
      const auto first_inputs = [&](int rows) { return std::span(inputs).first(rows * width); };
      EXPECT_LT(relative_error(all, product(*reference_, pack_blocks(*reference_, shape, blocks, order),
                                            first_inputs(4))),
                1e-5);
      for (const int rows : {1, 2, 3, 5, 12})
        EXPECT_EQ(product(*device_, weights, first_inputs(rows)),
                  Values(all.begin(), all.begin() + rows * shape.outputs))
            << rows;
      const std::span last(inputs.end() - width, inputs.end());
      EXPECT_EQ(product(*device_, weights, last), Values(all.end() - shape.outputs, all.end()));
    }
  }
}

TEST_P(Blocks, AreLookedUpExactly) {
  const std::vector<TokenId> tokens = {40, 0, 31};
  const SequenceStep sequence{.token_count = 3};
  device_->begin_step({tokens, {&sequence, 1}});
  for (const BlockType& type : kBlockTypes) {
    const MatrixShape shape{41, kSpanWeights + type.weights(), false, WeightFormat::kBlocks, {}, &type};
    const Bytes blocks = random_blocks(type, shape.weight_count(), false, random_);
    const Rows output = make_rows(*device_, 3, shape.inputs);
    device_->embed(pack_blocks(*device_, shape, blocks), 1, output);
    Values expected(tokens.size() * shape.inputs);
    for (size_t i = 0; i < tokens.size(); ++i)
      dequantize_blocks(type, &blocks[type.bytes_of(tokens[i] * shape.inputs)],
                        std::span(expected).subspan(i * shape.inputs, shape.inputs));
    EXPECT_EQ(values_of(*device_, output), expected) << type.name;
  }
}

}  // namespace
}  // namespace krait
