#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/mamba_config.h"

namespace krait {

// mamba_ssm gives each group its own norm, and transformers takes one over all groups. `rms_norm` is an
// option of mamba_ssm that transformers no longer writes, so it tells which of them a checkpoint was made
// for. Neither heeds the `norm_before_gate` that Mamba-Codestral's config sets.
std::unique_ptr<Model> build_mamba2(const ModelSpec& spec, Inventory& inventory) {
  const Config& config = spec.config;
  require_silu(config);
  config.require_flag("rms_norm", true);
  Mamba2Config mamba = read_plain_mamba(config, "num_heads", "head_dim", "state_size");
  if (!config.has("rms_norm")) mamba.gated_norm.groups = 1;
  auto model = std::make_unique<Decoder>(inventory, spec, read_mamba_decoder(spec));
  for (int i = 0; i < config.count("num_hidden_layers"); ++i) {
    const std::string block = model->block_name(i);
    model->add_layer(block + ".norm", std::make_unique<Mamba2>(inventory, block + ".mixer", mamba));
  }
  return model;
}

}  // namespace krait
