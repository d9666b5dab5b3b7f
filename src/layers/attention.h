#pragma once

#include <optional>
#include <string>

#include "layers/layer.h"
#include "layers/projection.h"
#include "layers/rotary.h"

namespace krait {

struct AttentionConfig {
  int hidden = 0;
  AttentionShape shape;
  bool bias = false;
  std::optional<NormStyle> head_norm;  // of each query and key
};

// Grouped-query attention over a paged KV cache.
class Attention final : public Layer {
 public:
  Attention(Inventory& inventory, const std::string& module, const AttentionConfig& config, Rotary rotary);

  void forward(Device& device, Rows input, const Norm& norm) const override;

 private:
  AttentionShape shape_;
  Projection qkv_;
  Projection out_;
  Norm query_norm_;
  Norm key_norm_;
  Rotary rotary_;
  const Pool* pages_;
  const Pool* mixed_;
};

}  // namespace krait
