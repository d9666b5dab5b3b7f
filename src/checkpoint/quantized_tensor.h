#pragma once

#include <optional>
#include <string>

#include "base/arithmetic.h"
#include "checkpoint/quantization_config.h"
#include "checkpoint/stored_tensor.h"

namespace krait {

// The stored tensors that stand for one tensor of weights, [stack..., rows, inputs], with their shapes
// checked.
struct QuantizedTensor {
  // With G groups in a row. An int32 holds eight nibbles, the lowest first.
  enum class Layout : uint8_t {
    kFP8,         // codes [rows][inputs], scales [blocks of rows][G]
    kCompressed,  // codes [rows][inputs / 8], scales [rows][G], zeros [rows / 8][G]
    kGptq,        // codes [inputs / 8][rows], scales [G][rows], zeros [G][rows / 8]
    kAwq,         // codes [inputs][rows / 8], the rest as GPTQ; an int32 has rows 0 2 4 6 1 3 5 7
  };

  static constexpr int kPerWord = 8;
  static constexpr uint32_t kMiddleZeros = 0x88888888;

  // The tensor that holds 4-bit codes in the place of `name`, or null.
  static const StoredTensor* find_packed(const TensorIndex& tensors, std::string_view name);

  // Nothing if `name` is not stored quantized. Throws if a tensor is missing or does not fit.
  static std::optional<QuantizedTensor> find(const TensorIndex& tensors, const QuantizationConfig& config,
                                             const std::string& name, const TensorShape& shape);

  // Eight zero points as the codes count, from an int32 of `zeros`. The first GPTQ format subtracts from the
  // whole word, so a zero point of 0 borrows from its neighbour.
  uint32_t true_zeros(uint32_t stored) const { return zeros_less_one ? stored + 0x11111111 : stored; }

  // Whether the codes of a row are in the same order in both.
  bool has_order_of(const QuantizedTensor& other) const;

  bool is_input_major() const { return layout == Layout::kGptq || layout == Layout::kAwq; }
  int groups() const { return blocks_in(inputs, coding.block_inputs); }
  int row_blocks() const { return blocks_in(rows, coding.block_rows); }
  static int blocks_in(int length, int block) {
    return block == Coding::kWhole ? 1 : ceil_div(length, block);
  }

  Layout layout = Layout::kFP8;
  Coding coding;
  int rows = 0;
  int inputs = 0;
  bool zeros_less_one = false;
  const StoredTensor* codes = nullptr;
  const StoredTensor* scales = nullptr;
  const StoredTensor* zeros = nullptr;        // optional
  const StoredTensor* group_index = nullptr;  // optional: the group of each input
};

}  // namespace krait
