#include "layers/latent_attention.h"

#include <array>
#include <ranges>

namespace krait {
namespace {

Projection first_query_step(Inventory& inventory, const std::string& module,
                            const LatentAttentionConfig& config) {
  if (config.query_rank > 0) {
    return {inventory,
            {{module + ".q_a_proj", config.query_rank}},
            config.hidden,
            Scratch::kMixed,
            {.bias = config.bias}};
  }
  return {inventory,
          {{module + ".q_proj", config.shape.heads * config.shape.query_dim()}},
          config.hidden,
          Scratch::kProjected};
}

// K_h and V_h.
std::array<TensorPart, 2> expansion_parts(const std::string& module, const LatentAttentionConfig& config,
                                          int head) {
  const auto& [heads, latent, plain, rotary, value, interleaved, kv_type] = config.shape;
  if (config.stored_by_head) {
    return {{{module + ".k_b_proj.weight", {heads, latent, plain}, head * latent, latent, true},
             {module + ".v_b_proj.weight", {heads, value, latent}, head * value, value}}};
  }
  const std::string name = module + ".kv_b_proj.weight";
  const int rows = plain + value;
  return {{{name, {heads * rows, latent}, head * rows, plain},
           {name, {heads * rows, latent}, head * rows + plain, value}}};
}

}  // namespace

LatentAttention::LatentAttention(Inventory& inventory, const std::string& module,
                                 const LatentAttentionConfig& config, std::optional<Rotary> rotary)
    : shape_(config.shape),
      scale_(config.scale),
      path_(config.path),
      query_(first_query_step(inventory, module, config)),
      latent_(inventory, {{module + ".kv_a_proj_with_mqa", shape_.cached_dim()}}, config.hidden,
              Scratch::kLatent, {.bias = config.bias}),
      latent_norm_(inventory, module + ".kv_a_layernorm", shape_.latent_dim, config.latent_norm),
      out_(inventory, {{module + ".o_proj", config.hidden}}, shape_.output_width(), Scratch::kResidual,
           {.bias = config.bias}),
      rotary_(rotary),
      cache_(&inventory.kv_cache(module, shape_.kv())),
      mixed_(&inventory.scratch(Scratch::kMixed, shape_.output_width())) {
  if (config.query_rank > 0) {
    query_norm_ = Norm(inventory, module + ".q_a_layernorm", config.query_rank, config.latent_norm);
    query_up_ = Projection(inventory, {{module + ".q_b_proj", shape_.heads * shape_.query_dim()}},
                           config.query_rank, Scratch::kProjected);
  }

  // The same weights are packed twice: whole to expand a prompt, and head by head for decoding.
  std::vector<TensorPart> parts;
  for (int head = 0; head < shape_.heads; ++head) parts.append_range(expansion_parts(module, config, head));
  expansion_ = &inventory.matrix(parts, MatrixRole::kLatent, false, 0);
  for (TensorPart keys : parts | std::views::stride(2)) {
    keys.transposed = !keys.transposed;
    key_absorbers_.push_back(&inventory.matrix({keys}, MatrixRole::kLatent));
  }
  for (const TensorPart& values : parts | std::views::drop(1) | std::views::stride(2))
    value_expanders_.push_back(&inventory.matrix({values}, MatrixRole::kLatent));
}

void LatentAttention::forward(Device& device, Rows input, const Norm& norm) const {
  const LinearOp products[] = {query_.operation(input, norm), latent_.operation(input, norm)};
  device.linears(products);
  const Rows mixed = mixed_->rows(input.count, shape_.output_width());
  const Rows queries =
      query_up_ ? query_up_->apply(device, products[0].output, query_norm_) : products[0].output;
  attend(device, queries, products[1].output, mixed);
  out_.accumulate(device, mixed);
}

void LatentAttention::record(Device& device, Rows input, const Norm& norm) const {
  attend(device, {}, latent_.apply(device, input, norm), {});
}

void LatentAttention::attend(Device& device, Rows queries, Rows latents, Rows output) const {
  device.latent_attention({.shape = shape_,
                           .queries = queries,
                           .latents = latents,
                           .latent_norm = latent_norm_.get(),
                           .rotary = rotary_ ? rotary_->table(latents.count) : Rows{},
                           .scale = scale_,
                           .expansion = *expansion_,
                           .key_absorbers = key_absorbers_,
                           .value_expanders = value_expanders_,
                           .path = path_,
                           .cache = cache_->get(),
                           .output = output});
}

}  // namespace krait
