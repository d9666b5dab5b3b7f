#include "ops/linear.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "ops/quantization.h"

namespace krait {
namespace {

size_t group_bytes(WeightFormat format) {
  constexpr size_t kScaleBytes = 2;
  switch (format) {
    case WeightFormat::kF32:
      return kGroupSize * 4;
    case WeightFormat::kInt8:
      return kGroupSize + kScaleBytes;
    case WeightFormat::kInt4:
    case WeightFormat::kInt4Refined:
      return kGroupSize / 2 + kScaleBytes;
    case WeightFormat::kScaledFP8:
      return kGroupSize;
    case WeightFormat::kScaledInt4:
    case WeightFormat::kScaledInt4Dot:
      return kGroupSize / 2;
    default:
      return kGroupSize * 2;
  }
}

// To nearest, with ties to even.
uint8_t nearest_e4m3(float value) {
  constexpr int kCutBits = 20;
  constexpr uint32_t kBiasDifference = (127 - 7) << 3;
  const float size = std::abs(value);
  if (std::isnan(size)) return 0x7F;
  const auto bits = std::bit_cast<uint32_t>(std::min(size, kLargestFP8));
  const uint32_t code =
      size < 0x1p-6F
          ? static_cast<uint32_t>(std::lrint(size * 0x1p9F))
          : ((bits + (1 << (kCutBits - 1)) - 1 + (bits >> kCutBits & 1)) >> kCutBits) - kBiasDifference;
  return static_cast<uint8_t>(code | (std::signbit(value) ? 0x80 : 0));
}

}  // namespace

size_t MatrixShape::packed_bytes() const {
  if (format == WeightFormat::kInt4Refined) return 2 * streamed_bytes();
  return streamed_bytes() + (scaling.reordered ? sizeof(int32_t) * inputs : 0);
}

size_t MatrixShape::streamed_bytes() const {
  const int groups = ceil_div(inputs, kGroupSize);
  size_t row_bytes = group_bytes(format) * groups;
  if (blocks != nullptr)
    row_bytes = blocks->coding.group_bytes() * groups +
                blocks->coding.span_scale_bytes() * ceil_div(groups, kSpanGroups);
  if (is_scaled(format)) row_bytes += scaling.scale_bytes() * ceil_div(inputs, scaling.span);
  return row_bytes * round_up(outputs, kPanelWidth) * (gated ? 2 : 1);
}

size_t code_bytes(WeightFormat format, int inputs) {
  return format == WeightFormat::kScaledFP8 ? inputs : sizeof(uint32_t) * ceil_div(inputs, 8);
}

LinearOp piece_of(const LinearOp& op, size_t index) {
  int first = 0;
  for (const Matrix& earlier : op.weights.pieces.first(index)) first += earlier.shape.outputs;
  LinearOp piece = op;
  piece.weights = op.weights.pieces[index];
  if (op.bias != nullptr) piece.bias += first;
  if (op.scales != nullptr) piece.scales += first;
  if (op.weights.shape.gated) {
    piece.gated_by_output = index > 0;
  } else {
    piece.output = op.output.columns(first, piece.weights.shape.outputs);
  }
  return piece;
}

MatrixShape fp8_by_rows(MatrixShape shape) {
  shape.format = WeightFormat::kScaledFP8;
  shape.scaling = {.span = round_up(shape.inputs, kGroupSize)};
  return shape;
}

void check_scaled_source(const RowSource& source, const MatrixShape& shape) {
  if (!source.scale && (shape.format != WeightFormat::kScaledFP8 || shape.scaling.span < shape.inputs))
    throw std::logic_error("plain numbers can take no scaled format but FP8 with a scale for each row");
}

RowSource as_codes(RowSource source, const MatrixShape& shape) {
  check_scaled_source(source, shape);
  if (source.scale) return source;
  const int rows = source.rows;
  const auto factors = std::make_shared<std::vector<float>>(rows);
  const auto read = [source = std::move(source), factors, inputs = static_cast<size_t>(shape.inputs)](
                        int first_row, std::span<std::byte> out) {
    std::vector<std::byte> raw(out.size() * size_of(source.type));
    source.read(first_row, raw);
    std::vector<float> weights(inputs);
    for (size_t row = 0; row < out.size() / inputs; ++row) {
      float largest = 0;
      for (size_t i = 0; i < inputs; ++i) {
        weights[i] = load_as_float(source.type, raw.data(), row * inputs + i);
        largest = std::max(largest, std::abs(weights[i]));
      }
      const float factor = (*factors)[first_row + row] = largest / kLargestFP8;
      for (size_t i = 0; i < inputs; ++i)
        out[row * inputs + i] = std::byte{nearest_e4m3(factor > 0 ? weights[i] / factor : weights[i])};
    }
  };
  return {.rows = rows, .read = read, .scale = [factors](int row, int /*code_index*/) {
            return Scale{(*factors)[row]};
          }};
}

RowSource dequantized(RowSource codes, WeightFormat format, int inputs) {
  const int rows = codes.rows;
  const auto read = [codes = std::move(codes), format, inputs](int first_row, std::span<std::byte> out) {
    const int count = static_cast<int>(out.size() / sizeof(float) / inputs);
    const size_t row_bytes = code_bytes(format, inputs);
    std::vector<uint8_t> bytes(count * row_bytes);
    codes.read(first_row, std::as_writable_bytes(std::span(bytes)));
    std::vector<float> weights(inputs);
    for (int row = 0; row < count; ++row) {
      const uint8_t* from = &bytes[row * row_bytes];
      Scale scale;
      for (int i = 0; i < inputs; ++i) {
        if (i % kGroupSize == 0) scale = codes.scale(first_row + row, i);
        const float code = format == WeightFormat::kScaledFP8
                               ? e4m3_to_float(from[i])
                               : static_cast<float>((from[i / 2] >> (i % 2 * 4) & 15) - 8);
        weights[codes.order.empty() ? i : codes.order[i]] = scale.factor * code + scale.offset;
      }
      std::memcpy(&out[sizeof(float) * row * inputs], weights.data(), sizeof(float) * inputs);
    }
  };
  return {.type = DType::kF32, .rows = rows, .read = read};
}

RowSource dequantized(RowSource blocks, const BlockType& type, int inputs) {
  const int rows = blocks.rows;
  const auto read = [blocks = std::move(blocks), &type, inputs](int first_row, std::span<std::byte> out) {
    std::vector<std::byte> stored(type.bytes_of(out.size() / sizeof(float)));
    blocks.read(first_row, stored);
    std::vector<float> weights(inputs);
    for (size_t first = 0; first < out.size() / sizeof(float); first += inputs) {
      dequantize_blocks(type, &stored[type.bytes_of(first)], weights);
      for (int i = 0; i < inputs; ++i)
        std::memcpy(&out[sizeof(float) * (first + (blocks.order.empty() ? i : blocks.order[i]))], &weights[i],
                    sizeof(float));
    }
  };
  return {.type = DType::kF32, .rows = rows, .read = read};
}

}  // namespace krait
