#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layers/layer.h"
#include "layers/projection.h"
#include "layers/rotary.h"

namespace krait {

struct LatentAttentionConfig {
  int hidden = 0;
  LatentShape shape;
  int query_rank = 0;  // 0 projects the queries in one step
  bool bias = false;
  NormStyle latent_norm;  // of both low-rank steps
  float scale = 1;        // of the scores
  bool stored_by_head =
      false;  // as in GGUF, k_b_proj has each K_h transposed and v_b_proj each V_h, in the place of kv_b_proj
  LatentPath path = LatentPath::kCheaper;
};

// Multi-head latent attention over a paged cache. With no `rotary` the shared key is used as it is.
class LatentAttention final : public Layer {
 public:
  LatentAttention(Inventory& inventory, const std::string& module, const LatentAttentionConfig& config,
                  std::optional<Rotary> rotary);

  void forward(Device& device, Rows input, const Norm& norm) const override;
  void record(Device& device, Rows input, const Norm& norm) const override;

 private:
  void attend(Device& device, Rows queries, Rows latents, Rows output) const;

  LatentShape shape_;
  float scale_;
  LatentPath path_;
  Projection query_;
  Norm query_norm_;
  std::optional<Projection> query_up_;
  Projection latent_;
  Norm latent_norm_;
  const Matrix* expansion_;
  std::vector<const Matrix*> key_absorbers_;
  std::vector<const Matrix*> value_expanders_;
  Projection out_;
  std::optional<Rotary> rotary_;
  const KvPool* cache_;
  const Pool* mixed_;
};

}  // namespace krait
