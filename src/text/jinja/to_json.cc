#include "text/jinja/to_json.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/comparisons.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace krait::jinja {
namespace {

std::string escape(uint32_t code) {
  constexpr std::u32string_view kShort = U"\"\\\b\f\n\r\t";
  if (const size_t at = kShort.find(code); at != kShort.npos) return {'\\', "\"\\bfnrt"[at]};
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  return escape(0xD800 + ((code - 0x10000) >> 10)) + escape(0xDC00 + (code & 0x3FF));
}

Text scalar_text(const Value& value) {
  if (value.is<None>()) return Text("null");
  if (value.is<bool>()) return Text(value.truthy() ? "true" : "false");
  const auto number = value.number();
  if (!number) value.reject("a value that JSON can hold");
  if (std::isnan(*number)) return Text("NaN");
  if (std::isinf(*number)) return Text(*number > 0 ? "Infinity" : "-Infinity");
  return to_text(value);
}

class JsonWriter {
 public:
  explicit JsonWriter(const Parameters& options) : ascii_only_(options.flag(0)), sort_keys_(options.flag(3)) {
    if (const Value indent = options.get(1); !indent.is<None>()) indent_ = indentation(indent);
    item_separator_ = Text(indent_ ? "," : ", ");
    if (const Value separators = options.get(2); !separators.is<None>()) {
      const List pair = iterate(separators);
      if (pair.size() != 2) throw Error("tojson takes two separators, not {}", pair.size());
      item_separator_ = pair[0].text();
      key_separator_ = pair[1].text();
    }
  }

  Text take() { return std::move(out_); }

  void write(const Value& value) {
    if (const auto* text = value.get_if<Text>()) return write_string(*text);
    if (const auto* dict = value.get_if<Dict>()) return write_dict(*dict);
    const auto* list = value.get_if<List>();
    if (list == nullptr || list->type() > List::Type::kTuple) return out_.append(scalar_text(value));
    write_members("[", "]", list->size(), [&](size_t i) { write((*list)[i]); });
  }

 private:
  void write_string(const Text& text) {
    out_.append("\"");
    out_.append_rewritten(text, [&](Character character) -> std::optional<std::string> {
      const char32_t code = character.code;
      if (code < ' ' || code == '"' || code == '\\' || (ascii_only_ && code > '~')) return escape(code);
      return std::nullopt;
    });
    out_.append("\"");
  }

  void write_dict(const Dict& dict) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (sort_keys_) {
      std::ranges::stable_sort(entries,
                               [](auto* a, auto* b) { return std::is_lt(compare(a->first, b->first)); });
    }
    write_members("{", "}", entries.size(), [&](size_t i) {
      const auto& [key, value] = *entries[i];
      write_string(key.is<Text>() ? key.text() : scalar_text(key));
      out_.append(key_separator_);
      write(value);
    });
  }

  template <class WriteMember>
  void write_members(std::string_view open, std::string_view close, size_t count, WriteMember write_member) {
    out_.append(open);
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(item_separator_);
      break_line();
      write_member(i);
    }
    --level_;
    if (count > 0) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!indent_) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*indent_);
  }

  bool ascii_only_;
  bool sort_keys_;
  std::optional<Text> indent_;
  Text item_separator_;
  Text key_separator_{": "};
  int level_ = 0;
  Text out_;
};

}  // namespace

Value to_json(const Value& subject, const Arguments& arguments) {
  JsonWriter writer(Parameters(arguments, {"ensure_ascii", "indent", "separators", "sort_keys"}));
  writer.write(subject);
  return writer.take();
}

}  // namespace krait::jinja
