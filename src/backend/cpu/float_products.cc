#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

#include "backend/cpu/product_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/float_products.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/scaled_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

// A format says how a tile of up to kRows input rows is stored, and multiplies it by one Unit of a panel.
template <class T>
struct PlainFormat {
  static constexpr int kRows = kTileRows;
  static constexpr int kDepth = 16 / sizeof(T);  // of a unit
  static constexpr bool kPairs = hwy::IsSame<T, BF16Pair>();
  static constexpr int kGroupDepth = kPairs ? kGroupSize / 2 : kGroupSize;
  static constexpr int kUnitsPerGroup = kGroupDepth / kDepth;

  using Unit = T[kDepth][kPanelWidth];
  using InputGroup = float[kGroupDepth];

  static void store_group(const float* values, InputGroup& group) {
    auto* to = reinterpret_cast<hwy::If<kPairs, hwy::bfloat16_t, float>*>(group);
    for (int i = 0; i < kGroupSize; i += kLanes) store(load(values + i), to + i);
  }

  template <class Sums>
  static HWY_INLINE void add(const Unit& unit, int part, int column, const InputGroup* inputs, Sums& sums) {
    HWY_UNROLL(4)
    for (int k = 0; k < kDepth; ++k)
      add_outer_product(&inputs[0][part * kDepth + k], kGroupDepth, unit[k] + column, sums);
  }
};

// One of the `passes` that tiles of input rows make over the same panels.
template <class Format>
struct Pass {
  const typename Format::InputGroup* inputs;  // [groups][stride], which makes one stream
  int stride;
  const PanelLayout& layout;
  int index = 0;
  int passes = 1;
};

// out[i] = keep * out[i] + panels[i] * inputs. Two panels side by side are two streams from memory, which
// are read faster than one.
template <int kRows, int kPanels, class Format>
HWY_NOINLINE void multiply_tile(const std::byte* const* panels, const PanelSums* out,
                                const Pass<Format>& pass) {
  using Unit = Format::Unit;
  constexpr int kVectors = std::min(4, tile_vectors(kRows, 2 * Format::kRows));
  constexpr int kSweeps = kPanelVectors / kVectors;
  // A single sweep fetches a little ahead of itself. Several share out the next panel between them.
  const int sweeps = kSweeps * pass.passes;
  const size_t panel_bytes = pass.layout.panel_bytes;
  const size_t step = ceil_div(kCacheLine, sweeps);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    size_t ahead =
        sweeps == 1 ? kLookahead : panel_bytes + panel_bytes * (pass.index * kSweeps + sweep) / sweeps;
    const int column = sweep * kVectors * kLanes;
    Floats sums[kPanels][kRows][kVectors];
    HWY_UNROLL(2)
    for (int i = 0; i < kPanels; ++i) out[i].open(column, sums[i]);
    size_t at = 0;  // bytes into each panel
    const auto advance = [&](size_t bytes) KRAIT_INLINE_LAMBDA {
      if constexpr (kPanels == 1) {
        HWY_UNROLL(17)
        for (size_t line = 0; line < bytes / kCacheLine; ++line, ahead += step) prefetch(panels[0] + ahead);
      } else {
        HWY_UNROLL(17)
        for (size_t line = 0; line < bytes / kCacheLine; ++line, ahead += step) {
          hwy::Prefetch(panels[0] + ahead);
          hwy::Prefetch(panels[1] + ahead);
        }
      }
      return std::exchange(at, at + bytes);
    };
    // Only scaled formats have more than one span.
    const auto* inputs = pass.inputs;
    for (int left = pass.layout.groups; left > 0;) {
      const bool offsets = pass.layout.has_offsets();
      const size_t header = at;
      if constexpr (ScaledFormat<Format>) advance(sizeof(SpanHeader::factors));
      if (ScaledFormat<Format> && offsets) advance(sizeof(SpanHeader::offsets));
      for (const int end = ScaledFormat<Format> ? std::max(left - pass.layout.span_groups, 0) : 0; left > end;
           --left, inputs += pass.stride) {
        for (int part = 0; part < Format::kUnitsPerGroup; ++part) {
          const size_t place = advance(sizeof(Unit));
          HWY_UNROLL(2)
          for (int i = 0; i < kPanels; ++i) {
            const Unit& unit = *reinterpret_cast<const Unit*>(panels[i] + place);
            if constexpr (ScaledFormat<Format>) {
              Format::add(unit, reinterpret_cast<const SpanHeader*>(panels[i] + header), offsets, column,
                          inputs, sums[i]);
            } else {
              Format::add(unit, part, column, inputs, sums[i]);
            }
          }
        }
      }
    }
    HWY_UNROLL(2)
    for (int i = 0; i < kPanels; ++i) out[i].close(column, sums[i]);
  }
}

template <class Format>
struct FloatProduct {
  using InputGroup = Format::InputGroup;

  static void store_row(const float* values, int groups, std::byte* first, size_t stride) {
    for (int group = 0; group < groups; ++group)
      Format::store_group(values + group * kGroupSize,
                          *reinterpret_cast<InputGroup*>(first + group * stride));
  }

  static void multiply_row(const PanelLayout& layout, std::span<const std::byte* const> panels,
                           InputTile tile, float* sums) {
    const PanelSums out[] = {{sums, 0}, {sums + kPanelWidth, 0}};
    const Pass<Format> pass{reinterpret_cast<const InputGroup*>(tile.groups), tile.rows, layout};
    (panels.size() == 2 ? multiply_tile<1, 2, Format> : multiply_tile<1, 1, Format>)(panels.data(), out,
                                                                                     pass);
  }

  static void multiply_tiles(const PanelLayout& layout, const std::byte* panel,
                             std::span<const InputTile> tiles, float* sums) {
    PanelSums out{sums, kPanelWidth};
    for (int index = 0; const InputTile& tile : tiles) {
      const Pass<Format> pass{reinterpret_cast<const InputGroup*>(tile.groups), tile.rows, layout, index++,
                              static_cast<int>(tiles.size())};
      with_constant<Format::kRows>(
          tile.rows, [&]<int kRows>() KRAIT_INLINE_LAMBDA { multiply_tile<kRows, 1>(&panel, &out, pass); });
      out.data += tile.rows * kPanelWidth;
    }
  }

  static constexpr ProductKernel kKernel{Format::kRows, sizeof(InputGroup), store_row, multiply_row,
                                         multiply_tiles};
};

const ProductKernel* find_float_kernel(WeightFormat format) {
  switch (format) {
    case WeightFormat::kF32:
      return &FloatProduct<PlainFormat<float>>::kKernel;
    case WeightFormat::kF16:
      return &FloatProduct<PlainFormat<hwy::float16_t>>::kKernel;
    case WeightFormat::kBF16Dot:  // pack() leaves this format only where the instruction exists
#if HWY_NATIVE_DOT_BF16
      return &FloatProduct<PlainFormat<BF16Pair>>::kKernel;
#endif
    case WeightFormat::kBF16:
      return &FloatProduct<PlainFormat<hwy::bfloat16_t>>::kKernel;
    case WeightFormat::kScaledFP8:
      return &FloatProduct<FP8Format>::kKernel;
    case WeightFormat::kScaledInt4:
      return &FloatProduct<ScaledInt4Format>::kKernel;
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(find_float_kernel);
const ProductKernel* float_kernel(WeightFormat format) {
  return HWY_DYNAMIC_DISPATCH(find_float_kernel)(format);
}

}  // namespace krait::cpu
#endif
