#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/precision.h"
#include "models/model.h"
#include "models/stored_weights.h"

namespace krait {

struct ModelSource {
  std::filesystem::path checkpoint;
  std::string config_overrides;  // a JSON object, or empty
  Precision precision;
  std::optional<std::filesystem::path> kv_scales_file;
  bool dummy = false;  // make up the weights
  bool mtp = false;    // load the head for multi-token prediction too
  bool on_gpu = false;
};

// With `--quantization fp8` told apart: it quantizes a plain checkpoint, and only names the scheme of
// another.
Precision precision_of(const ModelSource& source);

// Bytes of device memory, and the work of one token.
struct ModelFootprint {
  size_t weights = 0;
  size_t per_page = 0;
  size_t per_slot = 0;
  size_t per_int8_slot = 0;
  size_t per_row = 0;             // activations of each token in a step
  size_t layer_weight_count = 0;  // multiply-adds for each token, less the mixers' own
  size_t head_weight_count = 0;   // and for each row of logits
};

// A model that is built and sized, but has no memory until load().
class Blueprint {
 public:
  enum class Weights : uint8_t {
    kRequired,  // every tensor is checked against the config
    kIfPresent  // a folder with config.json alone will do, for sizing
  };

  Blueprint(const ModelSource& source, Weights weights);

  const std::string& family() const { return family_; }
  const Model& model() const { return *model_; }
  bool is_quantized() const;  // as stored
  ModelFootprint footprint() const;
  size_t streamed_bytes(int tokens) const;            // of the matrices, what a step of so many tokens reads
  DeviceLimits measure_limits(Device& device) const;  // on the loaded weights

  const std::deque<SlotPool>& slot_pools() const { return inventory_.slot_pools; }

  // Packs the weights onto the device. The model takes the start of each of `pages` and `slots`, and reserves
  // activations for `rows`. Reports the share done, from 0 to 1.
  void load(Device& device, Strided pages, Strided slots, int rows,
            const std::function<void(double)>& progress);

 private:
  std::unique_ptr<StoredWeights> stored_;  // until load()
  std::string family_;
  Inventory inventory_;
  std::unique_ptr<Model> model_;
};

}  // namespace krait
