#include "models/mamba_config.h"

#include <fmt/format.h>

#include "models/common_config.h"

namespace krait {
namespace {

NormStyle read_plain_norm(const Config& config) {
  return read_norm_style(config, 1e-5, "layer_norm_epsilon");
}

StepLimits read_step_limits(const Config& config, std::string_view key) {
  const std::vector<float> limits = config.floats(key, {StepLimits().least, StepLimits().most});
  if (limits[0] > limits[1] || limits[1] <= 0) config.refuse(key, "leaves no room for a step");
  return {limits[0], limits[1]};
}

}  // namespace

DecoderConfig read_mamba_decoder(const ModelSpec& spec) {
  const std::string root = spec.has_tensor("model.norm_f.weight") ? "model" : "backbone";
  const bool singular = spec.has_tensor(root + ".embedding.weight");
  return {.norm = read_plain_norm(spec.config),
          .names = {.embedding = root + (singular ? ".embedding" : ".embeddings"),
                    .layers = root + ".layers",
                    .final_norm = root + ".norm_f"}};
}

// Nemotron-H's first configs have their own names for some keys, which win as they do in transformers.
Mamba2Config read_plain_mamba(const Config& config, std::string_view heads_key, std::string_view head_dim_key,
                              std::string_view state_key) {
  const std::string_view groups_key = config.either("mamba_n_groups", "n_groups");
  const int groups = config.count(groups_key, 8);
  const bool bias = config.flag("use_bias", false);
  return {
      .hidden = config.size("hidden_size"),
      .shape = {.key_heads = groups,
                .value_heads = read_multiple(config, heads_key, groups_key, groups),
                .key_dim = config.count(state_key, 128),
                .value_dim = config.count(head_dim_key, 64),
                .taps = config.size(config.either("mamba_d_conv", "conv_kernel"), 4, kMaxConvolutionTaps)},
      .in_bias = bias,
      .convolution_bias = config.flag(config.either("mamba_conv_bias", "use_conv_bias"), true),
      .out_bias = bias,
      .step_limits = read_step_limits(config, config.either("mamba_dt_limit", "time_step_limit")),
      .norm = read_plain_norm(config),
      .gated_norm = {.groups = groups}};
}

// `mamba_d_head` is either "auto" or what follows from the rest.
Mamba2Config read_prefixed_mamba(const Config& config, NormStyle norm, std::optional<int> width) {
  const int hidden = config.size("hidden_size");
  if (!width) width = hidden * config.size("mamba_expand", 2, 64);
  const int groups = config.count("mamba_n_groups", 1);
  const int heads = read_multiple(config, "mamba_n_heads", "mamba_n_groups", groups);
  if (*width % heads != 0 || *width / heads > Config::kMaxCount) {
    config.refuse("mamba_n_heads",
                  fmt::format("is {}, which does not divide a width of {} into equal heads of at most {}",
                              heads, *width, Config::kMaxCount));
  }
  const bool bias = config.flag("mamba_proj_bias", false);
  return {.hidden = hidden,
          .shape = {.key_heads = groups,
                    .value_heads = heads,
                    .key_dim = config.count("mamba_d_state", 256),
                    .value_dim = *width / heads,
                    .taps = config.size("mamba_d_conv", 4, kMaxConvolutionTaps)},
          .in_bias = bias,
          .convolution_bias = config.flag("mamba_conv_bias", true),
          .out_bias = bias,
          .step_limits = read_step_limits(config, "time_step_limit"),
          .norm = norm};
}

}  // namespace krait
