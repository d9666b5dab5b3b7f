#include "backend/cuda/operations.h"
#include "base/error.h"
namespace krait::cuda {
void choose_tokens(Context&, Rows, std::span<const TokenQuery>, std::span<TokenLogprob>) {
  throw Error("this operation is not implemented for CUDA");
}
}  // namespace krait::cuda
