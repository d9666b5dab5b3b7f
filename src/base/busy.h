#pragma once

#include "base/error.h"

namespace krait {

// The same request may succeed later.
class Busy : public Error {
 public:
  using Error::Error;
};

}  // namespace krait
