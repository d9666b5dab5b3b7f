#pragma once

#include "checkpoint/gguf/gguf_model.h"

// What llama.cpp's converter did to a model, undone.
namespace krait {

// A config.json for the same model. Throws for an architecture that no family matches.
Json restore_config(const GgufModel& model);

// The tensors, as that config's family names and orders them.
TensorIndex restore_tensors(const GgufModel& model);

}  // namespace krait
