#include "backend/cuda/recurrence/recurrence.h"

namespace krait::cuda {

bool has_chunk_kernels(const Context& /*context*/, const Recurrence& /*op*/) { return false; }
void scan_chunks(Context& /*context*/, const Recurrence& /*op*/) {}

}  // namespace krait::cuda
