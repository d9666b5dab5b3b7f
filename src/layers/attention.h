#pragma once

#include <optional>
#include <string>

#include "layers/layer.h"
#include "layers/projection.h"
#include "layers/rotary.h"

namespace krait {

// Of modules within the layer.
struct AttentionNames {
  std::string out = "o_proj";
  std::string query_norm = "q_norm";
  std::string key_norm = "k_norm";
};

struct AttentionConfig {
  int hidden = 0;
  AttentionShape shape;
  bool bias = false;
  std::optional<NormStyle> head_norm;  // of each query and key
  AttentionNames names;
  std::optional<float> score_scale;  // by default head_dim^-1/2
  float input_scale = 1;
  float key_scale = 1;
  float output_scale = 1;
};

// Grouped-query attention over a paged KV cache.
class Attention final : public Layer {
 public:
  Attention(Inventory& inventory, const std::string& module, const AttentionConfig& config,
            std::optional<Rotary> rotary);

  void forward(Device& device, Rows input, const Norm& norm) const override;
  void record(Device& device, Rows input, const Norm& norm) const override;

 private:
  void attend(Device& device, Rows input, const Norm& norm, Rows output) const;

  AttentionShape shape_;
  Projection qkv_;
  Projection out_;
  Norm query_norm_;
  Norm key_norm_;
  std::optional<Rotary> rotary_;
  float score_scale_;
  const KvPool* cache_;
  const Pool* mixed_;
};

}  // namespace krait
