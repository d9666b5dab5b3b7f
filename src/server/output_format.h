#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "grammar/patterns.h"
#include "server/field.h"
#include "server/service.h"

namespace krait {

// What a request says that its answer must match.
class OutputFormat {
 public:
  // SGLang's json_schema, regex, ebnf and structural_tag, and OpenAI's response_format.
  explicit OutputFormat(const Field& fields);

  // An object with a "type", in the shape of any of the APIs.
  void read_typed(const Field& format);

  const std::optional<Pattern>& pattern() const { return pattern_; }

 private:
  void set(const Field& from, Pattern pattern);

  std::optional<Pattern> pattern_;
  std::string place_;  // in the request
};

// Keeps the request's outputs to the pattern, if there is one. Waits while it is compiled.
void constrain(const Service& service, const std::optional<Pattern>& pattern, Request& request);

}  // namespace krait
