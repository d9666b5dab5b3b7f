#include <array>
#include <cstring>
#include <utility>

#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_layout.h"

namespace krait::cpu {
namespace {

constexpr uint32_t kEveryByte = 0x01010101;

// Calls move(scale, packed) for each scale of one row's span, with its place in the panel.
template <class Byte, class Move>
void for_scales(const BlockCoding& coding, int first_group, int groups, Byte* panel, int row,
                DecodedSpan& span, const Move& move) {
  const auto both = [&](size_t at, auto* factors, auto* offsets, int count) {
    for (int i = 0; i < count; ++i) move(factors[i], panel + at + (i * kPanelWidth + row) * sizeof *factors);
    for (int i = 0; coding.offsets && i < count; ++i)
      move(offsets[i], panel + at + ((count + i) * kPanelWidth + row) * sizeof *offsets);
  };
  const bool nested = coding.scales == ScaleType::kNested;
  if (nested) both(GroupPlace(coding, first_group).span, span.factors, span.offsets, 1);
  size_t at = GroupPlace(coding, first_group).scales;
  for (int group = 0; group < groups; ++group, at += coding.group_bytes() * kPanelWidth) {
    if (nested) {
      both(at, span.part_factors + group * coding.parts, span.part_offsets + group * coding.parts,
           coding.parts);
    } else {
      both(at, span.factors + group, span.offsets + group, 1);
    }
  }
}

template <int kBits>
void store_group(const uint8_t* codes, std::byte* row_words) {
  uint32_t quads[kQuadsPerGroup];
  std::memcpy(quads, codes, sizeof quads);
  uint32_t words[kBits] = {};
  HWY_UNROLL(8)
  for (int quad = 0; quad < kQuadsPerGroup; ++quad) {
    const auto add = [&](CodeField field) {
      words[field.word(quad)] |= (quads[quad] >> field.place & ((1 << field.width) - 1) * kEveryByte)
                                 << field.shift(quad);
    };
    add(low_field(kBits));
    if constexpr (high_field(kBits).width > 0) add(high_field(kBits));
  }
  HWY_UNROLL(8)
  for (int i = 0; i < kBits; ++i) {
    if constexpr (kBits == 8) words[i] ^= 0x80 * kEveryByte;
    std::memcpy(row_words + i * kWordBytes, &words[i], kQuad);
  }
}

// The panel holds zeros, which leave the rows past the last with factors of zero.
template <int kBits>
void pack_panel(const MatrixShape& shape, std::span<const RowSource> sources, int index, Workspace& workspace,
                std::byte* memory) {
  const BlockType& type = *shape.blocks;
  const BlockCoding coding = type.coding;
  const PanelLayout layout(shape);
  const size_t row_bytes = type.bytes_of(shape.inputs);
  auto* stored = workspace.get<std::byte>(kPanelWidth * row_bytes);
  const int first = index % layout.output_panels * kPanelWidth;
  const int rows = std::min(kPanelWidth, shape.outputs - first);
  for_row_runs(sources, index / layout.output_panels * shape.outputs + first, rows,
               [&](const RowSource& source, int from, int row, int taken) {
                 source.read(from, {stored + row * row_bytes, taken * row_bytes});
               });
  std::byte* panel = memory + index * layout.panel_bytes;
  for (int first_group = 0; first_group < layout.groups; first_group += kSpanGroups) {
    const int groups = std::min(kSpanGroups, layout.groups - first_group);
    const std::byte* blocks = stored + type.bytes_of(first_group * kGroupSize);
    std::byte* codes = panel + GroupPlace(coding, first_group).codes;
    for (int row = 0; row < rows; ++row) {
      DecodedSpan span;
      decode_span(type, blocks + row * row_bytes, groups, span);
      for (int group = 0; group < groups; ++group)
        store_group<kBits>(span.codes[group],
                           codes + group * coding.group_bytes() * kPanelWidth + row * kQuad);
      for_scales(coding, first_group, groups, panel, row, span,
                 [](auto scale, std::byte* to) { std::memcpy(to, &scale, sizeof scale); });
    }
  }
}

uint8_t load_code(int bits, const std::byte* row_words, int input) {
  const int quad = input / kQuad;
  int code = bits == 8 ? 0x80 : 0;
  for (const CodeField field : {low_field(bits), high_field(bits)}) {
    if (field.width == 0) break;
    const int byte = std::to_integer<int>(row_words[field.word(quad) * kWordBytes + input % kQuad]);
    code ^= (byte >> field.shift(quad) & ((1 << field.width) - 1)) << field.place;
  }
  return code;
}

}  // namespace

Matrix pack_blocks(Context& context, const MatrixShape& shape, std::span<const RowSource> sources,
                   std::byte* memory) {
  constexpr std::array kPackers = {pack_panel<2>, pack_panel<3>, pack_panel<4>,
                                   pack_panel<5>, pack_panel<6>, pack_panel<8>};
  const auto pack = kPackers[std::min(shape.blocks->coding.bits, 7) - 2];
  context.pool.run(PanelLayout(shape).panels,
                   [&](int index, int thread) { pack(shape, sources, index, context.own[thread], memory); });
  std::ranges::copy(std::as_bytes(sources[0].order), memory + shape.streamed_bytes());
  return {shape, memory};
}

void add_packed_row(const BlockType& type, const std::byte* panel, int row, std::span<float> out) {
  for (size_t first = 0; first < out.size(); first += kSpanWeights) {
    const auto first_group = static_cast<int>(first / kGroupSize);
    const int groups = std::min(kSpanGroups, static_cast<int>(out.size() / kGroupSize) - first_group);
    DecodedSpan span;
    for (int group = 0; group < groups; ++group) {
      const std::byte* words = panel + GroupPlace(type.coding, first_group + group).codes + row * kQuad;
      for (int i = 0; i < kGroupSize; ++i) span.codes[group][i] = load_code(type.coding.bits, words, i);
    }
    for_scales(type.coding, first_group, groups, panel, row, span,
               [](auto& scale, const std::byte* from) { std::memcpy(&scale, from, sizeof scale); });
    std::array<float, kSpanWeights> weights;
    dequantize_span(type, span, std::span(weights).first(groups * kGroupSize));
    for (int i = 0; i < groups * kGroupSize; ++i) out[first + i] += weights[i];
  }
}

}  // namespace krait::cpu
