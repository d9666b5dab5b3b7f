#pragma once

#include <compare>
#include <cstddef>

#include "base/dtype.h"

// All that Krait asks of cuBLASLt, which is opened on first use. The tests' emulator implements it too.
namespace krait::cuda::blas {

inline constexpr size_t kWorkspaceBytes = 32 << 20;

// output[rows][outputs] = input[rows][inputs] weights[outputs][inputs]^T, summed in float32. Everything is
// row-major, with rows that are aligned to 16 bytes.
struct Product {
  struct Shape {
    DType type;  // of both operands, and of 16 bits
    int rows;
    int outputs;
    int inputs;
    int output_pitch;  // floats from one row to the next

    auto operator<=>(const Shape&) const = default;
  } shape;
  const void* input;
  const void* weights;
  float* output;
  bool accumulate;
  std::byte* workspace;
};

// False if the library is not installed, or has no kernel for the shape.
bool can_multiply(const Product::Shape& shape);

// On the driver's stream.
void multiply(const Product& product);

}  // namespace krait::cuda::blas
