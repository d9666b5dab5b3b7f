#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_layout.h"

namespace krait::cpu {
namespace {

template <class T>
void read_plain(const std::byte* panel, int row, std::span<float> out) {
  const auto* weights = reinterpret_cast<const T*>(panel);
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = hwy::ConvertScalarTo<float>(weights[i * kPanelWidth + row]);
}

void read_pairs(const std::byte* panel, int row, std::span<float> out) {
  const auto* pairs = reinterpret_cast<const BF16Pair*>(panel);
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = hwy::F32FromBF16(pairs[i / 2 * kPanelWidth + row].values[i % 2]);
}

template <class Codes>
void read_scaled(const Matrix& table, const std::byte* panel, int row, std::span<float> out) {
  const PanelLayout layout(table.shape);
  const int32_t* order = input_order(table);
  for (int i = 0; i < table.shape.inputs; ++i) {
    const int group = i / kGroupSize;
    const auto* header = reinterpret_cast<const SpanHeader*>(panel + layout.header_at<Codes>(group));
    const auto* codes = reinterpret_cast<const Codes*>(panel + layout.codes_at<Codes>(group));
    out[order != nullptr ? order[i] : i] =
        header->factors[row] * static_cast<float>(codes->code(row, i % kGroupSize)) +
        (layout.has_offsets() ? header->offsets[row] : 0);
  }
}

void read_row(const Matrix& table, const PanelLayout& layout, const std::byte* panel, int row,
              std::span<float> out) {
  std::ranges::fill(out, 0.0F);
  switch (table.shape.format) {
    case WeightFormat::kF32:
      return read_plain<float>(panel, row, out);
    case WeightFormat::kF16:
      return read_plain<hwy::float16_t>(panel, row, out);
    case WeightFormat::kBF16:
      return read_plain<hwy::bfloat16_t>(panel, row, out);
    case WeightFormat::kBF16Dot:
      return read_pairs(panel, row, out);
    case WeightFormat::kInt8:
    case WeightFormat::kInt4:
    case WeightFormat::kBlocks:
      return add_packed_row(*layout.blocks, panel, row, out);
    case WeightFormat::kInt4Refined:
      add_packed_row(*layout.blocks, panel + layout.panels * layout.panel_bytes, row, out);
      return add_packed_row(*layout.blocks, panel, row, out);
    case WeightFormat::kScaledFP8:
      return read_scaled<FP8Codes>(table, panel, row, out);
    case WeightFormat::kScaledInt4:
    case WeightFormat::kScaledInt4Dot:
      return read_scaled<Int4Codes>(table, panel, row, out);
  }
}

}  // namespace

void embed(Context& context, const Matrix& table, float scale, Rows output) {
  const PanelLayout layout(table.shape);
  context.pool.run(output.count, [&](int task, int /*thread*/) {
    const TokenId token = context.step.tokens[task];
    const std::byte* panel = table.data + token / kPanelWidth * layout.panel_bytes;
    const int row = token % kPanelWidth;
    const std::span out(output.row(task), layout.groups * kGroupSize);
    read_row(table, layout, panel, row, out);
    for (float& value : out) value *= scale;
  });
}

}  // namespace krait::cpu
