#include <cmath>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_layout.h"

namespace krait::cpu {
namespace {

// Each moves one row's group of codes into a block, and says whether all are numbers.
bool store_codes(const uint8_t* codes, int row, FP8Codes& block) {
  uint8_t carries = 0;  // into the top bit, from a NaN's seven ones
  for (int i = 0; i < kGroupSize; ++i) carries |= (codes[i] & 0x7F) + 1;
  HWY_UNROLL(32)
  for (int i = 0; i < kGroupSize; ++i) block.codes[i][row] = codes[i];
  return carries < 0x80;
}

bool store_codes(const uint8_t* codes, int row, Int4Codes& block) {
  uint32_t words[kQuadsPerGroup / 2];
  std::memcpy(words, codes, sizeof words);
  for (uint32_t& word : words) {  // nibbles 0 1 2 3 4 5 6 7 become 0 4 1 5 2 6 3 7
    word = (word & 0xFF0000FF) | (word << 8 & 0x00FF0000) | (word >> 8 & 0x0000FF00);
    word = (word & 0xF00FF00F) | (word << 4 & 0x0F000F00) | (word >> 4 & 0x00F000F0);
  }
  for (int i = 0; i < kQuadsPerGroup / 2; ++i) std::memcpy(block.codes[i][row], &words[i], kQuad);
  return true;
}

// The panel holds zeros, which is what the rows past the last must be.
template <class Codes>
void pack_panel(const MatrixShape& shape, std::span<const RowSource> sources, int index, Workspace& workspace,
                std::byte* memory) {
  constexpr size_t kGroupBytes = sizeof(Codes) / kPanelWidth;
  const PanelLayout layout(shape);
  const size_t row_bytes = code_bytes(shape.format, shape.inputs);
  auto* codes = workspace.get<uint8_t>(kPanelWidth * row_bytes);
  const auto pack_run = [&](const RowSource& source, int from, int first_row, int rows) {
    source.read(from, std::as_writable_bytes(std::span(codes, rows * row_bytes)));
    for (int first = 0; first < layout.groups; first += layout.span_groups) {
      std::byte* span = memory + index * layout.panel_bytes + layout.header_at<Codes>(first);
      auto* header = reinterpret_cast<SpanHeader*>(span);
      for (int i = 0; i < rows; ++i) {
        const Scale scale = source.scale(from + i, first * kGroupSize);
        header->factors[first_row + i] = scale.factor;
        if (layout.has_offsets()) header->offsets[first_row + i] = scale.offset;
      }
      auto* block = reinterpret_cast<Codes*>(span + layout.header_bytes);
      for (int group = first; group < std::min(first + layout.span_groups, layout.groups); ++group, ++block) {
        const size_t present = std::min(kGroupBytes, row_bytes - group * kGroupBytes);
        for (int i = 0; i < rows; ++i) {
          const uint8_t* stored = codes + i * row_bytes + group * kGroupBytes;
          uint8_t padded[kGroupBytes] = {};
          if (present < kGroupBytes) stored = static_cast<uint8_t*>(std::memcpy(padded, stored, present));
          if (!store_codes(stored, first_row + i, *block)) header->factors[first_row + i] = NAN;
        }
      }
    }
  };
  const int first = index % layout.output_panels * kPanelWidth;
  for_row_runs(sources, index / layout.output_panels * shape.outputs + first,
               std::min(kPanelWidth, shape.outputs - first), pack_run);
}

}  // namespace

Matrix pack_scaled(Context& context, const MatrixShape& shape, std::span<const RowSource> sources,
                   std::byte* memory) {
  const auto pack = shape.format == WeightFormat::kScaledFP8 ? pack_panel<FP8Codes> : pack_panel<Int4Codes>;
  context.pool.run(PanelLayout(shape).panels,
                   [&](int index, int thread) { pack(shape, sources, index, context.own[thread], memory); });
  std::ranges::copy(std::as_bytes(sources[0].order), memory + shape.streamed_bytes());
  return {shape, memory};
}

}  // namespace krait::cpu
