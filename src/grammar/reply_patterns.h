#pragma once

#include <string_view>
#include <vector>

#include "grammar/patterns.h"
#include "text/reply/reply_format.h"

namespace krait {

struct CallableTool {
  std::string_view name;
  const Json* schema = nullptr;  // of its arguments; null allows any
};

// One call of one of the tools, or with `several` one or more, as the model writes them.
Pattern calls_pattern(const CallFormat& format, const std::vector<CallableTool>& tools, bool several);

// Any text, in which whatever the parser would take for calls matches `calls_pattern`.
Pattern text_or_calls_pattern(const CallFormat& format, const std::vector<CallableTool>& tools, bool several);

// The reasoning that the prompt has opened, or that the model may open, and then the answer.
Pattern after_reasoning(Pattern answer, bool is_open);

}  // namespace krait
