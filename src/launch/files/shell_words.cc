#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "launch/files/shell_lexer.h"
#include "launch/source_text.h"
#include "launch/text.h"

namespace krait::launch {

void append(Word& word, const Word& piece) {
  if (word.known() && !piece.known() && !word.text.empty()) word.unexpanded = shell_quote(word.text);
  if (!piece.known() || (!word.known() && !piece.text.empty())) word.unexpanded += shell_quote(piece);
  word.text += piece.text;
}

Word joined(std::span<const Word> words) {
  Word result;
  for (const Word& word : words) {
    if (&word != words.data()) append(result, {" "});
    append(result, word);
  }
  return result;
}

Word unknown_variable(std::string_view name, bool quoted) {
  const std::string text = fmt::format("${{{}}}", name);
  return {text, quoted ? '"' + text + '"' : text};
}

// The words that one word of the script becomes.
class ShellLexer::Fields {
 public:
  void add(char letter) {
    literal_ += letter;
    started_ = true;
  }

  void add(const Word& piece) {
    append(current_, {std::exchange(literal_, {})});
    append(current_, piece);
    started_ = true;
  }

  // As for an unquoted variable: white space separates words, and an unknown part stays whole.
  void add_split(const Word& value) {
    const std::string_view text = value.text;
    for (size_t i = 0; i < text.size(); ++i) {
      const size_t close = !value.known() && text.substr(i).starts_with("${") ? text.find('}', i) : i;
      if (close > i) {
        add(unknown_variable(text.substr(i + 2, close - i - 2), false));
        i = std::min(close, text.size());
      } else if (std::isspace(static_cast<unsigned char>(text[i]))) {
        end_word();
      } else {
        add(text[i]);
      }
    }
  }

  void end_word() {
    if (!started_) return;
    add(Word{});
    words_.push_back(std::exchange(current_, {}));
    started_ = false;
  }

  std::vector<Word> finish() {
    end_word();
    return std::move(words_);
  }

 private:
  std::vector<Word> words_;
  Word current_;
  std::string literal_;
  bool started_ = false;
};

std::vector<Word> ShellLexer::read_word(bool splits) {
  Fields fields;
  const size_t start = position_;
  if (peek() == '~' && peek(1) == '/') {
    take();
    const std::optional<std::vector<Word>> home = value_of("HOME");
    fields.add(home && !home->empty() ? home->front() : unknown_variable("HOME"));
  }
  while (!at_word_end()) {
    const int first_line = line_;
    if (peek() == '\\') {
      // A continuation that ends the word is left for the command to judge.
      const size_t next = text_.find_first_not_of(" \t\n", position_ + 1);
      const std::string_view gap = text_.substr(position_ + 1, next - position_ - 1);
      if (position_ > start && gap.size() > 1 && gap.contains('\n')) break;
      take();
      if (const char escaped = take(); escaped != '\n' && escaped != '\0') fields.add(escaped);
    } else if (take_if("'")) {
      fields.add(Word{});
      while (!take_if("'")) {
        if (position_ == text_.size()) source_.fail(first_line, "this ' is never closed");
        options_.has_gaps&& peek() == '$' && peek(1) == '{' ? read_expansion(fields, false)
                                                            : fields.add(take());
      }
    } else if (const size_t size = placeholder_size(); size > 0) {
      fields.add(unknown_variable(
          upper_case(replace_all(replace_all(text_.substr(position_ + 1, size - 2), "-", "_"), "/", "_"))));
      position_ += size;
    } else if (take_if("\"")) {
      read_quoted(fields, '"');
    } else if (take_if("$'")) {
      read_ansi_quoted(fields);
    } else if (peek() == '$' || peek() == '`') {
      read_expansion(fields, splits);
    } else {
      fields.add(take());
    }
  }
  return fields.finish();
}

// `end` is a double quote, or zero for the rest of the text, in which quotes are dropped.
void ShellLexer::read_quoted(Fields& fields, char end) {
  const int first_line = line_;
  if (peek() == end) fields.add(Word{});
  while (peek() != end) {
    if (position_ == text_.size()) source_.fail(first_line, "this \" is never closed");
    if (take_if("\\\n") || take_if("\"")) continue;
    if (peek() == '$' || peek() == '`') {
      read_expansion(fields, false);
      continue;
    }
    if (peek() == '\\' && std::string_view("$`\"\\").contains(peek(1))) take();
    fields.add(take());
  }
  take();
}

void ShellLexer::read_ansi_quoted(Fields& fields) {
  const int first_line = line_;
  fields.add(Word{});
  while (!take_if("'")) {
    if (position_ == text_.size()) source_.fail(first_line, "this ' is never closed");
    if (take_if("\\x")) {
      const std::string_view digits = text_.substr(position_, 2);
      unsigned char byte = 0;
      position_ +=
          std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data();
      fields.add(static_cast<char>(byte));
    } else if (take_if("\\")) {
      const char letter = take();
      fields.add(letter == 'n' ? '\n' : letter == 't' ? '\t' : letter == 'r' ? '\r' : letter);
    } else {
      fields.add(take());
    }
  }
}

void ShellLexer::read_expansion(Fields& fields, bool splits) {
  const size_t start = position_;
  std::string_view name;
  std::optional<std::vector<Word>> values;
  if (take_if("`")) {
    take_balanced('`', '`');
  } else if (take_if("$(")) {
    const int line = line_;
    substitutions_.emplace_back(line, take_balanced('(', ')'));
  } else if (take_if("${")) {
    name = take_balanced('{', '}');
    values = expand_braces(name);
  } else {
    take();
    name = take_name();
    if (name.empty() && std::string_view("@*#?!$").contains(peek())) {
      name = text_.substr(position_++, 1);
    }
    if (name.empty()) return fields.add('$');
    values = value_of(name);
  }
  if (!values) {
    const bool is_variable = !name.empty();
    const std::string written =
        fmt::format("{0}{1}{0}", splits ? "" : "\"", text_.substr(start, position_ - start));
    return fields.add(is_variable ? unknown_variable(name, !splits) : Word{"${command_output}", written});
  }
  for (size_t i = 0; i < values->size(); ++i) {
    if (i > 0) fields.end_word();
    splits ? fields.add_split((*values)[i]) : fields.add((*values)[i]);
  }
}

// ${NAME}, ${NAME[@]}, and the forms with :-, :=, :? and :+. The rest is not known.
std::optional<std::vector<Word>> ShellLexer::expand_braces(std::string_view inside) {
  if (depth_ == kMaxSourceDepth) {
    source_.fail(line_, fmt::format("nested deeper than the limit of {} levels", kMaxSourceDepth));
  }
  ShellLexer inner(inside, variables_, source_, {line_});
  inner.depth_ = depth_ + 1;
  const std::string_view name = inner.take_name();
  std::optional<std::vector<Word>> values = value_of(name);
  if (!inner.take_if("[@]")) inner.take_if("[*]");
  if (inner.peek() == '\0') return values;

  const bool empty_is_unset = inner.take_if(":");
  const char operation = inner.take();
  if (operation == '?') return values;
  // A variable that was assigned something unknown may or may not be empty.
  if (!std::string_view("-=+").contains(operation) || (!values && variables_.contains(name))) {
    return std::nullopt;
  }
  const bool has_value = values && !values->empty() && !(empty_is_unset && values->front().text.empty());
  if (has_value != (operation == '+')) return has_value ? values : std::vector<Word>{};
  Fields fields;
  inner.read_quoted(fields, '\0');
  values = fields.finish();
  if (operation == '=') variables_[std::string(name)] = values;
  return values;
}

std::optional<std::vector<Word>> ShellLexer::value_of(std::string_view name) {
  const auto found = variables_.find(name);
  if (found == variables_.end() || !found->second) return std::nullopt;
  for (const Word& word : *found->second) {
    source_.charge(sizeof(Word) + word.text.size() + word.unexpanded.size(), line_);
  }
  return found->second;
}

}  // namespace krait::launch
