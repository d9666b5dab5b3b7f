#include "backend/cuda/operations.h"
#include "base/error.h"
namespace krait::cuda {
void gated_delta(Context&, const GatedDeltaOp&) { throw Error("this operation is not implemented for CUDA"); }
void mamba2(Context&, const Mamba2Op&) { throw Error("this operation is not implemented for CUDA"); }
void short_convolution(Context&, const ShortConvolutionOp&) {
  throw Error("this operation is not implemented for CUDA");
}
void int8_slot(Context&, const Int8SlotOp&) { throw Error("this operation is not implemented for CUDA"); }
}  // namespace krait::cuda
