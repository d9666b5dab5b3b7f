#include "text/reply/call_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/reply/literal.h"
#include "text/reply/schema_types.h"

namespace krait {
namespace {

using enum CallFormat::Syntax;

constexpr size_t kMaxNameBytes = 256;
constexpr std::string_view kNotInNames = " \t\r\n<>()[]{}\"'`,=";

// Arguments that are bare text between tags.
struct Tags {
  std::string_view before_key;
  std::string_view after_key;
  std::string_view before_value;
  std::string_view after_value;
  std::string_view after_all;
  std::string_view padding;  // on either side of a value, and no part of it
};
constexpr Tags kQwenTags{"<parameter=", ">", "", "</parameter>", "</function>", "\n"};
constexpr Tags kGlmTags{"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "</tool_call>", ""};

std::string string_in(const std::string& json) { return parse_json(json, "a string").get<std::string>(); }

class CallReader {
 public:
  CallReader(Scanner& in, const ReplyRules& rules, std::deque<ReplyPart>& parts)
      : in_(in),
        rules_(rules),
        format_(*rules.format.calls),
        tags_(format_.syntax == kArgumentTags ? kGlmTags : kQwenTags),
        parts_(parts) {}

  Parse read() {
    const size_t start = in_.position();
    const bool is_opened = co_await in_.takes(format_.opener);
    needs_known_name_ = !is_opened || format_.opener.empty();
    // Qwen's models leave the opener out now and then.
    if (is_opened || (format_.syntax == kParameterTags && co_await in_.sees(kFunctionTag))) {
      const bool is_closed_with_arguments = format_.syntax == kArgumentTags;
      if (co_await read_body() && !is_closed_with_arguments) co_await takes_mark(format_.closer);
    }
    if (call_ == nullptr) in_.rewind(start);
    co_return call_ != nullptr;
  }

 private:
  Parse read_body() {
    switch (format_.syntax) {
      case kParameterTags:
        return read_functions();
      case kArgumentTags:
        return read_glm_call();
      case kSection:
        return read_section();
      default:
        return read_list();
    }
  }

  // A tool that the request lacks is called all the same, so that the client can tell the model so.
  bool open_call(const std::string& name) {
    const auto tool = rules_.tools.find(name);
    if (name.empty() || (needs_known_name_ && tool == rules_.tools.end())) return false;
    schema_ = tool == rules_.tools.end() ? nullptr : tool->second.get();
    const bool is_dropped = rules_.keeps_first_call_only &&
                            std::ranges::count(parts_, ReplyPart::Kind::kCall, &ReplyPart::kind) > 0;
    call_ = is_dropped ? &dropped_ : &parts_.emplace_back();
    *call_ = {.kind = ReplyPart::Kind::kCall, .name = name};
    return true;
  }

  void add_key(std::string_view key) {
    call_->text += (call_->text.empty() ? "{" : ",") + json_string(key) + ':';
  }

  bool close_arguments() {
    call_->text += call_->text.empty() ? "{}" : "}";
    return call_->is_whole_call = true;
  }

  // A model may end its turn in place of the last marks.
  Parse takes_mark(std::string_view mark) {
    if (mark.empty() || co_await in_.takes_token(mark)) co_return true;
    const size_t start = in_.position();
    co_await in_.skip_space();
    if (co_await in_.peek() == Scanner::kEnd && !in_.is_cut()) co_return true;
    in_.rewind(start);
    co_return false;
  }

  Parse read_name(std::string& name) {
    name.clear();
    co_await in_.skip_space();
    for (; name.size() <= kMaxNameBytes; name += in_.take()) {
      const int byte = co_await in_.peek();
      if (byte == Scanner::kEnd || kNotInNames.contains(static_cast<char>(byte))) co_return !name.empty();
    }
    co_return false;
  }

  // JSON

  Parse read_list() {
    const bool is_list = co_await in_.takes_token("[");
    for (;;) {
      if (co_await in_.takes_token("{")) {
        if (!co_await read_json_call()) co_return false;
      } else if (format_.syntax != kPython || !co_await read_python_call()) {
        co_return false;
      }
      if (!(co_await in_.takes_token(",") || co_await in_.takes_token(";"))) {
        const size_t end = in_.position();
        const bool has_more = co_await in_.takes_token("{");
        in_.rewind(end);
        if (!has_more) break;
      }
    }
    if (is_list) co_await in_.takes_token("]");
    co_return true;
  }

  Parse read_json_call() {
    bool is_named = false;
    std::string early;  // arguments that come before the name
    for (bool has_more = true; has_more;) {
      std::string key;
      std::string value;
      std::string& arguments = is_named ? call_->text : early;
      if (!(co_await read_string(in_, key) && co_await in_.takes_token(":"))) co_return false;
      if (key == R"("name")" && !is_named) {
        if (!co_await read_string(in_, value)) co_return false;
        is_named = open_call(string_in(value));
        if (!is_named) co_return false;
        call_->text = early;
      } else if (arguments.empty() && (key == R"("arguments")" || key == R"("parameters")")) {
        if (!co_await read_json_arguments(arguments)) co_return false;
      } else if (!co_await read_literal(in_, value)) {
        co_return false;
      }
      if (is_named) call_->is_whole_call = !call_->text.empty();
      has_more = co_await in_.takes_token(",");
    }
    if (!is_named) co_return false;
    const bool is_closed = co_await in_.takes_token("}");
    co_await in_.takes_token("}");  // models miscount the last braces
    co_return call_->is_whole_call || (is_closed && close_arguments());
  }

  // An object, a string that holds one, or null.
  Parse read_json_arguments(std::string& json) {
    co_await in_.skip_space();
    if (co_await in_.sees("{")) co_return co_await read_literal(in_, json);
    std::string value;
    if (!co_await read_literal(in_, value)) co_return false;
    if (value == "null" || value == R"("")") value = R"("{}")";
    if (!value.starts_with('"')) co_return false;
    Scanner inner;
    inner.feed(string_in(value));
    inner.finish(/*is_cut=*/false);
    co_await inner.skip_space();
    if (!co_await inner.sees("{")) co_return false;
    co_return co_await read_literal(inner, json);
  }

  // DeepSeek writes "function", the middle mark, the name and a fenced block, or since V3.1 the name, that
  // mark and JSON. Kimi writes "functions.NAME:INDEX" for the name.
  Parse read_section() {
    const auto [before, middle, after] = format_.section_marks;
    for (std::string name;;) {
      if (!co_await in_.takes_token(before)) co_return true;
      if (!(co_await read_name(name) && co_await in_.takes_token(middle))) co_return false;
      if (format_.ids == CallFormat::Ids::kNameAndIndex) {
        name = name.substr(0, name.rfind(':'));
        if (name.starts_with("functions.")) name.erase(0, name.find('.') + 1);
      } else if (name == "function" && !co_await in_.sees("{")) {
        if (!(co_await read_name(name) && co_await in_.takes_token("```json"))) co_return false;
      }
      if (!open_call(name) || !co_await read_json_arguments(call_->text)) co_return false;
      call_->is_whole_call = true;
      co_await in_.takes_token("```");
      co_await in_.takes_token(after);
    }
  }

  // Python

  Parse read_python_call() {
    const std::function<Parse()> closes = std::bind_front(&CallReader::ends_python_value, this);
    std::string name;
    if (!(co_await read_name(name) && co_await in_.takes("(") && open_call(name))) co_return false;
    for (;;) {
      if (co_await in_.takes_token(")")) co_return close_arguments();
      if (!(co_await read_name(name) && co_await in_.takes_token("="))) co_return false;
      add_key(name);
      co_await in_.skip_space();
      if (type_starting_with(co_await in_.peek()) == kJsonString) {
        if (!co_await read_string(in_, call_->text, &closes)) co_return false;
      } else if (!co_await read_literal(in_, call_->text)) {
        co_return false;
      }
      co_await in_.takes_token(",");
    }
  }

  // LFM2's first templates do not escape quotes, so a string ends where the call goes on.
  Parse ends_python_value() {
    std::string name;
    const bool has_comma = co_await in_.takes_token(",");
    if (!co_await in_.takes_token(")")) {
      if (!has_comma || !co_await read_name(name)) co_return false;
      co_return co_await in_.takes_token("=");
    }
    if (co_await in_.takes_token(",")) {
      if (!co_await read_name(name)) co_return false;
      co_return co_await in_.takes("(");
    }
    co_await in_.takes_token("]");
    co_return co_await takes_mark(format_.closer);
  }

  // Tags

  Parse read_functions() {
    for (std::string name;;) {
      if (!co_await in_.takes_token(kFunctionTag)) co_return true;
      if (!(co_await read_name(name) && co_await in_.takes(">") && open_call(name))) co_return false;
      if (!co_await read_tagged_arguments()) co_return false;
    }
  }

  Parse read_glm_call() {
    std::string name;
    if (!co_await read_name(name)) co_return false;
    co_await in_.skip_space();
    if (!(co_await in_.sees(tags_.before_key) || co_await in_.sees(tags_.after_all))) co_return false;
    if (!open_call(name)) co_return false;
    co_return co_await read_tagged_arguments();
  }

  Parse read_tagged_arguments() {
    for (std::string key;;) {
      if (co_await takes_mark(tags_.after_all)) co_return close_arguments();
      if (!co_await read_key(key)) co_return false;
      add_key(key);
      if (schema_ != nullptr && co_await takes_choice(key)) continue;
      const JsonTypes types = schema_ == nullptr ? 0 : parameter_types(*schema_, key);
      if (!co_await read_tagged_value(types)) co_return false;
    }
  }

  Parse read_key(std::string& key) {
    key.clear();
    if (!co_await in_.takes_token(tags_.before_key)) co_return false;
    for (; key.size() <= kMaxNameBytes; key += in_.take()) {
      if (co_await in_.takes(tags_.after_key)) co_return co_await takes_mark(tags_.before_value);
      if (co_await in_.peek() == Scanner::kEnd) break;
    }
    co_return false;
  }

  // Blanks around one of the strings that the schema lists are no part of it.
  Parse takes_choice(const std::string& key) {
    const size_t start = in_.position();
    for (const std::string_view choice : parameter_choices(*schema_, key)) {
      if (co_await in_.takes_token(choice) && co_await in_.skip_space() && co_await takes_value_end()) {
        call_->text += json_string(choice);
        co_return true;
      }
      in_.rewind(start);
    }
    co_return false;
  }

  // A value is text unless it spells another type that the schema allows. With no `types`, any is allowed.
  Parse read_tagged_value(JsonTypes types) {
    co_await in_.takes(tags_.padding);
    const size_t start = in_.position();
    co_await in_.skip_space();
    const JsonTypes type = type_starting_with(co_await in_.peek());
    const bool may_be_text = types == 0 || (types & kJsonString) != 0;
    const bool is_allowed = types == 0 || (types & type) != 0 || (type == kJsonNull && !may_be_text);
    if (is_allowed && type != kJsonString) {
      // What cannot be text need not wait for its end.
      const bool is_certain = !may_be_text && (type == kJsonObject || type == kJsonArray);
      std::string held;
      std::string& json = is_certain ? call_->text : held;
      const bool is_read =
          co_await read_literal(in_, json) && co_await in_.skip_space() && co_await takes_value_end();
      if (is_read) call_->text += held;
      if (is_read || is_certain) co_return is_read;
    }
    in_.rewind(start);
    co_return co_await read_tagged_text();
  }

  Parse read_tagged_text() {
    for (call_->text += '"';; append_escaped(in_.take(), call_->text)) {
      const int byte = co_await in_.peek();
      if (byte == Scanner::kEnd) co_return false;
      if ((byte == '\n' || byte == '<') && co_await takes_value_end()) break;
    }
    call_->text += '"';
    co_return true;
  }

  // Nothing in a value is escaped, so a closing tag counts only where the call goes on after it.
  Parse takes_value_end() {
    const size_t start = in_.position();
    co_await in_.takes(tags_.padding);
    const bool is_tagged = co_await in_.takes(tags_.after_value);
    const size_t end = in_.position();
    const bool ends = is_tagged && co_await call_goes_on();
    in_.rewind(ends ? end : start);
    co_return ends;
  }

  Parse call_goes_on() {
    if (co_await in_.takes_token(tags_.before_key)) co_return true;
    if (co_await in_.takes_token(tags_.after_all)) {
      if (format_.syntax == kArgumentTags || needs_known_name_) co_return true;
      if (co_await in_.takes_token(format_.closer) || co_await in_.takes_token(kFunctionTag)) co_return true;
    }
    co_await in_.skip_space();
    co_return co_await in_.peek() == Scanner::kEnd;
  }

  Scanner& in_;
  const ReplyRules& rules_;
  const CallFormat& format_;
  const Tags& tags_;
  std::deque<ReplyPart>& parts_;
  bool needs_known_name_ = false;  // since no opener sets the call apart from content
  ReplyPart* call_ = nullptr;      // the latest
  const Json* schema_ = nullptr;   // of its parameters
  ReplyPart dropped_;
};

}  // namespace

bool is_writable_name(std::string_view name) {
  const auto is_barred = [](char byte) {
    return byte == '\\' || static_cast<unsigned char>(byte) < ' ' || kNotInNames.contains(byte);
  };
  return name.size() <= kMaxNameBytes && std::ranges::none_of(name, is_barred);
}

Parse read_calls(Scanner& in, const ReplyRules& rules, std::deque<ReplyPart>& parts) {
  CallReader reader(in, rules, parts);
  co_return co_await reader.read();
}

}  // namespace krait
