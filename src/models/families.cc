#include "models/families.h"

#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "base/error.h"

namespace krait {

ModelBuilder find_family(const std::string& model_type) {
  static const std::map<std::string, ModelBuilder> families = {
      {"deepseek_v2", build_deepseek_v2},
      {"deepseek_v3", build_deepseek_v3},
      {"falcon_h1", build_falcon_h1},
      {"glm4_moe_lite", build_glm4_moe_lite},
      {"granitemoehybrid", build_granitemoehybrid},
      {"kimi_linear", build_kimi_linear},
      {"lfm2", build_lfm2},
      {"lfm2_moe", build_lfm2_moe},
      {"llama", build_llama},
      {"mamba2", build_mamba2},
      {"nemotron_h", build_nemotron_h},
      {"qwen3", build_qwen3},
      {"qwen3_5", build_qwen3_5},
      {"qwen3_5_text", build_qwen3_5},
      {"qwen3_5_moe", build_qwen3_5_moe},
      {"qwen3_5_moe_text", build_qwen3_5_moe},
      {"qwen3_next", build_qwen3_next},
  };
  const auto family = families.find(model_type);
  if (family == families.end()) {
    throw Error("model_type {:?} is not a family that Krait runs; it runs {}", model_type,
                fmt::join(std::views::keys(families), ", "));
  }
  return family->second;
}

}  // namespace krait
