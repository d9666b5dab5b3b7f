#pragma once

#include <span>

#include "backend/cuda/context.h"

namespace krait::cuda {

// Multiplies each head's columns by that head's own matrix, in one launch. Head h reads the input from column
// h * input_step on, and writes exactly its matrix's outputs from column h * output_step on. Columns may have
// any alignment.
void head_products(Context& context, Rows input, int input_step, std::span<const Matrix* const> matrices,
                   Rows output, int output_step);

}  // namespace krait::cuda
