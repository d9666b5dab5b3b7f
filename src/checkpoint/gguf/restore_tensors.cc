#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "checkpoint/gguf/conversion.h"

namespace krait {
namespace {

// A name from GGUF, less "blk.N." and ".weight" or ".bias", and a module of transformers, or a whole tensor
// where it ends in "=". "#" stands for the number of an expert.
using Names = std::vector<std::pair<std::string_view, std::string_view>>;

const Names kUsualNames = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"attn_norm", "input_layernorm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    {"attn_k_b", "self_attn.k_b_proj"},
    {"attn_v_b", "self_attn.v_b_proj"},
    {"ssm_in", "mamba.in_proj"},
    {"ssm_conv1d", "mamba.conv1d"},
    {"ssm_dt", "mamba.dt_bias="},
    {"ssm_a", "mamba.A_log="},
    {"ssm_d", "mamba.D="},
    {"ssm_norm", "mamba.norm"},
    {"ssm_out", "mamba.out_proj"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"exp_probs_b", "mlp.gate.e_score_correction_bias="},
    {"ffn_gate_exps", "mlp.experts.#.gate_proj"},
    {"ffn_up_exps", "mlp.experts.#.up_proj"},
    {"ffn_down_exps", "mlp.experts.#.down_proj"},
    {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
    {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
    {"nextn.eh_proj", "eh_proj"},
    {"nextn.enorm", "enorm"},
    {"nextn.hnorm", "hnorm"},
    {"nextn.shared_head_norm", "shared_head.norm"},
};

// How a family's names differ from the usual ones.
struct Naming {
  Names own;
  Names replacements;  // of text in any whole name, in this order
};

Naming naming_of(std::string_view model_type, bool has_experts) {
  if (model_type.starts_with("qwen3_")) {
    return {{{"attn_qkv", "linear_attn.in_proj_qkv"},
             {"attn_gate", "linear_attn.in_proj_z"},
             {"ssm_in", "linear_attn.in_proj_qkvz"},
             {"ssm_beta", "linear_attn.in_proj_b"},
             {"ssm_alpha", "linear_attn.in_proj_a"},
             {"ssm_ba", "linear_attn.in_proj_ba"},
             {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"}},
            {{"mamba", "linear_attn"},
             {"shared_experts", "shared_expert"},
             {"layers.0.eh_proj", "fc"},
             {"layers.0.enorm", "pre_fc_norm_embedding"},
             {"layers.0.hnorm", "pre_fc_norm_hidden"},
             {"layers.0.shared_head.", ""}}};
  }
  if (model_type == "granitemoehybrid") {
    return {{{"ffn_gate_inp", "block_sparse_moe.router.layer"}},
            {{"mlp.experts", "block_sparse_moe.experts"},
             {has_experts ? "mlp.shared_experts" : "mlp", "shared_mlp"}}};
  }
  if (model_type == "mamba2" || model_type == "nemotron_h") {
    return {
        {{"token_embd", "backbone.embeddings"},
         {"output_norm", "backbone.norm_f"},
         {"attn_norm", "norm"},
         {"post_attention_norm", "norm"},
         {"ffn_latent_down", "mixer.fc1_latent_proj"},
         {"ffn_latent_up", "mixer.fc2_latent_proj"},
         {"nextn.shared_head_norm", "final_layernorm"}},
        {{"model.layers", "backbone.layers"}, {"mamba", "mixer"}, {"self_attn", "mixer"}, {"mlp", "mixer"}}};
  }
  if (model_type == "falcon_h1")
    return {{{"output_norm", "model.final_layernorm"}, {"ffn_norm", "pre_ff_layernorm"}},
            {{"mlp", "feed_forward"}}};
  if (model_type.starts_with("lfm2")) {
    return {{{"token_embd_norm", "model.embedding_norm"},
             {"output_norm", "model.embedding_norm"},
             {"attn_norm", "operator_norm"},
             {"ffn_norm", "ffn_norm"},
             {"attn_output", "self_attn.out_proj"},
             {"attn_q_norm", "self_attn.q_layernorm"},
             {"attn_k_norm", "self_attn.k_layernorm"},
             {"shortconv.conv", "conv.conv"},
             {"shortconv.in_proj", "conv.in_proj"},
             {"shortconv.out_proj", "conv.out_proj"},
             {"exp_probs_b", "mlp.expert_bias="}},
            {{"mlp", "feed_forward"}, {"gate_proj", "w1"}, {"up_proj", "w3"}, {"down_proj", "w2"}}};
  }
  if (model_type == "kimi_linear") {
    return {
        {{"ssm_conv1d_q", "mamba.q_conv1d"},
         {"ssm_conv1d_k", "mamba.k_conv1d"},
         {"ssm_conv1d_v", "mamba.v_conv1d"},
         {"ssm_f_a", "mamba.f_a_proj"},
         {"ssm_f_b", "mamba.f_b_proj"},
         {"ssm_g_a", "mamba.g_a_proj"},
         {"ssm_g_b", "mamba.g_b_proj"},
         {"ssm_beta", "mamba.b_proj"},
         {"ssm_norm", "mamba.o_norm"}},
        {{"mamba", "self_attn"}, {"#.gate_proj", "#.w1"}, {"#.up_proj", "#.w3"}, {"#.down_proj", "#.w2"}}};
  }
  return {};
}

std::string replaced(std::string text, std::string_view old, std::string_view with) {
  if (const size_t at = text.find(old); at != std::string::npos) text.replace(at, old.size(), with);
  return text;
}

// Of the first dimension.
StoredTensor slice_of(StoredTensor tensor, int64_t first, int64_t count) {
  if (tensor.shape.empty() || count < 1 || first < 0 || first + count > tensor.shape[0] ||
      (tensor.blocks != nullptr && tensor.shape.size() < 2))
    tensor.refuse("is too small for what the metadata puts in it");
  const uint64_t row_bytes = tensor.bytes / tensor.shape[0];
  tensor.offset += first * row_bytes;
  tensor.bytes = count * row_bytes;
  tensor.shape[0] = count;
  std::erase(tensor.shape, 1);
  return tensor;
}

// Where each of `length` places went when those from `first` on, taken as [repeats][outer][inner][width], had
// their two middle dimensions swapped. Nothing if they cannot be taken so, which the check of the tensor's
// shape then reports.
std::vector<int32_t> swapped_order(int64_t length, int64_t first, int64_t outer, int64_t inner,
                                   int64_t width) {
  const int64_t period = outer * inner * width;
  if (length > Config::kMaxSize || length < first || period == 0 || (length - first) % period != 0) return {};
  std::vector<int32_t> order(length);
  std::ranges::iota(order, 0);
  for (int64_t i = 0; i < length - first; ++i) {
    const int64_t unit = i % period / width;
    order[first + i] += static_cast<int32_t>((unit % inner * outer + unit / inner - unit) * width);
  }
  return order;
}

class TensorRestorer {
 public:
  explicit TensorRestorer(const GgufModel& model)
      : model_(model),
        config_(Config::from_json(restore_config(model), "")),
        model_type_(config_.text("model_type")),
        is_qwen_hybrid_(model_type_.starts_with("qwen3_")),
        naming_(naming_of(model_type_, config_.number("num_experts", 0) > 0)) {}

  TensorIndex restore() && {
    for (const auto& [name, tensor] : model_.tensors) {
      Place place{.stem = name};
      if (name.starts_with("blk.")) {
        const char* end = std::from_chars(name.data() + 4, name.data() + name.size(), place.layer).ptr;
        place.stem = std::string_view(end).substr(*end == '.' ? 1 : 0);
      }
      for (const std::string_view ending : {".weight", ".bias"}) {
        if (!place.stem.ends_with(ending)) continue;
        place.stem.remove_suffix(ending.size());
        place.ending = ending;
      }
      add_parts(place, tensor);
    }
    return std::move(restored_);
  }

 private:
  struct Place {
    int layer = -1;
    std::string_view stem;
    std::string_view ending = ".weight";
    int expert = -1;

    Place with(std::string_view other_stem) const { return {layer, other_stem, ending, expert}; }
  };

  // Takes apart what the converter joined.
  void add_parts(Place place, const StoredTensor& tensor) {
    const std::string_view stem = place.stem;
    const int64_t rows = tensor.shape.empty() ? 1 : tensor.shape[0];
    const auto split = [&](std::string_view first, std::string_view second, int64_t second_rows) {
      add_parts(place.with(first), slice_of(tensor, 0, rows - second_rows));
      add_parts(place.with(second), slice_of(tensor, rows - second_rows, second_rows));
    };
    if (stem == "rope_freqs" || stem == "nextn.embed_tokens" || stem == "nextn.shared_head_head") return;
    if (stem.ends_with("_exps") && place.expert < 0) {
      if (rows != config_.number("num_experts", 0))
        tensor.refuse("does not have the number of experts that the metadata gives");
      for (place.expert = 0; place.expert < rows; ++place.expert)
        add_parts(place, slice_of(tensor, place.expert, 1));
    } else if (stem == "ffn_gate_up_exps") {
      split("ffn_gate_exps", "ffn_up_exps", rows / 2);
    } else if (stem == "ssm_beta_alpha") {
      split("ssm_beta", "ssm_alpha", rows / 2);
    } else if (stem == "attn_qkv_gate") {
      split("attn_qkv", "attn_gate", model_.keys.size("ssm.inner_size"));
    } else if ((stem == "attn_qkv" || stem == "attn_qk") && model_.has(place.layer, "attn_output.weight")) {
      const int width = model_type_ == "kimi_linear"
                            ? config_.count("linear_num_heads") * config_.count("linear_head_dim")
                            : config_.count("num_key_value_heads") * config_.count("head_dim");
      stem == "attn_qkv" ? split("attn_qk", "attn_v", width) : split("attn_q", "attn_k", width);
    } else {
      add(place, tensor);
    }
  }

  void add(const Place& place, StoredTensor tensor) {
    const std::string_view stem = place.stem;
    const std::string& architecture = model_.architecture;
    if (tensor.blocks != nullptr && tensor.shape.size() < 2)
      tensor.refuse("is a vector, and must not be quantized");
    if (stem == "ssm_a") tensor.restore = [](float decay) { return std::log(-decay); };
    if (stem == "ssm_norm" && tensor.shape.size() == 2) tensor.shape = {tensor.shape[0] * tensor.shape[1]};
    if (is_qwen_hybrid_ && stem.ends_with("norm") && stem != "ssm_norm")
      tensor.restore = [](float weight) { return weight - 1; };
    if (architecture.starts_with("qwen35") && !tensor.shape.empty()) regroup_value_heads(stem, tensor);
    // These rotate neighbours, where transformers rotates element i of a head with i + head_dim / 2.
    if ((architecture == "llama" || architecture.starts_with("granite")) &&
        (stem == "attn_q" || stem == "attn_k") && !tensor.shape.empty())
      tensor.row_order = swapped_order(tensor.shape[0], 0, 2, config_.count("head_dim") / 2, 1);
    const auto [entry, is_new] = restored_.try_emplace(name_of(place, tensor), std::move(tensor));
    if (!is_new) entry->second.refuse("is there in two forms");
  }

  // The file has every key head's first value head, then every one's second, and so on.
  void regroup_value_heads(std::string_view stem, StoredTensor& tensor) const {
    const int key_heads = config_.count("linear_num_key_heads");
    const int group = config_.count("linear_num_value_heads") / key_heads;
    const int width = config_.count("linear_value_head_dim");
    if (group == 1) return;
    const auto reorder = [&](int first, int rows) {
      tensor.row_order = swapped_order(tensor.shape[0], first, key_heads, group, rows);
    };
    if (stem == "attn_qkv" || stem == "ssm_conv1d")
      reorder(2 * key_heads * config_.count("linear_key_head_dim"), width);
    if (stem == "attn_gate") reorder(0, width);
    if (stem == "ssm_alpha" || stem == "ssm_beta" || stem == "ssm_a" || stem == "ssm_dt") reorder(0, 1);
    if (stem == "ssm_out")
      tensor.column_order = swapped_order(tensor.shape.back(), 0, group, key_heads, width);
  }

  std::string name_of(const Place& place, const StoredTensor& tensor) const {
    std::string name;
    for (const Names* names : {&kUsualNames, &naming_.own}) {
      const auto found = std::ranges::find(*names, place.stem, &Names::value_type::first);
      if (found != names->end()) name = found->second;
    }
    if (name.empty() || place.layer >= model_.layers + model_.draft_layers)
      tensor.refuse(fmt::format("has no place in this {} model", model_.architecture));
    name = name.ends_with('=') ? replaced(name, "=", "") : name + std::string(place.ending);
    if (place.layer >= 0) name = block_of(place) + name;
    for (const auto& [old, with] : naming_.replacements) name = replaced(name, old, with);
    return replaced(name, "#", std::to_string(place.expert));
  }

  // GGUF numbers the layer for multi-token prediction after the others, as DeepSeek does.
  std::string block_of(const Place& place) const {
    if (place.layer < model_.layers || model_type_.starts_with("deepseek"))
      return fmt::format("model.layers.{}.", place.layer);
    const std::string_view stem = place.stem;
    const int draft = place.layer - model_.layers;
    if (is_qwen_hybrid_) return fmt::format("mtp.layers.{}.", draft);
    // Nemotron-H's attention and feed-forward network are a layer each.
    const bool second = stem.starts_with("ffn_") || stem == "exp_probs_b" ||
                        stem.ends_with("attention_norm") || stem.ends_with("head_norm");
    return fmt::format("mtp.layers.{}.", 2 * draft + (second ? 1 : 0));
  }

  const GgufModel& model_;
  Config config_;
  std::string model_type_;
  bool is_qwen_hybrid_;
  Naming naming_;
  TensorIndex restored_;
};

}  // namespace

TensorIndex restore_tensors(const GgufModel& model) { return TensorRestorer(model).restore(); }

}  // namespace krait
