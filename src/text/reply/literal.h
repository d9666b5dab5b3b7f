#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/reply/scanner.h"

namespace krait {

// These read what a model means as JSON or as a Python literal, and append it to `json` as they go. What they
// have appended is always the start of valid, compact JSON, and never ends inside an escape.

Parse read_literal(Scanner& in, std::string& json, size_t depth = 0);

// `closes` judges the text after each unescaped quote, for models that leave inner quotes bare.
Parse read_string(Scanner& in, std::string& json, const std::function<Parse()>* closes = nullptr);

// Appends a byte of a JSON string.
void append_escaped(char byte, std::string& json);
std::string json_string(std::string_view text);

}  // namespace krait
