#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/quantized_reader.h"
#include "layers/inventory.h"
#include "models/random_weights.h"

namespace krait {

// How a part of a matrix is stored.
struct StoredForm {
  DType type = DType::kF32;  // unless it has a coding
  std::optional<Coding> coding;
  const QuantizedTensor* tensor = nullptr;  // null too if the form is only expected
  const BlockType* blocks = nullptr;
  bool reordered = false;  // the blocks' weights are not in the order of the inputs
};

// Finds, checks and reads what an inventory asks of a checkpoint.
class StoredWeights {
 public:
  // With no tensors it tells what to expect, from `quantization` and the `declared` type, and makes up
  // weights of that form.
  StoredWeights(std::filesystem::path checkpoint, TensorIndex tensors, QuantizationConfig quantization,
                DType declared);

  const TensorIndex& tensors() const { return tensors_; }
  bool has(std::string_view name) const;  // plain or quantized

  // Throws for the first tensor that is missing or does not fit. It comes before everything below.
  void check(const Inventory& inventory);
  void check_all_are_used(const Inventory& inventory) const;

  StoredForm form_of(const TensorPart& part, MatrixRole role) const;
  std::vector<float> values_of(const TensorPart& part) const;
  // Once for each part of each matrix. For kBlocks and scaled formats it gives codes, and otherwise numbers.
  RowSource take_rows(const TensorPart& part, MatrixRole role, WeightFormat format);

 private:
  struct Quantized {
    QuantizedTensor tensor;
    int parts_left = 0;
    std::shared_ptr<const QuantizedReader> reader;  // from the first part that is taken to the last
  };

  // For what is stored as a single tensor.
  const StoredTensor& find_single(const TensorPart& part) const;
  RowSource single_rows(const TensorPart& part, WeightFormat format) const;

  std::filesystem::path checkpoint_;
  TensorIndex tensors_;
  QuantizationConfig quantization_;
  DType declared_;
  RandomWeights random_;
  std::map<std::string, Quantized> quantized_;  // by the name that the plain tensor would have
};

}  // namespace krait
