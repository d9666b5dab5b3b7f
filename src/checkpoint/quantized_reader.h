#pragma once

#include <span>
#include <vector>

#include "checkpoint/quantized_tensor.h"

namespace krait {

// Gives any layout's codes row by row. It holds the scales in memory, and the codes too where the file has
// them input by input. Several threads may call it at once.
class QuantizedReader {
 public:
  static constexpr int kMiddle = 8;  // the zero of a tensor that stores none

  explicit QuantizedReader(const QuantizedTensor& tensor);

  // Whole rows of bytes, or of nibbles in int32s. Code i goes with input order()[i], if there is an order.
  void read(int first_row, std::span<std::byte> out) const;
  std::span<const int32_t> order() const { return order_; }

  // weight = scale * (code - zero)
  float scale(int row, int code_index) const;
  int zero(int row, int code_index) const;

 private:
  int group_of(int code_index) const;
  void read_order();
  void transpose(int first_row, int count, uint32_t* out) const;

  const QuantizedTensor& tensor_;
  size_t groups_;     // in a row
  size_t row_words_;  // of 4-bit codes
  std::vector<float> scales_;
  std::vector<uint32_t> zeros_;
  std::vector<uint32_t> codes_;
  std::vector<int32_t> order_;
};

}  // namespace krait
