#pragma once

#include "backend/cuda/linear/product.h"

// Choice j of row r is number r * chosen + j, which is also its row in the experts' scratch.
namespace krait::cuda {

struct Routes {
  const float* weights = nullptr;  // of each choice
  const RowGroup* groups = nullptr;
  const int32_t* members = nullptr;
  int group_count = 0;  // at most
};

// Chooses each row's experts, and sorts the choices into groups of up to `group_rows`, in the experts' order.
// Which group a choice falls into may differ from run to run.
Routes route(Context& context, const ExpertsOp& op, int group_rows);

// Adds up each row's weighted results. With `rounded`, their rows hold bfloat16.
void mix_results(Context& context, const ExpertsOp& op, const Routes& routes, bool rounded);

}  // namespace krait::cuda
