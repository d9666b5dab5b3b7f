#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/pack.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

// One group of a panel's rows, [input][row].
using Tile = float[kGroupSize][kPanelWidth];

template <class T>
void transpose_row(const std::byte* raw, int inputs, int row, Tile* tiles) {
  const auto* values = reinterpret_cast<const T*>(raw);
  for_slices(inputs, [&](auto at) KRAIT_INLINE_LAMBDA {
    HWY_ALIGN_MAX float lanes[kLanes];
    store(load(values + at.index), lanes);  // `raw` has room for a whole vector more
    float* to = &tiles[at.index / kGroupSize][at.index % kGroupSize][row];
    HWY_UNROLL(16)
    for (int i = 0; i < at.count; ++i) to[i * kPanelWidth] = lanes[i];
  });
}

// Fills the first `count` rows of the tiles with the stacked sources' rows from `first` on.
void read_rows(std::span<const RowSource> sources, int first, int count, int inputs, std::byte* raw,
               Tile* tiles) {
  for_row_runs(sources, first, count, [&](const RowSource& source, int from, int row, int taken) HWY_ATTR {
    const size_t row_bytes = inputs * size_of(source.type);
    source.read(from, {raw, taken * row_bytes});
    for (int i = 0; i < taken; ++i, ++row) {
      const auto transpose = source.type == DType::kF32   ? transpose_row<float>
                             : source.type == DType::kF16 ? transpose_row<hwy::float16_t>
                                                          : transpose_row<hwy::bfloat16_t>;
      transpose(raw + i * row_bytes, inputs, row, tiles);
    }
  });
}

template <class T>
void store_plain(const Tile* tiles, int groups, std::byte* panel) {
  const auto* from = reinterpret_cast<const float*>(tiles);
  for (int i = 0; i < groups * kGroupSize * kPanelWidth; i += kLanes)
    store(load(from + i), reinterpret_cast<T*>(panel) + i);
}

// The tiles' values came from bfloat16, so their low halves are zero.
void store_pairs(const Tile* tiles, int groups, std::byte* panel) {
  const hn::RebindToUnsigned<FloatTag> bits;
  const auto* from = reinterpret_cast<const float*>(tiles);
  auto* to = reinterpret_cast<uint32_t*>(panel);
  for (int pair = 0; pair < groups * kGroupSize / 2; ++pair, from += 2 * kPanelWidth) {
    for (int row = 0; row < kPanelWidth; row += kLanes, to += kLanes) {
      const auto even = hn::ShiftRight<16>(hn::BitCast(bits, load(from + row)));
      hn::Store(hn::Or(even, hn::BitCast(bits, load(from + kPanelWidth + row))), bits, to);
    }
  }
}

HWY_INLINE Floats divide_or_zero(Floats a, Floats b) {
  return hn::IfThenZeroElse(hn::Eq(b, splat(0)), hn::Div(a, b));
}

template <class Block>
HWY_INLINE Floats nearest_code(Floats weight, Floats inverse_scale) {
  return hn::Clamp(hn::Round(hn::Mul(weight, inverse_scale)), splat(Block::kLeast), splat(Block::kMost));
}

// The scale of least squared error among several ways to round the group, for a vector of rows. Errors of
// large weights count for more: on real models, clipping those costs more than their share.
template <class Block>
Floats choose_scale(const Tile& tile, int row) {
  Floats extreme = splat(0);  // the weight of largest magnitude
  Floats mean_square = splat(0);
  for (const auto& weights : tile) {
    const Floats weight = load(weights + row);
    extreme = hn::IfThenElse(hn::Gt(hn::Abs(weight), hn::Abs(extreme)), weight, extreme);
    mean_square = hn::MulAdd(weight, hn::Mul(weight, splat(1.0F / kGroupSize)), mean_square);
  }
  Floats best = hn::Div(extreme, splat(Block::kLeast));
  if constexpr (hwy::IsSame<Block, Int4Block>()) {
    Floats best_gain = splat(0);
    for (const float extreme_code : kInt4ExtremeCodes) {
      const Floats inverse = divide_or_zero(splat(extreme_code), extreme);
      Floats overlap = splat(0);
      Floats energy = splat(0);
      for (const auto& weights : tile) {
        const Floats weight = load(weights + row);
        const Floats code = nearest_code<Block>(weight, inverse);
        const Floats stressed = hn::Mul(code, hn::MulAdd(weight, weight, mean_square));
        overlap = hn::MulAdd(stressed, weight, overlap);
        energy = hn::MulAdd(stressed, code, energy);
      }
      const Floats fitted = divide_or_zero(overlap, energy);
      const Floats gain = hn::Mul(fitted, overlap);
      best = hn::IfThenElse(hn::Gt(gain, best_gain), fitted, best);
      best_gain = hn::Max(gain, best_gain);
    }
  }
  return hn::MulAdd(mean_square, splat(0), best);  // NaN if a weight is not finite
}

// Leaves each weight's rounding error in the tiles.
template <class Block>
void store_quantized(Tile* tiles, int groups, std::byte* panel) {
  constexpr int kBits = hwy::IsSame<Block, Int4Block>() ? 4 : 8;
  constexpr int kInputsPerLane = 32 / kBits;
  for (int group = 0; group < groups; ++group) {
    Block& block = reinterpret_cast<Block*>(panel)[group];
    for (int row = 0; row < kPanelWidth; row += kLanes) {
      store(choose_scale<Block>(tiles[group], row), block.scales + row);
      const Floats scale = load(block.scales + row);
      const Floats inverse = divide_or_zero(splat(1), scale);
      for (int first = 0; first < kGroupSize; first += kInputsPerLane) {
        Ints lanes = hn::Zero(kInts);
        for (int i = 0; i < kInputsPerLane; ++i) {
          float* weights = tiles[group][first + i] + row;
          const Floats code = nearest_code<Block>(load(weights), inverse);
          store(hn::NegMulAdd(code, scale, load(weights)), weights);
          const Ints stored = hn::ConvertTo(kInts, hn::Add(code, splat(kBits == 4 ? -Block::kLeast : 0)));
          lanes = hn::Or(
              lanes, hn::ShiftLeftSame(hn::And(stored, hn::Set(kInts, 255)), i % kQuad * 8 + i / kQuad * 4));
        }
        hn::Store(lanes, kInts, reinterpret_cast<int32_t*>(block.codes[first / kInputsPerLane][row]));
      }
    }
  }
}

Matrix run_pack(Context& context, MatrixShape shape, std::span<const RowSource> sources, std::byte* memory) {
  if (shape.format == WeightFormat::kBF16Dot && !HWY_NATIVE_DOT_BF16) shape.format = WeightFormat::kBF16;
  const PanelLayout layout(shape);
  context.pool.run(layout.panels, [&](int index, int thread) HWY_ATTR {
    // The tiles, then as many again and one more for the rows as they are stored.
    auto* tiles = context.own[thread].get<Tile>(2 * layout.groups + 1);
    const int first = index % layout.output_panels * kPanelWidth;
    const int count = std::min(kPanelWidth, shape.outputs - first);
    if (count < kPanelWidth || shape.inputs % kGroupSize != 0)
      hwy::ZeroBytes(tiles, sizeof(Tile) * layout.groups);
    read_rows(sources, index / layout.output_panels * shape.outputs + first, count, shape.inputs,
              reinterpret_cast<std::byte*>(tiles + layout.groups), tiles);

    std::byte* panel = memory + index * layout.panel_bytes;
    switch (shape.format) {
      case WeightFormat::kF32:
        return store_plain<float>(tiles, layout.groups, panel);
      case WeightFormat::kF16:
        return store_plain<hwy::float16_t>(tiles, layout.groups, panel);
      case WeightFormat::kBF16:
        return store_plain<hwy::bfloat16_t>(tiles, layout.groups, panel);
      case WeightFormat::kBF16Dot:
        return store_pairs(tiles, layout.groups, panel);
      case WeightFormat::kInt8:
        return store_quantized<Int8Block>(tiles, layout.groups, panel);
      case WeightFormat::kInt4:
        return store_quantized<Int4Block>(tiles, layout.groups, panel);
      case WeightFormat::kInt4Refined:
        store_quantized<Int4Block>(tiles, layout.groups, panel);
        return store_quantized<Int4Block>(tiles, layout.groups, panel + layout.panels * layout.panel_bytes);
      default:  // pack() sends the rest elsewhere
        return;
    }
  });
  return {shape, memory};
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_pack);
Matrix pack(Context& context, const MatrixShape& shape, std::span<const RowSource> sources,
            std::byte* memory) {
  if (shape.format == WeightFormat::kBlocks) return pack_blocks(context, shape, sources, memory);
  if (!is_scaled(shape.format)) return HWY_DYNAMIC_DISPATCH(run_pack)(context, shape, sources, memory);
  std::vector<RowSource> codes;
  for (const RowSource& source : sources) codes.push_back(as_codes(source, shape));
  return pack_scaled(context, shape, codes, memory);
}

}  // namespace krait::cpu
#endif
