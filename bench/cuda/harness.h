#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "backend/cuda/operations.h"

// Benchmarks of single operations on a GPU. Each file adds groups of them.
namespace krait::cuda::bench {

// Define one at namespace scope. The group gets a context of its own.
struct Group {
  Group(std::string name, std::function<void(Context&)> run);
};

// The least that one call must do.
struct Cost {
  double bytes = 0;
  double multiply_adds = 0;
};

// Times all that `work` launches, as one graph, and prints a row for one of its `calls`. The calls should go
// through more memory than the cache holds, and `work` must not flush. Returns the seconds of one call.
double report(Context& context, std::string_view name, Cost cost, int calls,
              const std::function<void()>& work);

// Normal numbers.
std::byte* random_array(Context& context, DType type, size_t count, float deviation = 1);
const float* random_floats(Context& context, size_t count, float deviation = 1);
Rows random_rows(Context& context, int count, int width, float deviation = 1);
RowSource random_source(int rows, float deviation);

}  // namespace krait::cuda::bench
