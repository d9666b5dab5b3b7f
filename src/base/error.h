#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace krait {

// A failure whose cause lies outside the program: a file, a flag, a request, the machine.
// The message is one line that names the cause, and is shown to the user as it is.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace krait
