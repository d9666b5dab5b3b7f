#include "models/blueprint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/error.h"
#include "models/kv_scales.h"

namespace krait {
namespace {

DType declared_type(const Config& root) {
  const auto name_in = [](const Config& config, const std::string& fallback) {
    return config.text("dtype", config.text("torch_dtype", fallback));
  };
  const std::string name = name_in(root.text_model(), name_in(root, "bfloat16"));
  if (name == "float32") return DType::kF32;
  return name == "float16" ? DType::kF16 : DType::kBF16;
}

KvType choose_kv_type(ComputeType compute, DType declared) {
  if (compute == ComputeType::kFloat32) return KvType::kF32;
  const bool half =
      compute == ComputeType::kAuto ? declared == DType::kF16 : compute == ComputeType::kFloat16;
  return half ? KvType::kF16 : KvType::kBF16;
}

WeightFormat choose_format(MatrixRole role, DType stored, Precision precision) {
  if (role != MatrixRole::kGate && precision.quantization != Quantization::kNone) {
    if (precision.quantization == Quantization::kInt8 || role == MatrixRole::kEmbedding ||
        role == MatrixRole::kLatent)
      return WeightFormat::kInt8;
    return role == MatrixRole::kHead ? WeightFormat::kInt4Refined : WeightFormat::kInt4;
  }
  if (stored == DType::kF32) return WeightFormat::kF32;
  if (stored == DType::kF16) return WeightFormat::kF16;
  const bool float_input = role == MatrixRole::kGate || precision.compute == ComputeType::kFloat32;
  return float_input ? WeightFormat::kBF16 : WeightFormat::kBF16Dot;
}

bool is_tied(const Config& root, bool by_default, const TensorIndex& tensors, std::string_view head_name,
             std::string_view embedding_name) {
  constexpr std::string_view kKey = "tie_word_embeddings";
  if (!root.flag(kKey, by_default) && !root.text_model().flag(kKey, by_default)) return false;
  const auto head = tensors.find(head_name);
  const auto embedding = tensors.find(embedding_name);
  return head == tensors.end() || embedding == tensors.end() || head->second.equals(embedding->second);
}

RowSource rows_of(const StoredTensor& tensor, const TensorPart& part) {
  const size_t columns = part.columns();
  const size_t rows = part.rows();
  if (!part.transposed) {
    return {tensor.type(), static_cast<int>(rows),
            [&tensor, &part, columns](int first_row, std::span<std::byte> out) {
              tensor.read((part.first_row + first_row) * columns * size_of(tensor.type()), out);
            }};
  }
  const size_t size = size_of(tensor.type());
  std::vector<std::byte> stored(rows * columns * size);
  tensor.read(part.first_row * columns * size, stored);
  return {tensor.type(), static_cast<int>(columns),
          [=, stored = std::move(stored)](int first_row, std::span<std::byte> out) {
            for (size_t i = 0; i < out.size() / size; ++i) {
              std::copy_n(&stored[(i % rows * columns + first_row + i / rows) * size], size, &out[i * size]);
            }
          }};
}

size_t unit_bytes(const auto& pools) {
  size_t bytes = 0;
  for (const Pool& pool : pools) bytes += pool.unit_bytes;
  return bytes;
}

}  // namespace

Blueprint::Blueprint(const ModelSource& source, Weights weights) : folder_(source.folder) {
  const Config root = Config::from_folder(folder_, source.config_overrides);
  if (const auto quantized = root.section("quantization_config")) {
    quantized->refuse("quant_method", fmt::format("is {:?}; Krait reads unquantized checkpoints, and "
                                                  "--quantization int8 or int4 shrinks one as it loads",
                                                  quantized->text("quant_method", "unnamed")));
  }
  family_ = root.text("model_type");
  const DType declared = declared_type(root);
  ModelSpec spec{.config = root.text_model(),
                 .kv_type = source.precision.kv.value_or(choose_kv_type(source.precision.compute, declared))};
  const ModelBuilder build = find_family(family_);
  if (weights == Weights::kRequired || has_safetensors(folder_)) tensors_ = read_safetensors(folder_);
  spec.is_tied = [&](std::string_view head, std::string_view embedding, bool by_default) {
    return is_tied(root, by_default, tensors_, head, embedding);
  };
  spec.has_tensor = [&](std::string_view name) { return tensors_.contains(name); };
  model_ = build(spec, inventory_);
  read_kv_scales(tensors_, inventory_);
  if (source.kv_scales_file) read_kv_scales(*source.kv_scales_file, family_, inventory_);

  const bool has_weights = weights == Weights::kRequired || !tensors_.empty();
  // Overrides may cut a model down on purpose.
  if (has_weights) check_tensors(/*all_must_be_used=*/source.config_overrides.empty());
  for (WeightMatrix& matrix : inventory_.matrices) {
    const DType stored = has_weights ? stored_type(matrix) : declared;
    matrix.packed.shape.format = choose_format(matrix.role, stored, source.precision);
  }
}

const StoredTensor& Blueprint::find(const TensorPart& wanted) const {
  const auto entry = tensors_.find(wanted.name);
  if (entry == tensors_.end()) {
    throw Error("{} lacks the tensor {}, which its config.json calls for", folder_.string(), wanted.name);
  }
  const StoredTensor& tensor = entry->second;
  const std::string file = tensor.file->path().string();
  if (tensor.shape != wanted.shape) {
    throw Error("{}: {} has shape {}, but config.json calls for {}", file, tensor.name, tensor.shape,
                wanted.shape);
  }
  if (tensor.bytes != wanted.elements() * size_of(tensor.type())) {
    throw Error("{}: {} has {} bytes, which does not fit its shape and type", file, tensor.name,
                tensor.bytes);
  }
  return tensor;
}

void Blueprint::check_tensors(bool all_must_be_used) const {
  std::set<const StoredTensor*> used;
  const auto visit = [&](const auto& weights) {
    for (const auto& weight : weights) {
      for (const TensorPart& part : weight.parts) used.insert(&find(part));
    }
  };
  visit(inventory_.matrices);
  visit(inventory_.vectors);
  for (const auto& [name, tensor] : tensors_) {
    const bool matters = name.starts_with(inventory_.layers_prefix) && !name.ends_with(".inv_freq") &&
                         std::ranges::none_of(inventory_.unread_prefixes, [&](const std::string& prefix) {
                           return name.starts_with(prefix);
                         });
    if (all_must_be_used && matters && !used.contains(&tensor)) {
      throw Error("{} holds the tensor {:?}, which its config.json has no place for", folder_.string(),
                  tensor.name);
    }
  }
}

// The narrowest type that holds every part exactly.
DType Blueprint::stored_type(const WeightMatrix& matrix) const {
  const DType first = find(matrix.parts[0]).type();
  for (const TensorPart& part : matrix.parts) {
    if (find(part).type() != first) return DType::kF32;
  }
  return first;
}

ModelFootprint Blueprint::footprint() const {
  ModelFootprint total{.per_page = unit_bytes(inventory_.kv_pools),
                       .per_slot = unit_bytes(inventory_.slot_pools),
                       .per_row = unit_bytes(std::views::values(inventory_.row_pools))};
  for (const WeightVector& vector : inventory_.vectors) {
    for (const TensorPart& part : vector.parts) total.weights += sizeof(float) * part.rows() * part.columns();
  }
  for (const auto& [parts, role, packed, use] : inventory_.matrices) {
    total.weights += packed.shape.packed_bytes();
    if (role == MatrixRole::kEmbedding) continue;
    (role == MatrixRole::kHead ? total.head_weight_count : total.layer_weight_count) +=
        static_cast<size_t>(use * static_cast<double>(packed.shape.weight_count()));
  }
  return total;
}

// Tokens are taken to choose their experts independently and evenly.
size_t Blueprint::streamed_bytes(int tokens) const {
  double bytes = 0;
  for (const auto& [parts, role, packed, use] : inventory_.matrices) {
    if (role != MatrixRole::kEmbedding)
      bytes += static_cast<double>(packed.shape.streamed_bytes()) * (1 - std::pow(1 - use, tokens));
  }
  return static_cast<size_t>(bytes);
}

DeviceLimits Blueprint::measure_limits(Device& device) const {
  std::vector<Matrix> streamed;
  WeightFormat format{};
  for (const auto& [parts, role, packed, use] : inventory_.matrices) {
    if (role != MatrixRole::kEmbedding) streamed.push_back(packed);
    if (role == MatrixRole::kProjection) format = packed.shape.format;
  }
  return device.measure_limits(streamed, format);
}

void Blueprint::load(Device& device, int pages, int slots, int rows,
                     const std::function<void(double)>& progress) {
  for (Pool& pool : inventory_.kv_pools) pool.data = device.allocate(pool.unit_bytes * pages);
  for (Pool& pool : inventory_.slot_pools) pool.data = device.allocate(pool.unit_bytes * slots);
  for (auto& [use, pool] : inventory_.row_pools) pool.data = device.allocate(pool.unit_bytes * rows);

  for (WeightVector& vector : inventory_.vectors) {
    std::vector<float> values;
    for (const TensorPart& part : vector.parts) {
      const std::vector<float> stored = find(part).to_floats();
      std::copy_n(&stored[part.first_row * part.columns()], part.rows() * part.columns(),
                  std::back_inserter(values));
    }
    if (vector.adjust) vector.adjust(values);
    vector.data = device.upload(values);
  }

  const auto total_bytes = static_cast<double>(footprint().weights);
  double done_bytes = 0;
  for (WeightMatrix& matrix : inventory_.matrices) {
    std::vector<RowSource> sources;
    for (const TensorPart& part : matrix.parts) sources.push_back(rows_of(find(part), part));
    matrix.packed = device.pack(matrix.packed.shape, sources);
    done_bytes += static_cast<double>(matrix.packed.shape.packed_bytes());
    progress(done_bytes / total_bytes);
  }
  tensors_.clear();
}

}  // namespace krait
