#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace krait {

inline constexpr std::string_view kThinkOpener = "<think>";
inline constexpr std::string_view kThinkCloser = "</think>";

enum class Thinking : uint8_t {
  kNever,
  kWhenOpened,    // by the end of the prompt or the start of the reply
  kUnlessClosed,  // by the end of the prompt
};

// How a family of models writes tool calls.
struct CallFormat {
  enum class Syntax : uint8_t {
    kJson,           // {"name": "f", "arguments": {...}}, or a list of those
    kParameterTags,  // <function=f><parameter=key>value</parameter></function>
    kArgumentTags,   // f<arg_key>key</arg_key><arg_value>value</arg_value>
    kPython,         // [f(key="value")]
    kSection,        // each call is a name and JSON, among `section_marks`
  };
  // What the template needs the ids of earlier calls to be.
  enum class Ids : uint8_t { kAny, kNineCharacters, kNameAndIndex };

  std::string_view names;  // for --tool-call-parser, separated by spaces
  std::string_view sign;   // found in the templates of this format, and in none of a later one
  Syntax syntax = Syntax::kJson;
  std::string_view opener;  // without one, calls are the whole answer
  std::string_view closer;
  std::array<std::string_view, 3> section_marks;  // before a name, after it, and after the arguments
  // A call starts with `opener`, `lead` and `named_lead`, in which {0} is the tool's name and {1} the number
  // of earlier calls.
  std::string_view lead;
  std::string_view named_lead;
  Ids ids = Ids::kAny;

  std::string call_start(std::string_view tool) const;
  // What follows the last call after an opener, in a syntax other than kSection.
  std::string calls_end() const;

  // One call as the model would write it, or nothing in a syntax whose templates all do that themselves.
  std::string write_call(const std::string& tool, const Json& arguments) const;

  std::string_view name() const { return names.substr(0, names.find(' ')); }
};

struct ReplyFormat {
  // As the source of a chat template shows it.
  static ReplyFormat of_template(std::string_view source);

  // These take SGLang's names, "auto" and "none". They return false for another, and change nothing.
  bool choose_reasoning(std::string_view name);
  bool choose_calls(std::string_view name);

  // The marks that must reach the parser even where they are special tokens.
  std::vector<std::string_view> marks() const;
  static std::vector<std::string_view> marks_of_all();

  bool starts_in_reasoning(std::string_view prompt) const;

  Thinking thinking = Thinking::kNever;
  const CallFormat* calls = nullptr;
  bool template_shows_calls = true;  // those of earlier turns
};

// Whether the prompt ends with the end of reasoning, as when thinking is off.
bool ends_reasoning(std::string_view prompt);

}  // namespace krait
