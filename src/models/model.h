#pragma once

#include <memory>

#include "checkpoint/config.h"
#include "layers/inventory.h"
#include "ops/device.h"

namespace krait {

struct ModelSizes {
  int vocab = 0;
  int hidden = 0;
  int context_length = 0;
};

class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelSizes& sizes() const = 0;

  // Runs the device's current step, and returns the last hidden state of each of its rows.
  virtual Rows forward(Device& device, int rows) const = 0;
  // The product that turns some of those into logits.
  virtual LinearOp head(Rows hidden, Rows logits) const = 0;

  // The checkpoint's head for multi-token prediction, if it was asked for. forward() keeps it up to date.
  virtual const Model* mtp_head() const { return nullptr; }
};

// What a family builds its model from.
struct ModelSpec {
  Config config;  // of the text model
  KvType kv_type = KvType::kBF16;
  bool wants_mtp = false;
  bool deterministic = false;
  // Some checkpoints that tie the head store it as well. If it differs from the embedding, it is used.
  std::function<bool(std::string_view head, std::string_view embedding, bool by_default)> is_tied;
  // For choosing between two spellings. With config.json alone it knows of no tensor.
  std::function<bool(std::string_view name)> has_tensor;
};

// Builds a model and lists its needs in `inventory`. An option that would change the results and is not
// implemented throws an Error that names it.
using ModelBuilder = std::unique_ptr<Model> (*)(const ModelSpec& spec, Inventory& inventory);

// Throws for a `model_type` that Krait does not run.
ModelBuilder find_family(const std::string& model_type);

}  // namespace krait
