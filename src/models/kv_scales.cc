#include "models/kv_scales.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "checkpoint/config.h"

namespace krait {
namespace {

constexpr double kLeastScale = 1e-20;
constexpr double kMostScale = 1e20;

constexpr const char* kKeyNames[] = {".kv_scale", ".k_scale", ".attn.k_scale", ".k_proj.k_scale",
                                     ".k_proj.output_scale"};
constexpr const char* kValueNames[] = {".v_scale", ".attn.v_scale", ".v_proj.v_scale",
                                       ".v_proj.output_scale"};
// These are for kernels that round queries and weights to 8 bits too.
constexpr const char* kUnusedNames[] = {".q_scale",        ".attn.q_scale",
                                        ".q_proj.q_scale", ".q_proj.output_scale",
                                        ".prob_scale",     ".prob_output_scale"};

bool is_scale(double value) { return value >= kLeastScale && value <= kMostScale; }

// 0 if there is none.
float largest_scale(const TensorIndex& tensors, const std::string& module,
                    std::span<const char* const> names) {
  float largest = 0;
  for (const char* name : names) {
    const auto entry = tensors.find(module + name);
    if (entry == tensors.end()) continue;
    const StoredTensor& tensor = entry->second;
    for (const float value : tensor.to_floats()) {
      if (!is_scale(value)) {
        throw Error("{}: {} holds {}, but a scale must be from {} to {}", tensor.file->path().string(),
                    tensor.name, value, kLeastScale, kMostScale);
      }
      largest = std::max(largest, value);
    }
  }
  return largest;
}

}  // namespace

void read_kv_scales(const TensorIndex& tensors, Inventory& inventory) {
  using Names = std::span<const char* const>;
  for (KvPool& pool : inventory.kv_pools) {
    for (const Names names : {Names(kKeyNames), Names(kValueNames), Names(kUnusedNames)}) {
      for (const char* name : names) inventory.unread_prefixes.push_back(pool.module + name);
    }
    if (!is_float8(pool.type)) continue;
    const float key = largest_scale(tensors, pool.module, kKeyNames);
    const float value = largest_scale(tensors, pool.module, kValueNames);
    pool.cache.scales = {key, value != 0 ? value : key};
  }
}

// {"model_type": ..., "kv_cache": {"dtype": "float8_e4m3fn", "scaling_factor": {RANK: {LAYER: SCALE}}}}
void read_kv_scales(const std::filesystem::path& file, const std::string& family, Inventory& inventory) {
  const Config root = Config::from_file(file);
  if (const std::string made_for = root.text("model_type", family); made_for != family)
    root.refuse("model_type", fmt::format("is {:?}, but the model's is {:?}", made_for, family));
  const Config section = root.required_section("kv_cache");
  if (const std::string type = section.text("dtype"); type != "float8_e4m3fn")
    section.refuse("dtype", fmt::format("is {:?}, not \"float8_e4m3fn\"", type));
  const Config ranks = section.required_section("scaling_factor");

  for (KvPool& pool : inventory.kv_pools) {
    if (pool.cache.first_position > 0) continue;  // such files leave out a draft head
    const size_t start = inventory.layers_prefix.size();
    const std::string layer = pool.module.substr(start, pool.module.find('.', start) - start);
    float largest = 0;
    for (int rank = 0; rank == 0 || ranks.has(std::to_string(rank)); ++rank) {
      const Config layers = ranks.required_section(std::to_string(rank));
      const double scale = layers.number(layer);
      if (!is_scale(scale))
        layers.refuse(layer, fmt::format("must be from {} to {}", kLeastScale, kMostScale));
      largest = std::max(largest, static_cast<float>(scale));
    }
    pool.cache.scales = {largest, largest};
  }
}

}  // namespace krait
