#include "models/rope_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace krait {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double read_positive(const Config& config, std::string_view key, std::optional<double> fallback = {}) {
  const double value = config.number(key, fallback);
  if (value <= 0) config.refuse(key, "must be above 0");
  return value;
}

// Every scaling slows each frequency by `factor`, by nothing, or by a blend: `share(i)` is the slowed part.
template <class Share>
void stretch(std::vector<float>& frequencies, double factor, Share share) {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] *= static_cast<float>(std::lerp(1.0, 1 / factor, std::clamp<double>(share(i), 0, 1)));
  }
}

double gain(double factor, double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); }

void apply_llama3(const Config& rope, int trained_length, RotaryConfig& rotary) {
  const double low = rope.number("low_freq_factor");
  const double high = rope.number("high_freq_factor");
  stretch(rotary.frequencies, read_positive(rope, "factor"), [&](size_t i) {
    const double turns = trained_length * static_cast<double>(rotary.frequencies[i]) / kTurn;
    return (high - turns) / (high - low);
  });
}

void apply_yarn(const Config& rope, int trained_length, double base, RotaryConfig& rotary) {
  const double factor =
      read_positive(rope, "factor", static_cast<double>(rotary.context_length) / trained_length);
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(trained_length / (turns * kTurn)) / std::log(base);
  };
  double first = pair_that_turns(read_positive(rope, "beta_fast", 32));
  double last = pair_that_turns(read_positive(rope, "beta_slow", 1));
  if (rope.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double width = last == first ? 0.001 : last - first;
  stretch(rotary.frequencies, factor, [&](size_t i) { return (static_cast<double>(i) - first) / width; });

  const double mscale = rope.number("mscale", 0);
  const double mscale_all = rope.number("mscale_all_dim", 0);
  rotary.scale = static_cast<float>(rope.number(
      "attention_factor",
      mscale != 0 && mscale_all != 0 ? gain(factor, mscale) / gain(factor, mscale_all) : gain(factor, 1)));
  rotary.context_length =
      static_cast<int>(std::clamp<double>(trained_length * factor, rotary.context_length, Config::kMaxSize));
}

}  // namespace

RotaryConfig read_rope(const Config& config, int head_dim, double default_share, double default_base) {
  // `rope_scaling` wins, as in transformers. It is how an override asks for YaRN, so what it leaves out
  // still comes from the model's own parameters.
  const Config own = config.section("rope_parameters").value_or(config);
  const Config rope = config.section("rope_scaling").value_or(own);
  const auto inherited = [&](std::string_view key, double fallback) {
    return read_positive(rope, key, own.number(key, config.number(key, fallback)));
  };
  const double base = inherited("rope_theta", default_base);
  const double width = std::floor(head_dim * inherited("partial_rotary_factor", default_share));
  if (width < 2 || width > head_dim || std::fmod(width, 2) != 0) {
    rope.refuse("partial_rotary_factor",
                fmt::format("and head_dim leave {} of {} elements to rotate, which is not a number of pairs",
                            width, head_dim));
  }

  RotaryConfig rotary{.context_length = config.size("max_position_embeddings", 2048)};
  for (int i = 0; i < static_cast<int>(width); i += 2) {
    // In float32, as the models were trained.
    rotary.frequencies.push_back(1 / std::pow(static_cast<float>(base), static_cast<float>(i / width)));
  }

  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  constexpr std::string_view kTrained = "original_max_position_embeddings";
  const int trained_length = config.size(kTrained, rope.size(kTrained, rotary.context_length));
  if (type == "linear") {
    stretch(rotary.frequencies, read_positive(rope, "factor"), [](size_t) { return 1; });
  } else if (type == "llama3") {
    apply_llama3(rope, trained_length, rotary);
  } else if (type == "yarn") {
    apply_yarn(rope, trained_length, base, rotary);
  } else if (type == "listed") {  // GGUF's form of llama3
    const std::vector<float> factors = rope.floats("factors", rotary.frequencies);
    std::ranges::transform(rotary.frequencies, factors, rotary.frequencies.begin(), std::divides());
  } else if (type != "default") {
    rope.refuse("rope_type", fmt::format("is {:?}; default, linear, llama3 and yarn are implemented", type));
  }
  if (type != "default") {
    rotary.latent_score_scale =
        static_cast<float>(std::pow(gain(rope.number("factor", 1), rope.number("mscale_all_dim", 0)), 2));
  }
  return rotary;
}

}  // namespace krait
