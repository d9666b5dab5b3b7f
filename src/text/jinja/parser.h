#pragma once

#include <span>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace krait::jinja {

// `line` follows the progress, for errors.
Block parse(std::span<const Token> tokens, int& line);

}  // namespace krait::jinja
