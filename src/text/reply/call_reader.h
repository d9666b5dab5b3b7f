#pragma once

#include <deque>

#include "text/reply/reply_parser.h"
#include "text/reply/scanner.h"

namespace krait {

// In the syntax kParameterTags it starts a call, even without the opener.
inline constexpr std::string_view kFunctionTag = "<function=";

// Whether every syntax can carry this name of a tool.
bool is_writable_name(std::string_view name);

// Reads the tool calls that start here into `parts`, or matches nothing and stays. A call is added once its
// name is known. One that then breaks its syntax keeps the arguments that it has, and the reading ends there.
Parse read_calls(Scanner& in, const ReplyRules& rules, std::deque<ReplyPart>& parts);

}  // namespace krait
