#include "models/mtp_head.h"

namespace krait {

MtpHead::MtpHead(Inventory& inventory, const MtpHost& host, const MtpNames& names)
    : host_(host),
      embedding_norm_(inventory, names.embedding_norm, host.sizes.hidden, host.norm),
      hidden_norm_(inventory, names.hidden_norm, host.sizes.hidden, host.norm),
      final_norm_(inventory, names.final_norm, host.sizes.hidden, host.norm),
      projection_(inventory, {{names.projection, host.sizes.hidden}}, 2 * host.sizes.hidden,
                  Scratch::kResidual),
      layers_(inventory, host.sizes.hidden, host.norm),
      rollback_(inventory.state_format.rollback),
      last_hidden_(&inventory.per_slot(DelayLine{host.sizes.hidden, rollback_}.slot_bytes())),
      joined_(&inventory.scratch(Scratch::kProjected, 2 * host.sizes.hidden)),
      normed_(&inventory.scratch(Scratch::kSharedInput, host.sizes.hidden)) {}

void MtpHead::follow(Device& device, Rows hidden, RmsNorm final_norm) const {
  const Rows normed = normed_->rows(hidden.count, hidden.width);
  device.copy(hidden, final_norm, normed);
  join(device, normed, normed);
  layers_.record(device, normed);
}

Rows MtpHead::forward(Device& device, int rows) const {
  const Rows hidden = layers_.residual(rows);
  if (host_.rotary) host_.rotary->update(device, rows);
  join(device, {}, hidden);
  layers_.forward(device, rows);
  device.copy(hidden, final_norm_.get(), hidden);
  device.remember(hidden, delay_line());
  return hidden;
}

LinearOp MtpHead::head(Rows hidden, Rows logits) const {
  return {.input = hidden, .weights = *host_.head, .output = logits};
}

DelayLine MtpHead::delay_line() const { return {host_.sizes.hidden, rollback_, last_hidden_->get()}; }

// Projects each token and the hidden state before it. Those of the step's own rows, if given, are remembered.
void MtpHead::join(Device& device, Rows hidden, Rows output) const {
  const int width = host_.sizes.hidden;
  const Rows joined = joined_->rows(output.count, 2 * width);
  const Rows tokens = joined.columns(0, width);
  const Rows earlier = joined.columns(width, width);
  device.embed(*host_.embedding, 1, tokens);
  device.copy(tokens, embedding_norm_.get(), tokens);
  device.recall(hidden, delay_line(), earlier);
  device.copy(earlier, hidden_norm_.get(), earlier);
  if (hidden.count > 0) device.remember(hidden, delay_line());
  LinearOp product = projection_.operation(joined, {});
  product.output = output;
  device.linear(product);
}

}  // namespace krait
