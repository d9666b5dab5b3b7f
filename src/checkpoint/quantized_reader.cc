#include "checkpoint/quantized_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace krait {
namespace {

using Layout = QuantizedTensor::Layout;

constexpr int kPerWord = QuantizedTensor::kPerWord;

uint32_t nibble(uint32_t word, size_t index) { return word >> (index % kPerWord * 4) & 15; }

// The nibble of an AWQ word that holds a row.
constexpr int awq_place(int row) { return row % kPerWord / 2 + row % 2 * 4; }

// Nibble j of word i changes places with nibble i of word j.
void transpose_nibbles(uint32_t (&words)[kPerWord]) {
  const auto swap_blocks = [&](int side, uint32_t mask) {
#pragma GCC unroll 8
    for (int i = 0; i < kPerWord; ++i) {
      if ((i & side) != 0) continue;
      const uint32_t difference = (words[i] >> (4 * side) ^ words[i + side]) & mask;
      words[i + side] ^= difference;
      words[i] ^= difference << (4 * side);
    }
  };
  swap_blocks(4, 0x0000FFFF);
  swap_blocks(2, 0x00FF00FF);
  swap_blocks(1, 0x0F0F0F0F);
}

}  // namespace

QuantizedReader::QuantizedReader(const QuantizedTensor& tensor)
    : tensor_(tensor),
      groups_(tensor.groups()),
      row_words_(ceil_div(tensor.inputs, kPerWord)),
      scales_(tensor.scales->to_floats()) {
  if (!std::ranges::all_of(scales_, [](float scale) { return std::isfinite(scale); }))
    tensor.scales->refuse("holds a scale that is not a finite number");
  if (tensor.zeros != nullptr) zeros_ = tensor.zeros->to_words();
  for (uint32_t& word : zeros_) {
    word = tensor.true_zeros(word);
    if (!tensor.coding.zero_points && word != QuantizedTensor::kMiddleZeros)
      tensor.zeros->refuse("holds zero points, but config.json calls the weights symmetric");
  }
  if (tensor.group_index != nullptr) read_order();
  if (tensor.is_input_major()) codes_ = tensor.codes->to_words();
}

// Sorts the inputs by group, which gives each group consecutive codes.
void QuantizedReader::read_order() {
  const std::vector<uint32_t> groups = tensor_.group_index->to_words();
  // compressed-tensors fills it with -1 until it is used.
  if (std::ranges::count(groups, UINT32_MAX) == tensor_.inputs) return;
  const size_t group_size = groups_ == 1 ? groups.size() : tensor_.coding.block_inputs;
  std::vector<size_t> filled(groups_);
  std::vector<int32_t> order(groups.size());
  for (int32_t input = 0; const uint32_t group : groups) {
    if (group >= groups_ || filled[group] == std::min(group_size, order.size() - group * group_size))
      tensor_.group_index->refuse(fmt::format("does not divide the inputs into groups of {}", group_size));
    order[group * group_size + filled[group]++] = input++;
  }
  if (tensor_.coding.reordered) order_ = std::move(order);
}

void QuantizedReader::transpose(int first_row, int count, uint32_t* out) const {
  const size_t rows = tensor_.rows;
  const size_t stride = ceil_div(rows, kPerWord);
  for (size_t word = 0; word < row_words_; ++word) {
    if (tensor_.layout == Layout::kGptq) {
      for (int i = 0; i < count; ++i) out[i * row_words_ + word] = codes_[word * rows + first_row + i];
      continue;
    }
    const size_t inputs = std::min<size_t>(kPerWord, tensor_.inputs - word * kPerWord);
    for (int row = first_row / kPerWord * kPerWord; row < first_row + count; row += kPerWord) {
      uint32_t square[kPerWord];
      for (size_t i = 0; i < kPerWord; ++i)
        square[i] = i < inputs ? codes_[(word * kPerWord + i) * stride + row / kPerWord] : 0;
      transpose_nibbles(square);
      for (int i = std::max(row, first_row); i < std::min(row + kPerWord, first_row + count); ++i)
        out[(i - first_row) * row_words_ + word] = square[awq_place(i - row)];
    }
  }
}

void QuantizedReader::read(int first_row, std::span<std::byte> out) const {
  if (tensor_.layout == Layout::kFP8)
    return tensor_.codes->read(static_cast<uint64_t>(first_row) * tensor_.inputs, out);
  std::vector<uint32_t> words(out.size() / sizeof(uint32_t));
  if (tensor_.is_input_major()) {
    transpose(first_row, static_cast<int>(words.size() / row_words_), words.data());
  } else {
    tensor_.codes->read(first_row * row_words_ * sizeof(uint32_t), std::as_writable_bytes(std::span(words)));
  }
  if (!order_.empty()) {
    std::vector<uint32_t> stored(row_words_);
    for (uint32_t* row = words.data(); row < words.data() + words.size(); row += row_words_) {
      std::copy_n(row, row_words_, stored.begin());
      for (size_t first = 0; first < order_.size(); first += kPerWord) {
        uint32_t word = 0;
        for (size_t i = std::min(first + kPerWord, order_.size()); i-- > first;)
          word = word << 4 | nibble(stored[static_cast<size_t>(order_[i]) / kPerWord], order_[i]);
        row[first / kPerWord] = word;
      }
    }
  }
  std::memcpy(out.data(), words.data(), out.size());
}

int QuantizedReader::group_of(int code_index) const {
  return groups_ == 1 ? 0 : code_index / tensor_.coding.block_inputs;
}

float QuantizedReader::scale(int row, int code_index) const {
  const size_t group = group_of(code_index);
  if (tensor_.is_input_major()) return scales_[group * tensor_.rows + row];
  const int block_rows = tensor_.coding.block_rows;
  if (block_rows == 1) return scales_[row * groups_ + group];
  const int block = block_rows == Coding::kWhole ? 0 : row % tensor_.rows / block_rows;
  return scales_[(row / tensor_.rows * tensor_.row_blocks() + block) * groups_ + group];
}

int QuantizedReader::zero(int row, int code_index) const {
  if (zeros_.empty()) return kMiddle;
  const size_t group = group_of(code_index);
  const size_t word = tensor_.is_input_major() ? group * ceil_div(tensor_.rows, kPerWord) + row / kPerWord
                                               : row / kPerWord * groups_ + group;
  return static_cast<int>(nibble(zeros_[word], tensor_.layout == Layout::kAwq ? awq_place(row) : row));
}

}  // namespace krait
