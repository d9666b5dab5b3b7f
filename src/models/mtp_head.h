#pragma once

#include <optional>
#include <string>

#include "layers/projection.h"
#include "layers/rotary.h"
#include "models/layer_stack.h"
#include "models/model.h"

namespace krait {

// Of modules.
struct MtpNames {
  std::string embedding_norm;
  std::string hidden_norm;
  std::string projection;
  std::string final_norm;
};

// What a head shares with its model.
struct MtpHost {
  ModelSizes sizes;
  NormStyle norm;
  const Matrix* embedding;
  const Matrix* head;
  std::optional<Rotary> rotary;
};

// A head for multi-token prediction. From a token and the hidden state of the position before it, one block
// makes a hidden state of its own, which predicts the next token and stands in for the model's in the next
// draft.
//
// The block's key and value are filed under the token's position, not the hidden state's. They then depend on
// no later token, and can be shared like the model's own; the hidden state that a cache hit ends with is in
// the slot. Position 0 has no entry.
class MtpHead final : public Model {
 public:
  MtpHead(Inventory& inventory, const MtpHost& host, const MtpNames& names);

  LayerStack& layers() { return layers_; }

  // Takes in a step of the model, given its hidden states before its final norm, and leaves those as they
  // are.
  void follow(Device& device, Rows hidden, RmsNorm final_norm) const;

  const ModelSizes& sizes() const override { return host_.sizes; }
  // Each sequence has one row.
  Rows forward(Device& device, int rows) const override;
  LinearOp head(Rows hidden, Rows logits) const override;

 private:
  DelayLine delay_line() const;
  void join(Device& device, Rows hidden, Rows output) const;

  MtpHost host_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  Norm final_norm_;
  Projection projection_;
  LayerStack layers_;
  int rollback_;
  const SlotPool* last_hidden_;
  const Pool* joined_;
  const Pool* normed_;
};

}  // namespace krait
