#include "launch/files/shell_lexer.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "launch/source_text.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

constexpr size_t kMaxLaunches = 1000;
constexpr std::string_view kBlanks = " \t";

// Commands after which an assignment is still one.
constexpr std::string_view kDeclarations = "export declare typeset local readonly then else do {";

bool is_in(char letter, std::string_view letters) { return letters.contains(letter); }

bool may_assign(std::span<const Word> before) {
  return before.empty() || (before.size() < 4 && lists(kDeclarations, before[0].text));
}

}  // namespace

void ShellSource::fail(int line, std::string_view cause) const {
  throw Error("{}:{}: {}", name, line, cause);
}

void ShellSource::charge(size_t bytes, int line) {
  expanded_bytes += bytes;
  if (expanded_bytes > kMaxExpandedBytes) {
    fail(line, fmt::format("variables and nested commands expand past the limit of {} MiB",
                           kMaxExpandedBytes >> 20));
  }
}

void ShellSource::count_launch(int line) {
  if (++launches > kMaxLaunches) fail(line, fmt::format("more than the limit of {} launches", kMaxLaunches));
}

char ShellLexer::take() {
  const char letter = peek();
  if (position_ < text_.size()) ++position_;
  if (letter == '\n') ++line_;
  return letter;
}

bool ShellLexer::take_if(std::string_view expected) {
  if (!text_.substr(position_).starts_with(expected)) return false;
  for (size_t i = 0; i < expected.size(); ++i) take();
  return true;
}

bool ShellLexer::at_word_end() const {
  if (placeholder_size() > 0) return false;
  return position_ == text_.size() || is_in(peek(), options_.one_command ? " \t\n" : " \t\n;&|()<>");
}

// Manuals write <model-path> for a value to fill in. Zero if none starts here.
size_t ShellLexer::placeholder_size() const {
  const auto is_letter = [&](size_t ahead) { return std::isalnum(static_cast<unsigned char>(peek(ahead))); };
  if (peek() != '<' || !is_letter(1)) return 0;
  size_t size = 1;
  while (is_letter(size) || is_in(peek(size), "_-/")) ++size;
  return peek(size) == '>' && !is_letter(size + 1) ? size + 1 : 0;
}

std::string_view ShellLexer::take_name() {
  const size_t start = position_;
  while (std::isalnum(static_cast<unsigned char>(peek())) || peek() == '_') take();
  return text_.substr(start, position_ - start);
}

// Up to the `close` that matches an `open` already taken.
std::string_view ShellLexer::take_balanced(char open, char close) {
  const size_t start = position_;
  const int first_line = line_;
  char quote = '\0';
  for (int depth = 1; position_ < text_.size();) {
    const char letter = take();
    if (letter == '\\' && quote != '\'') {
      take();
    } else if (quote != '\0') {
      if (letter == quote) quote = '\0';
    } else if (letter == close) {
      if (--depth == 0) return text_.substr(start, position_ - start - 1);
    } else if (letter == open) {
      ++depth;
    } else if (letter == '"' || (letter == '\'' && open == '(')) {
      quote = letter;
    }
  }
  source_.fail(first_line, fmt::format("this {} is never closed", open));
}

void ShellLexer::skip_line() {
  while (position_ < text_.size() && peek() != '\n') take();
}

// People leave spaces after a backslash, and blank or commented lines between flags. A shell would end the
// command there, but what was meant is clear if a flag or a deeper line follows. PowerShell continues a
// line with a backtick, and cmd with a caret.
bool ShellLexer::skip_continuation(SimpleCommand& command, size_t indent) {
  if (!is_in(peek(), "\\`^")) return false;
  const size_t end = std::min(text_.find_first_not_of(kBlanks, position_ + 1), text_.size());
  if (end < text_.size() && text_[end] != '\n' && (text_[end] != '#' || end == position_ + 1)) return false;
  const int line = line_;
  bool broken = end > position_ + 1;
  skip_line();
  take();
  size_t start = position_;
  size_t first = text_.find_first_not_of(kBlanks, start);
  while (first != std::string_view::npos && is_in(text_[first], "#\n")) {
    start = std::min(text_.find('\n', first), text_.size() - 1) + 1;
    first = text_.find_first_not_of(kBlanks, start);
  }
  if (first == std::string_view::npos) return true;
  if (start > position_ && (text_[first] == '-' || first - start > indent)) {
    broken = true;
    while (position_ < start) take();
  }
  if (broken && command.notes.empty()) {
    command.notes.push_back(fmt::format(
        "line {}: a shell would end the command at the space, comment or blank line after this backslash",
        line));
  }
  return true;
}

bool ShellLexer::read_redirection() {
  const size_t digits = peek() == '&' || std::isdigit(static_cast<unsigned char>(peek())) ? 1 : 0;
  if (options_.one_command || !is_in(peek(digits), "<>") || placeholder_size() > 0) return false;
  position_ += digits;
  const bool here_document = !take_if("<<<") && (take_if("<<-") || take_if("<<"));
  while (is_in(peek(), "<>&|")) take();
  while (is_in(peek(), kBlanks)) take();
  if (take_if("(")) {
    take_balanced('(', ')');
  } else if (const std::vector<Word> target = read_word(false); here_document && !target.empty()) {
    pending_delimiters_.push_back(target[0].text);
  }
  return true;
}

void ShellLexer::read_here_documents(SimpleCommand& command) {
  for (const std::string& delimiter : std::exchange(pending_delimiters_, {})) {
    const size_t start = position_;
    const int first_line = line_;
    size_t end = start;
    while (position_ < text_.size()) {
      while (is_in(peek(), kBlanks)) take();
      const size_t first = position_;
      skip_line();
      const std::string_view line = text_.substr(first, position_ - first);
      take();
      if (line.substr(0, line.find_last_not_of(kBlanks) + 1) == delimiter) break;
      end = position_;
    }
    command.here_documents.emplace_back(first_line, text_.substr(start, end - start));
  }
}

std::optional<Assignment> ShellLexer::read_assignment() {
  const size_t start = position_;
  Assignment assignment{std::string(take_name())};
  assignment.appends = take_if("+=");
  if (assignment.name.empty() || (!assignment.appends && !take_if("="))) {
    position_ = start;
    return std::nullopt;
  }
  assignment.is_array = take_if("(");
  if (!assignment.is_array) {
    assignment.values = read_word(false);
    assignment.values.resize(1);
    return assignment;
  }
  const int first_line = line_;
  while (!take_if(")")) {
    if (position_ == text_.size()) source_.fail(first_line, "this ( is never closed");
    if (peek() == '#') {
      skip_line();
    } else if (at_word_end()) {
      take();
    } else if (!take_if("\\\n")) {
      std::ranges::move(read_word(true), std::back_inserter(assignment.values));
    }
  }
  return assignment;
}

std::optional<SimpleCommand> ShellLexer::next() {
  if (position_ == text_.size()) return std::nullopt;
  const size_t start = position_;
  while (is_in(peek(), kBlanks)) take();
  const size_t indent = position_ - start;
  SimpleCommand command{line_, after_and_or_};
  while (position_ < text_.size()) {
    if (skip_continuation(command, indent) || read_redirection()) continue;
    if (is_in(peek(), kBlanks) || (options_.one_command && peek() == '\n')) {
      take();
    } else if (peek() == '#') {
      skip_line();
    } else if (take_if("\n")) {
      after_and_or_ = after_and_or_ && command.words.empty() && command.assignments.empty();
      read_here_documents(command);
      break;
    } else if (!options_.one_command && take_if("((")) {
      take_balanced('(', ')');
    } else if (at_word_end()) {
      after_and_or_ = take_if("&&") || take_if("||");
      command.ends_case = !after_and_or_ && take_if(";;");
      if (!after_and_or_ && !command.ends_case) take();
      break;
    } else if (std::optional<Assignment> assignment =
                   may_assign(command.words) ? read_assignment() : std::nullopt) {
      command.assignments.push_back(std::move(*assignment));
    } else {
      std::ranges::move(read_word(true), std::back_inserter(command.words));
    }
  }
  command.substitutions = std::exchange(substitutions_, {});
  return command;
}

}  // namespace krait::launch
