#include "backend/cuda/runtime/blas.h"

#include <numeric>
#include <vector>

#include "cuda/emulator/threads.h"

namespace krait::cuda::blas {
namespace {

std::vector<float> widened(DType type, const void* values, size_t count) {
  std::vector<float> floats(count);
  for (size_t i = 0; i < count; ++i)
    floats[i] = load_as_float(type, static_cast<const std::byte*>(values), i);
  return floats;
}

}  // namespace

// Refusing some shapes shows that Krait does without the library.
bool can_multiply(const Product::Shape& shape) { return shape.outputs % 2 == 0; }

void multiply(const Product& product) {
  if (reinterpret_cast<uintptr_t>(product.output) % 16 != 0 || product.shape.output_pitch % 4 != 0)
    emulator::fail("the output of a library's product is not aligned");
  emulator::submit([product] {
    const auto [type, rows, outputs, inputs, pitch] = product.shape;
    const std::vector<float> input = widened(type, product.input, static_cast<size_t>(rows) * inputs);
    const std::vector<float> weights = widened(type, product.weights, static_cast<size_t>(outputs) * inputs);
    for (int row = 0; row < rows; ++row) {
      const float* first = &input[row * inputs];
      for (int i = 0; i < outputs; ++i) {
        float& sum = product.output[row * pitch + i];
        sum = std::inner_product(first, first + inputs, &weights[i * inputs], product.accumulate ? sum : 0);
      }
    }
  });
}

}  // namespace krait::cuda::blas
