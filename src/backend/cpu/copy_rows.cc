#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/copy_rows.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

void run_copy_rows(Context& context, Rows input, RmsNorm norm, Rows output) {
  context.pool.run(input.count, [&](int row, int /*thread*/) HWY_ATTR {
    normalize(input.row(row), norm, input.width, output.row(row));
  });
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_copy_rows);
void copy_rows(Context& context, Rows input, RmsNorm norm, Rows output) {
  HWY_DYNAMIC_DISPATCH(run_copy_rows)(context, input, norm, output);
}

}  // namespace krait::cpu
#endif
