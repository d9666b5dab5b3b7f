#pragma once

#include "backend/cuda/attention/attend.h"

namespace krait::cuda {

// Vectors of one kind, for some heads of each row.
struct VectorSource {
  HeadVectors vectors;
  int heads = 0;
  int width = 0;
  RmsNorm norm;
  int norm_width = 0;      // the norm is of this many leading elements
  int first_rotated = -1;  // or -1 for no rotation
  HeadVectors tails;       // the last tail_width elements come from here
  int tail_width = 0;
};

// Normalizes and rotates vectors. Keys and values go to their pages, and queries to `prepared_queries`.
struct Prepare {
  PagedKv kv;
  RowRange rows;  // of the step, or positions if the cache has no table
  Rows rotary;    // for all rows of the step
  bool interleaved = false;
  VectorSource queries;
  VectorSource keys;
  VectorSource values;
  HeadVectors prepared_queries;
};

void prepare(Context& context, const Prepare& op);

}  // namespace krait::cuda
