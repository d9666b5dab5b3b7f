#include "checkpoint/stored_tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"

namespace krait {

DType StoredTensor::type() const {
  if (type_name == "BF16") return DType::kBF16;
  if (type_name == "F16") return DType::kF16;
  if (type_name == "F32") return DType::kF32;
  refuse(fmt::format("has type {:?}, not BF16, F16 or F32", type_name));
}

void StoredTensor::refuse(std::string_view complaint) const {
  throw Error("{}: {} {}", file->path().string(), name, complaint);
}

void StoredTensor::read(uint64_t first_byte, std::span<std::byte> out) const {
  if (row_order.empty()) return file->read_at(offset + first_byte, out);
  const uint64_t row_bytes = bytes / row_order.size();
  while (!out.empty()) {
    const size_t row = first_byte / row_bytes;
    size_t end = row + 1;  // of the rows that lie together
    while (end < row_order.size() && row_order[end] == row_order[end - 1] + 1) ++end;
    const size_t count = std::min<uint64_t>(out.size(), end * row_bytes - first_byte);
    file->read_at(offset + row_order[row] * row_bytes + first_byte % row_bytes, out.first(count));
    first_byte += count;
    out = out.subspan(count);
  }
}

void StoredTensor::check_shape(const TensorShape& wanted) const {
  TensorShape expected = wanted;
  if (squeezed) std::erase(expected, 1);
  if (shape == expected) return;
  refuse(fmt::format("has shape {}, but {} calls for {}", shape, squeezed ? "the metadata" : "config.json",
                     expected));
}

void StoredTensor::check(const TensorShape& wanted, size_t element_bytes) const {
  check_shape(wanted);
  if (bytes != std::accumulate(shape.begin(), shape.end(), element_bytes, std::multiplies()))
    refuse(fmt::format("has {} bytes, which does not fit its shape and type", bytes));
}

std::vector<uint32_t> StoredTensor::to_words(size_t most) const {
  std::vector<uint32_t> words(std::min<uint64_t>(most, ceil_div(bytes, sizeof(uint32_t))));
  const std::span out = std::as_writable_bytes(std::span(words));
  read(0, out.first(std::min<uint64_t>(out.size(), bytes)));
  return words;
}

std::vector<float> StoredTensor::to_floats() const {
  std::vector<std::byte> raw(bytes);
  read(0, raw);
  std::vector<float> values(blocks != nullptr ? bytes / blocks->bytes * blocks->weights()
                                              : bytes / size_of(type()));
  if (blocks != nullptr) {
    dequantize_blocks(*blocks, raw.data(), values);
  } else {
    const DType stored = type();
    for (size_t i = 0; i < values.size(); ++i) values[i] = load_as_float(stored, raw.data(), i);
  }
  if (restore != nullptr) std::ranges::transform(values, values.begin(), restore);
  return values;
}

bool StoredTensor::equals(const StoredTensor& other) const {
  if (type_name != other.type_name || shape != other.shape || bytes != other.bytes) return false;
  std::string mine;
  std::string theirs;
  for (uint64_t done = 0; done < bytes && mine == theirs; done += mine.size()) {
    mine.resize(std::min<uint64_t>(bytes - done, 1 << 18));
    theirs.resize(mine.size());
    read(done, std::as_writable_bytes(std::span(mine)));
    other.read(done, std::as_writable_bytes(std::span(theirs)));
  }
  return mine == theirs;
}

}  // namespace krait
