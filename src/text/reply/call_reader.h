#pragma once

#include <deque>

#include "text/reply/reply_parser.h"
#include "text/reply/scanner.h"

namespace krait {

// Reads the tool calls that start here into `parts`, or matches nothing and stays. A call is added once its
// name is known. One that then breaks its syntax keeps the arguments that it has, and the reading ends there.
Parse read_calls(Scanner& in, const ReplyRules& rules, std::deque<ReplyPart>& parts);

}  // namespace krait
