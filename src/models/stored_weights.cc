#include "models/stored_weights.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"

namespace krait {
namespace {

// What is computed again, and what quantizes activations.
constexpr std::string_view kNotWeights[] = {".inv_freq",         ".weight_shape",    ".input_scale",
                                            ".input_zero_point", "activation_scale", ".output_scale"};

// AutoGPTQ gave every module a bias, and compressed-tensors gave FP8 weights a zero point.
bool is_filler(const StoredTensor& tensor) {
  if (!tensor.name.ends_with(".bias") && !tensor.name.ends_with(".weight_zero_point")) return false;
  return std::ranges::all_of(tensor.to_words(), [](uint32_t word) { return word == 0; });
}

RowSource codes_of(const std::shared_ptr<const QuantizedReader>& reader, const TensorPart& part) {
  const int first = part.first_row;
  return {.rows = static_cast<int>(part.rows()),
          .read = [=](int row, std::span<std::byte> out) { reader->read(first + row, out); },
          .scale =
              [=](int row, int code_index) {
                const float factor = reader->scale(first + row, code_index);
                return Scale{factor, factor * static_cast<float>(QuantizedReader::kMiddle -
                                                                 reader->zero(first + row, code_index))};
              },
          .order = reader->order()};
}

RowSource in_input_order(const RowSource& source) {
  return {source.type, source.rows, [source](int first_row, std::span<std::byte> out) {
            const size_t size = size_of(source.type);
            std::vector<std::byte> stored(out.size());
            source.read(first_row, stored);
            for (size_t first = 0; first < out.size(); first += source.order.size() * size) {
              for (size_t i = 0; i < source.order.size(); ++i)
                std::copy_n(&stored[first + i * size], size, &out[first + source.order[i] * size]);
            }
          }};
}

RowSource transposed(const RowSource& source, size_t columns) {
  const size_t rows = source.rows;
  const size_t size = size_of(source.type);
  std::vector<std::byte> stored(rows * columns * size);
  source.read(0, stored);
  return {source.type, static_cast<int>(columns),
          [=, stored = std::move(stored)](int first_row, std::span<std::byte> out) {
            for (size_t i = 0; i < out.size() / size; ++i) {
              std::copy_n(&stored[(i % rows * columns + first_row + i / rows) * size], size, &out[i * size]);
            }
          }};
}

}  // namespace

StoredWeights::StoredWeights(std::filesystem::path checkpoint, TensorIndex tensors,
                             QuantizationConfig quantization, DType declared)
    : checkpoint_(std::move(checkpoint)),
      tensors_(std::move(tensors)),
      quantization_(std::move(quantization)),
      declared_(declared) {}

bool StoredWeights::has(std::string_view name) const {
  return tensors_.contains(name) || QuantizedTensor::find_packed(tensors_, name) != nullptr;
}

const StoredTensor& StoredWeights::find_single(const TensorPart& part) const {
  const auto entry = tensors_.find(part.name);
  if (entry == tensors_.end()) {
    throw Error("{} lacks the tensor {}, which its config calls for", checkpoint_.string(), part.name);
  }
  const StoredTensor& tensor = entry->second;
  tensor.blocks != nullptr ? tensor.check_shape(part.shape)
                           : tensor.check(part.shape, size_of(tensor.type()));
  return tensor;
}

void StoredWeights::check(const Inventory& inventory) {
  for (const WeightMatrix& matrix : inventory.matrices) {
    for (const TensorPart& part : matrix.parts) {
      if (const auto known = quantized_.find(part.name); known != quantized_.end()) {
        ++known->second.parts_left;
      } else if (const auto tensor = QuantizedTensor::find(tensors_, quantization_, part.name, part.shape)) {
        quantized_.emplace(part.name, Quantized{*tensor, 1});
      } else {
        find_single(part);
      }
    }
  }
  for (const WeightVector& vector : inventory.vectors) {
    for (const TensorPart& part : vector.parts) find_single(part);
  }
}

void StoredWeights::check_all_are_used(const Inventory& inventory) const {
  std::unordered_set<const StoredTensor*> used;
  const auto visit = [&](const auto& weights) {
    for (const auto& weight : weights) {
      for (const TensorPart& part : weight.parts) {
        if (!quantized_.contains(part.name)) used.insert(&find_single(part));
      }
    }
  };
  visit(inventory.matrices);
  visit(inventory.vectors);
  for (const auto& [tensor, parts_left, reader] : std::views::values(quantized_))
    used.insert({tensor.codes, tensor.scales, tensor.zeros, tensor.group_index});

  for (const auto& [name, tensor] : tensors_) {
    if (used.contains(&tensor) || !name.starts_with(inventory.layers_prefix)) continue;
    const std::string_view key = name;
    if (std::ranges::any_of(kNotWeights, [&](std::string_view end) { return key.ends_with(end); }) ||
        std::ranges::any_of(inventory.unread_prefixes,
                            [&](std::string_view start) { return key.starts_with(start); }) ||
        is_filler(tensor)) {
      continue;
    }
    throw Error("{} holds the tensor {:?}, which its config has no place for", checkpoint_.string(),
                tensor.name);
  }
}

StoredForm StoredWeights::form_of(const TensorPart& part, MatrixRole role) const {
  if (tensors_.empty()) {
    const bool usually_quantized = role == MatrixRole::kProjection || role == MatrixRole::kLatent;
    return {declared_, usually_quantized ? quantization_.expected_coding(part.name) : std::nullopt};
  }
  const auto entry = quantized_.find(part.name);
  if (entry != quantized_.end())
    return {.coding = entry->second.tensor.coding, .tensor = &entry->second.tensor};
  const StoredTensor& tensor = find_single(part);
  if (tensor.blocks == nullptr) return {tensor.type()};
  return {.blocks = tensor.blocks, .reordered = !tensor.column_order.empty()};
}

std::vector<float> StoredWeights::values_of(const TensorPart& part) const {
  if (tensors_.empty()) return RandomWeights::values_of(part);
  const std::vector<float> stored = find_single(part).to_floats();
  const float* first = &stored[part.first_row * part.columns()];
  return {first, first + part.rows() * part.columns()};
}

RowSource StoredWeights::single_rows(const TensorPart& part, WeightFormat format) const {
  const StoredTensor& tensor = find_single(part);
  const size_t row_bytes = tensor.bytes / (part.elements() / part.columns());
  RowSource rows{.rows = static_cast<int>(part.rows()),
                 .read =
                     [&tensor, &part, row_bytes](int row, std::span<std::byte> out) {
                       tensor.read((part.first_row + row) * row_bytes, out);
                     },
                 .order = tensor.column_order};
  if (tensor.blocks != nullptr)
    return format == WeightFormat::kBlocks
               ? rows
               : dequantized(rows, *tensor.blocks, static_cast<int>(part.columns()));
  rows.type = tensor.type();
  return rows.order.empty() ? rows : in_input_order(rows);
}

RowSource StoredWeights::take_rows(const TensorPart& part, MatrixRole role, WeightFormat format) {
  RowSource rows;
  if (tensors_.empty()) {
    rows = random_.rows_of(part, role, format, declared_);
  } else if (const auto entry = quantized_.find(part.name); entry == quantized_.end()) {
    rows = single_rows(part, format);
  } else {
    auto& [tensor, parts_left, reader] = entry->second;
    if (!reader) reader = std::make_shared<const QuantizedReader>(tensor);
    rows = codes_of(reader, part);
    if (--parts_left == 0) reader.reset();
    if (!is_scaled(format)) {
      rows = dequantized(std::move(rows),
                         tensor.coding.int4 ? WeightFormat::kScaledInt4 : WeightFormat::kScaledFP8,
                         tensor.inputs);
    }
  }
  return part.transposed ? transposed(rows, part.columns()) : rows;
}

}  // namespace krait
