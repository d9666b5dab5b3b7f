#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace krait::jinja {

struct Token {
  enum class Kind : uint8_t {
    kData,  // the text between tags, less the white space that they strip
    kName,
    kString,  // with its escapes resolved
    kInteger,
    kFloat,
    kSymbol,  // an operator, a bracket or one of {{ }} {% %}
    kEnd,
  };

  Kind kind = Kind::kEnd;
  std::string text;
  int line = 0;
};

// Reads as Jinja does with trim_blocks and lstrip_blocks. `line` follows the progress, for errors.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace krait::jinja
