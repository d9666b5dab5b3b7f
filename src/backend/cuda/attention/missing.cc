#include "backend/cuda/operations.h"
#include "base/error.h"
namespace krait::cuda {
void attention(Context&, const AttentionOp&) { throw Error("this operation is not implemented for CUDA"); }
void latent_attention(Context&, const LatentAttentionOp&) {
  throw Error("this operation is not implemented for CUDA");
}
}  // namespace krait::cuda
