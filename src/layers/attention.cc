#include "layers/attention.h"

#include <cmath>

namespace krait {

Attention::Attention(Inventory& inventory, const std::string& module, const AttentionConfig& config,
                     std::optional<Rotary> rotary)
    : shape_(config.shape),
      qkv_(inventory,
           {{module + ".q_proj", shape_.keys_offset(), config.input_scale},
            {module + ".k_proj", shape_.kv_heads * shape_.head_dim, config.input_scale, config.key_scale},
            {module + ".v_proj", shape_.kv_heads * shape_.head_dim, config.input_scale}},
           config.hidden, Scratch::kProjected, {.bias = config.bias}),
      out_(inventory, {{module + "." + config.names.out, config.hidden, 1, config.output_scale}},
           shape_.output_width(), Scratch::kResidual, {.bias = config.bias}),
      rotary_(rotary),
      score_scale_(config.score_scale.value_or(1 / std::sqrt(static_cast<float>(shape_.head_dim)))),
      cache_(&inventory.kv_cache(module, shape_.kv())),
      mixed_(&inventory.scratch(Scratch::kMixed, shape_.output_width())) {
  if (config.head_norm) {
    query_norm_ = Norm(inventory, module + "." + config.names.query_norm, shape_.head_dim, *config.head_norm);
    key_norm_ = Norm(inventory, module + "." + config.names.key_norm, shape_.head_dim, *config.head_norm);
  }
}

void Attention::forward(Device& device, Rows input, const Norm& norm) const {
  const Rows mixed = mixed_->rows(input.count, shape_.output_width());
  attend(device, input, norm, mixed);
  out_.accumulate(device, mixed);
}

void Attention::record(Device& device, Rows input, const Norm& norm) const {
  attend(device, input, norm, {});
}

void Attention::attend(Device& device, Rows input, const Norm& norm, Rows output) const {
  device.attention({.shape = shape_,
                    .input = qkv_.apply(device, input, norm),
                    .query_norm = query_norm_.get(),
                    .key_norm = key_norm_.get(),
                    .rotary = rotary_ ? rotary_->table(input.count) : input.columns(0, 0),
                    .scale = score_scale_,
                    .cache = cache_->get(),
                    .output = output});
}

}  // namespace krait
