#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ops/linear.h"

namespace krait {

// What a matrix is for, which decides how far it may be quantized.
enum class MatrixRole : uint8_t {
  kProjection,
  kGate,       // a few rows that steer a recurrence: never quantized, and fed float32
  kEmbedding,  // only looked up
  kHead,       // also looked up, if tied
};

struct TensorName {
  std::string name;
  std::vector<int64_t> shape;
};

struct WeightMatrix {
  std::vector<TensorName> parts;  // stacked by rows
  MatrixRole role = MatrixRole::kProjection;
  Matrix packed;
};

struct WeightVector {
  std::vector<TensorName> parts;                    // joined end to end
  std::function<void(std::vector<float>&)> adjust;  // optional; with no parts it makes the values
  const float* data = nullptr;
};

// Device memory for each KV page, state slot or row of a step.
struct Pool {
  size_t unit_bytes = 0;
  std::byte* data = nullptr;

  Rows rows(int count, int width) const { return {reinterpret_cast<float*>(data), count, width}; }
};

// Activations that last only while one layer runs. All layers share them.
enum class Scratch : uint8_t { kResidual, kRotary, kProjected, kGates, kMixed };

// Everything that a model needs on its device. Layers list their needs as they are built and keep the
// references that come back; loading fills those in later. So a model can be sized, and checked against
// its checkpoint, before any weight is read.
struct Inventory {
  std::deque<WeightMatrix> matrices;
  std::deque<WeightVector> vectors;
  std::deque<Pool> page_pools;
  std::deque<Pool> slot_pools;
  std::map<Scratch, Pool> row_pools;

  const Matrix& matrix(std::vector<TensorName> parts, MatrixRole role = MatrixRole::kProjection,
                       bool gated = false);
  const WeightVector& vector(std::vector<TensorName> parts,
                             std::function<void(std::vector<float>&)> adjust = {});
  const Pool& per_page(size_t bytes) { return page_pools.emplace_back(Pool{bytes}); }
  const Pool& per_slot(size_t bytes) { return slot_pools.emplace_back(Pool{bytes}); }
  const Pool& scratch(Scratch use, int width);
};

}  // namespace krait
