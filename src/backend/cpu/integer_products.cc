#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/product_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/integer_products.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/packed_group-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

// SSE2 emulates these instructions, so more sizes of tile would only take long to compile.
constexpr bool kIsEmulated = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2;
// On Zen 3, one row's bytes are fastest read in order with no hints, and other codes with non-temporal ones.
constexpr bool kIsAvx2 = HWY_TARGET == HWY_AVX2;
constexpr int kChunkGroups = kSpanGroups;  // of a panel, which stay in L1 while a block of rows passes

constexpr int most_rows(bool wide) { return kIsEmulated ? 1 : (wide && !kHas32Registers ? 4 : 6); }
constexpr int vectors_for(int rows) {
  return kIsEmulated ? 1 : std::min(kPanelVectors, rows <= (kHas32Registers ? 4 : 2) ? 4 : 2);
}

// What the tiles that pass over one chunk fetch between them, a few lines with each group.
struct Fetch {
  const std::byte* next;
  int lines;
};

// `chunk(i)` is the weights of group i.
template <bool kWide, int kRows, int kParts, class Chunk>
HWY_NOINLINE void multiply_chunk(Chunk chunk, int groups, const QuantizedGroup<kParts>* inputs, Fetch fetch,
                                 float* sums) {
  for (int group = 0; group < groups; ++group, inputs += kRows) {
    for (int line = 0; line < fetch.lines; ++line, fetch.next += kCacheLine) prefetch(fetch.next);
    constexpr int kVectors = vectors_for(kRows);
    const auto& weights = chunk(group);
    HWY_UNROLL(1)
    for (int column = 0; column < kPanelWidth; column += kVectors * kLanes)
      add_group<kWide, kRows, kVectors>(weights, column, inputs, sums);
  }
}

template <BlockCoding kCoding>
struct PackedChunk {
  const PanelLayout& layout;
  const std::byte* panel;
  int first;

  HWY_INLINE PackedGroup<kCoding> operator()(int group) const { return {layout, panel, first + group}; }
};

template <class Group>
struct UnpackedChunk {
  const Group* groups;

  HWY_INLINE const Group& operator()(int group) const { return groups[group]; }
};

template <bool kWide, int kParts, class Chunk>
HWY_NOINLINE void pass_tiles(Chunk chunk, int first, int groups, std::span<const InputTile> tiles,
                             Fetch fetch, float* sums) {
  for (const InputTile& tile : tiles) {
    const auto* inputs = reinterpret_cast<const QuantizedGroup<kParts>*>(tile.groups) + first * tile.rows;
    with_constant<most_rows(kWide)>(tile.rows, [&]<int kRows>() KRAIT_INLINE_LAMBDA {
      multiply_chunk<kWide, kRows>(chunk, groups, inputs, fetch, sums);
    });
    fetch.next += fetch.lines * groups * kCacheLine;
    sums += tile.rows * kPanelWidth;
  }
}

template <BlockCoding kCoding>
struct IntegerProduct {
  using Packed = PackedGroup<kCoding>;
  using Unpacked = UnpackedGroup<kCoding.parts, kCoding.offsets>;

  static constexpr bool kWide = Packed::kWide;
  static constexpr int kGroupLines = ceil_div(kCoding.group_bytes() * kPanelWidth, kCacheLine);
  // Plain nibbles and bytes cost so little to read that unpacking them first gains nothing.
  static constexpr bool kIsSimple = (kCoding.bits == 4 || kCoding.bits == 8) &&
                                    kCoding.scales == ScaleType::kF16 && !kCoding.tabled && !kCoding.offsets;

  static void multiply_row(const PanelLayout& layout, std::span<const std::byte* const> panels,
                           InputTile tile, float* sums) {
    for (size_t i = 0; i < panels.size(); ++i)
      hwy::ZeroBytes<sizeof(float) * kPanelWidth>(sums + i * kPanelWidth);
    const auto* inputs = reinterpret_cast<const QuantizedGroup<kCoding.parts>*>(tile.groups);
    const PanelLayout own = layout;  // which the stores cannot change
    for (int group = 0; group < own.groups; ++group, inputs += tile.rows) {
      for (size_t i = 0; i < panels.size(); ++i) {
        const Packed weights(own, panels[i], group);
        if constexpr (kCoding.bits == 8 && kIsAvx2) {
          add_group<kWide, 1, kPanelVectors>(weights, 0, inputs, sums + i * kPanelWidth);
          continue;
        }
        // A vector at a time, since the inputs take half of AVX2's registers.
        HWY_UNROLL(4)
        for (int v = 0; v < kPanelVectors; ++v) {
          HWY_UNROLL(9)
          for (int line = kGroupLines * v / kPanelVectors; line < kGroupLines * (v + 1) / kPanelVectors;
               ++line)
            __builtin_prefetch(weights.codes() + kLookahead + line * kCacheLine, 0, kIsAvx2 ? 0 : 3);
          add_group<kWide, 1, 1>(weights, v * kLanes, inputs, sums + i * kPanelWidth);
        }
      }
    }
  }

  static void multiply_tiles(const PanelLayout& layout, const std::byte* panel,
                             std::span<const InputTile> tiles, float* sums) {
    int rows = 0;
    for (const InputTile& tile : tiles) rows += tile.rows;
    std::fill_n(sums, rows * kPanelWidth, 0.0F);
    const int lines =
        ceil_div(kGroupLines + (kCoding.span_scale_bytes() > 0 ? 1 : 0), static_cast<int>(tiles.size()));
    for (int first = 0; first < layout.groups; first += kChunkGroups) {
      const int groups = std::min(kChunkGroups, layout.groups - first);
      const PackedChunk<kCoding> packed{layout, panel, first};
      const Fetch fetch{packed(groups).codes() - kCoding.span_scale_bytes() * kPanelWidth, lines};
      if constexpr (kIsSimple) {
        pass_tiles<kWide, kCoding.parts>(packed, first, groups, tiles, fetch, sums);
      } else {
        Unpacked unpacked[kChunkGroups];
        for (int group = 0; group < groups; ++group) unpacked[group].unpack(packed(group));
        pass_tiles<kWide, kCoding.parts>(UnpackedChunk{unpacked}, first, groups, tiles, fetch, sums);
      }
    }
  }

  static constexpr ProductKernel kKernel{most_rows(kWide), sizeof(QuantizedGroup<kCoding.parts>),
                                         quantize_row<kWide, kCoding.parts, Packed::kBias>, multiply_row,
                                         multiply_tiles};
};

template <size_t... kIndex>
const ProductKernel* kernel_of_type(const BlockType& type, std::index_sequence<kIndex...> /*indices*/) {
  static constexpr std::array kKernels = {&IntegerProduct<kBlockTypes[kIndex].coding>::kKernel...};
  return kKernels[&type - kBlockTypes.data()];
}

const ProductKernel* find_integer_kernel(const MatrixShape& shape) {
  if (shape.format == WeightFormat::kScaledInt4Dot) {
    return shape.scaling.offsets
               ? &IntegerProduct<BlockCoding{.scales = ScaleType::kF32, .offsets = true}>::kKernel
               : &IntegerProduct<BlockCoding{.scales = ScaleType::kF32}>::kKernel;
  }
  const BlockType* type = block_type_of(shape);
  return type != nullptr ? kernel_of_type(*type, std::make_index_sequence<kBlockTypes.size()>()) : nullptr;
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(find_integer_kernel);
const ProductKernel* integer_kernel(const MatrixShape& shape) {
  return HWY_DYNAMIC_DISPATCH(find_integer_kernel)(shape);
}

}  // namespace krait::cpu
#endif
