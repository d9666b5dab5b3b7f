#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace krait {

// A set of texts, as the "format" of one of XGrammar's structural tags. Every kind of grammar can be one, so
// they combine freely.
using Pattern = Json;

inline constexpr size_t kMaxGrammarBytes = size_t{1} << 20;

Pattern text_pattern(std::string_view text);
Pattern regex_pattern(std::string_view regex);
Pattern ebnf_pattern(std::string_view ebnf);
// `style` is one of XGrammar's ways to write an object.
Pattern json_pattern(const Json& schema, std::string_view style = "json");

Pattern sequence_of(std::vector<Pattern> parts);
Pattern one_of(std::vector<Pattern> choices);
Pattern optional_pattern(Pattern pattern);
// Any text up to the first `end`, and that.
Pattern text_through(std::string_view end);

Json any_object_schema();

// These throw an Error.
void check_grammar_size(size_t bytes);
// For the keywords that XGrammar passes over in silence.
void check_enforceable(const Json& schema);

}  // namespace krait
