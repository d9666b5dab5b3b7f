#include "models/blueprint.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_file.h"
#include "models/kv_scales.h"
#include "models/packing.h"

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

bool is_tied(const Config& root, bool by_default, const TensorIndex& tensors, std::string_view head_name,
             std::string_view embedding_name) {
  constexpr std::string_view kKey = "tie_word_embeddings";
  if (!root.flag(kKey, by_default) && !root.text_model().flag(kKey, by_default)) return false;
  const auto head = tensors.find(head_name);
  const auto embedding = tensors.find(embedding_name);
  return head == tensors.end() || embedding == tensors.end() || head->second.equals(embedding->second);
}

size_t unit_bytes(const auto& pools) {
  size_t bytes = 0;
  for (const auto& pool : pools) bytes += pool.unit_bytes;
  return bytes;
}

}  // namespace

Precision precision_of(const ModelSource& source) {
  Precision precision = source.precision;
  if (precision.scheme != "fp8") return precision;
  const Config root = read_config(source.checkpoint, source.config_overrides);
  if (QuantizationConfig(root, source.checkpoint).method.empty()) {
    precision.quantization = Quantization::kFp8;
    precision.scheme = {};
  }
  return precision;
}

Blueprint::Blueprint(const ModelSource& source, Weights weights) {
  const Config root = read_config(source.checkpoint, source.config_overrides);
  QuantizationConfig quantization(root, source.checkpoint);
  const Precision precision = precision_of(source);
  if (is_gguf(source.checkpoint)) quantization.method = "gguf";
  quantization.check_flag(precision.scheme);
  for (QuantizationConfig::Scheme& scheme : quantization.schemes) scheme.coding.reordered &= !source.dummy;
  family_ = root.text("model_type");
  const DType declared = declared_type(root);
  ModelSpec spec{.config = root.text_model(),
                 .kv_type = source.precision.kv.value_or(choose_kv_type(source.precision.compute, declared)),
                 .wants_mtp = source.mtp,
                 .deterministic = precision.deterministic};
  const ModelBuilder build = find_family(family_);
  const bool reads_weights =
      !source.dummy && (weights == Weights::kRequired || has_weights(source.checkpoint));
  stored_ = std::make_unique<StoredWeights>(source.checkpoint,
                                            reads_weights ? read_tensors(source.checkpoint) : TensorIndex(),
                                            std::move(quantization), declared);
  spec.is_tied = [&](std::string_view head, std::string_view embedding, bool by_default) {
    return is_tied(root, by_default, stored_->tensors(), head, embedding);
  };
  spec.has_tensor = [&](std::string_view name) { return stored_->has(name); };
  inventory_.state_format = source.precision.state;
  model_ = build(spec, inventory_);
  if (source.mtp &&
      (inventory_.mtp_tensor.empty() || (reads_weights && !stored_->has(inventory_.mtp_tensor)))) {
    throw Error(
        "{} has no head for multi-token prediction; --speculative-algorithm NGRAM works with every model, "
        "and "
        "STANDALONE with a smaller model of the same vocabulary",
        source.checkpoint.string());
  }
  read_kv_scales(stored_->tensors(), inventory_);
  if (source.kv_scales_file) read_kv_scales(*source.kv_scales_file, family_, inventory_);

  if (reads_weights) {
    stored_->check(inventory_);
    // Overrides may cut a model down on purpose.
    if (source.config_overrides.empty()) stored_->check_all_are_used(inventory_);
  }
  for (WeightMatrix& matrix : inventory_.matrices) plan_packing(matrix, *stored_, precision, source.on_gpu);
}

bool Blueprint::is_quantized() const {
  return std::ranges::any_of(inventory_.matrices, [](const WeightMatrix& matrix) {
    return is_scaled(matrix.pieces[0].shape.format) || matrix.pieces[0].shape.blocks != nullptr;
  });
}

ModelFootprint Blueprint::footprint() const {
  ModelFootprint total{.per_page = unit_bytes(inventory_.kv_pools),
                       .per_slot = unit_bytes(inventory_.slot_pools),
                       .per_row = unit_bytes(std::views::values(inventory_.row_pools))};
  for (const SlotPool& pool : inventory_.slot_pools) total.per_int8_slot += pool.int8_bytes();
  for (const WeightVector& vector : inventory_.vectors) {
    for (const TensorPart& part : vector.parts) total.weights += sizeof(float) * part.rows() * part.columns();
  }
  for (const auto& [parts, role, packed, use, pieces] : inventory_.matrices) {
    for (const Matrix& piece : pieces) total.weights += piece.shape.packed_bytes();
    if (role == MatrixRole::kEmbedding) continue;
    (role == MatrixRole::kHead ? total.head_weight_count : total.layer_weight_count) +=
        static_cast<size_t>(use * static_cast<double>(packed.shape.weight_count()));
  }
  return total;
}

// Tokens are taken to choose their experts independently and evenly.
size_t Blueprint::streamed_bytes(int tokens) const {
  double bytes = 0;
  for (const auto& [parts, role, packed, use, pieces] : inventory_.matrices) {
    if (role == MatrixRole::kEmbedding) continue;
    for (const Matrix& piece : pieces)
      bytes += static_cast<double>(piece.shape.streamed_bytes()) * (1 - std::pow(1 - use, tokens));
  }
  return static_cast<size_t>(bytes);
}

DeviceLimits Blueprint::measure_limits(Device& device) const {
  std::vector<Matrix> streamed;
  WeightFormat format{};
  for (const auto& [parts, role, packed, use, pieces] : inventory_.matrices) {
    if (role != MatrixRole::kEmbedding && use > 0) streamed.append_range(pieces);
    if (role == MatrixRole::kProjection) format = pieces[0].shape.format;
  }
  return device.measure_limits(streamed, format);
}

void Blueprint::load(Device& device, Strided pages, Strided slots, int rows,
                     const std::function<void(double)>& progress) {
  for (KvPool& pool : inventory_.kv_pools) {
    pool.cache.pages = pages;
    pages.first += pool.unit_bytes;
  }
  for (SlotPool& pool : inventory_.slot_pools) {
    pool.slots = slots;
    slots.first += pool.unit_bytes;
  }
  for (auto& [use, pool] : inventory_.row_pools) pool.data = device.allocate(pool.unit_bytes * rows);

  for (WeightVector& vector : inventory_.vectors) {
    std::vector<float> values;
    for (const TensorPart& part : vector.parts) values.append_range(stored_->values_of(part));
    if (vector.adjust) vector.adjust(values);
    vector.data = device.upload(values);
  }

  const auto total_bytes = static_cast<double>(footprint().weights);
  double done_bytes = 0;
  for (WeightMatrix& matrix : inventory_.matrices) {
    pack(matrix, *stored_, device);
    for (const Matrix& piece : matrix.pieces) done_bytes += static_cast<double>(piece.shape.packed_bytes());
    progress(done_bytes / total_bytes);
  }
  stored_.reset();
}

}  // namespace krait
