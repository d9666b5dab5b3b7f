#pragma once

#include "base/precision.h"
#include "models/stored_weights.h"
#include "ops/device.h"

namespace krait {

// Fills in the shapes of matrix.pieces. Parts that no one format holds become separate pieces. A GPU gets
// GGUF's blocks as float16.
void plan_packing(WeightMatrix& matrix, const StoredWeights& stored, const Precision& precision, bool on_gpu);

// Packs the pieces as planned, and sets matrix.packed.
void pack(WeightMatrix& matrix, StoredWeights& stored, Device& device);

}  // namespace krait
