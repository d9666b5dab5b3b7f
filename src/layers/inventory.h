#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/kv_cache.h"
#include "ops/linear.h"
#include "ops/recurrence.h"

namespace krait {

// What a matrix is for, which decides how far it may be quantized.
enum class MatrixRole : uint8_t {
  kProjection,
  kGate,       // a few rows that steer a recurrence: never quantized, and fed float32
  kLatent,     // rebuilds keys and values, and is small: never below 8 bits
  kEmbedding,  // only looked up
  kHead,       // also looked up, if tied
};

// A stored tensor, or some of its rows. The last dimension is the columns, and the others together are the
// rows; a vector is one column.
struct TensorPart {
  std::string name;
  std::vector<int64_t> shape;  // of the whole tensor
  int first_row = 0;
  int row_count = 0;        // 0 for all
  bool transposed = false;  // those rows become the matrix's inputs

  int64_t columns() const { return shape.size() > 1 ? shape.back() : 1; }
  int64_t elements() const;
  int64_t rows() const { return row_count > 0 ? row_count : elements() / columns(); }
  int matrix_rows() const { return static_cast<int>(transposed ? columns() : rows()); }
};

struct WeightMatrix {
  std::vector<TensorPart> parts;  // stacked by rows
  MatrixRole role = MatrixRole::kProjection;
  Matrix packed;
  double use = 1;              // the chance that a token needs it, which is below 1 for an expert
  std::vector<Matrix> pieces;  // what holds its weights: one, unless its parts differ in format
};

struct WeightVector {
  std::vector<TensorPart> parts;                    // joined end to end
  std::function<void(std::vector<float>&)> adjust;  // optional; with no parts it makes the values
  const float* data = nullptr;
};

// Device memory for each row of a step.
struct Pool {
  size_t unit_bytes = 0;
  std::byte* data = nullptr;

  Rows rows(int count, int width) const { return {reinterpret_cast<float*>(data), count, width}; }
};

// One attention layer's part of each page.
struct KvPool {
  size_t unit_bytes = 0;
  std::string module;
  KvType type = KvType::kBF16;
  KvCache cache;

  const KvCache& get() const { return cache; }
};

// One layer's part of each slot.
struct SlotPool {
  size_t unit_bytes = 0;
  std::optional<RecurrenceShape> recurrence;
  Strided slots;

  Strided get() const { return slots; }
  size_t int8_bytes() const { return recurrence ? recurrence->int8_slot_bytes() : unit_bytes; }
};

// Activations that last only while one layer runs. All layers share them.
enum class Scratch : uint8_t {
  kResidual,
  kSharedInput,  // of layers that run side by side
  kRotary,
  kProjected,
  kGates,
  kDecays,
  kOutputGates,
  kLatent,
  kMixed,
  kExpertInput,
  kExpertHidden,
  kExpertResults,
};

// Everything that a model needs on its device. Layers list their needs as they are built and keep the
// references that come back; loading fills those in later. So a model can be sized, and checked against
// its checkpoint, before any weight is read.
struct Inventory {
  StateFormat state_format;
  std::deque<WeightMatrix> matrices;
  std::deque<WeightVector> vectors;
  std::deque<KvPool> kv_pools;
  std::deque<SlotPool> slot_pools;
  std::map<Scratch, Pool> row_pools;
  // A stored tensor under `layers_prefix` that nothing asked for is a mismatch, unless it is under one of
  // `unread_prefixes`.
  std::string layers_prefix;
  std::vector<std::string> unread_prefixes;
  // Once a head for multi-token prediction has begun, a tensor that it needs. All that is listed later is its
  // own.
  std::string mtp_tensor;

  const Matrix& matrix(std::vector<TensorPart> parts, MatrixRole role = MatrixRole::kProjection,
                       bool gated = false, double use = 1);
  const WeightVector& vector(std::vector<TensorPart> parts,
                             std::function<void(std::vector<float>&)> adjust = {});
  const KvPool& kv_cache(const std::string& module, const KvShape& shape);
  const SlotPool& per_slot(size_t bytes) { return slot_pools.emplace_back(SlotPool{bytes}); }
  const SlotPool& recurrent_state(RecurrenceShape shape);
  const Pool& scratch(Scratch use, int width, int rows_per_token = 1);
};

}  // namespace krait
