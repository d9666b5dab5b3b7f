#include "backend/cuda/operations.h"
#include "base/error.h"
namespace krait::cuda {
Matrix pack(Context&, const MatrixShape&, std::span<const RowSource>) {
  throw Error("this operation is not implemented for CUDA");
}
void embed(Context&, const Matrix&, float, Rows) {
  throw Error("this operation is not implemented for CUDA");
}
void linears(Context&, std::span<const LinearOp>) {
  throw Error("this operation is not implemented for CUDA");
}
void experts(Context&, const ExpertsOp&) { throw Error("this operation is not implemented for CUDA"); }
}  // namespace krait::cuda
