#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "layers/inventory.h"

namespace krait {

// Made-up weights, for timing a model without its checkpoint. Each row is a window on a small pool, so they
// load as fast as memory copies. They are the same in every run and on every device.
//
// A layer adds little to the residual stream, which so stays finite and keeps its token's own direction. That
// spreads the tokens evenly over the experts.
class RandomWeights {
 public:
  static std::vector<float> values_of(const TensorPart& part);

  // For a scaled format it gives codes, and otherwise numbers of `type`.
  RowSource rows_of(const TensorPart& part, MatrixRole role, WeightFormat format, DType type);

 private:
  using Bytes = std::shared_ptr<const std::vector<std::byte>>;

  Bytes numbers(DType type, float deviation);
  Bytes codes(bool int4);

  std::map<std::pair<DType, float>, Bytes> numbers_;
  Bytes codes_[2];
};

}  // namespace krait
