#pragma once

#include "base/error.h"

namespace krait {

// After this, nothing that the device holds or computes can be trusted.
class DeviceFailure : public Error {
 public:
  using Error::Error;
};

}  // namespace krait
