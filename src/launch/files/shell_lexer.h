#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/flags/word.h"

namespace krait::launch {

// Shell variables. A plain one holds one word. One that is absent or holds nothing is not known.
using Variables = std::map<std::string, std::optional<std::vector<Word>>, std::less<>>;

// Appends `piece` to `word`, and keeps track of the parts that are not known.
void append(Word& word, const Word& piece);
// With spaces between.
Word joined(std::span<const Word> words);
// Without quotes it stands for any number of words, or none.
Word unknown_variable(std::string_view name, bool quoted = true);

// What all readers of one file share.
struct ShellSource {
  std::string name;
  size_t expanded_bytes = 0;
  size_t launches = 0;

  [[noreturn]] void fail(int line, std::string_view cause) const;
  // Counts text that a variable or a nested script adds against the limit.
  void charge(size_t bytes, int line);
  void count_launch(int line);
};

struct Assignment {
  std::string name;
  std::vector<Word> values;
  bool is_array = false;
  bool appends = false;
};

struct SimpleCommand {
  int line = 0;
  bool conditional = false;  // follows && or ||
  bool ends_case = false;    // is followed by ;;
  std::vector<Assignment> assignments;
  std::vector<Word> words;                                       // expanded, and without redirections
  std::vector<std::pair<int, std::string_view>> here_documents;  // each with its first line
  std::vector<std::pair<int, std::string_view>> substitutions;   // what is inside $(...), likewise
  std::vector<std::string> notes;
};

// Splits a POSIX or bash script into simple commands and expands variables. It runs nothing, so the output
// of a command is not known.
class ShellLexer {
 public:
  struct Options {
    int first_line = 1;
    bool one_command = false;  // line ends and operators are ordinary, as in Compose's `command`
    // The text is a word that holds ${NAME} where an outer shell would have put a value, whatever the quotes.
    bool has_gaps = false;
  };

  ShellLexer(std::string_view text, Variables& variables, ShellSource& source, Options options)
      : text_(text), variables_(variables), source_(source), options_(options), line_(options.first_line) {}

  std::optional<SimpleCommand> next();

 private:
  class Fields;

  char peek(size_t ahead = 0) const {
    return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0';
  }
  char take();
  bool take_if(std::string_view expected);
  bool at_word_end() const;
  size_t placeholder_size() const;
  std::string_view take_name();
  std::string_view take_balanced(char open, char close);
  void skip_line();

  // shell_lexer.cc
  bool skip_continuation(SimpleCommand& command, size_t indent);
  bool read_redirection();
  void read_here_documents(SimpleCommand& command);
  std::optional<Assignment> read_assignment();

  // shell_words.cc
  std::vector<Word> read_word(bool splits);
  void read_quoted(Fields& fields, char end);
  void read_ansi_quoted(Fields& fields);
  void read_expansion(Fields& fields, bool splits);
  std::optional<std::vector<Word>> expand_braces(std::string_view inside);
  std::optional<std::vector<Word>> value_of(std::string_view name);

  std::string_view text_;
  Variables& variables_;
  ShellSource& source_;
  Options options_;
  size_t position_ = 0;
  int line_;
  int depth_ = 0;
  bool after_and_or_ = false;
  std::vector<std::string> pending_delimiters_;
  std::vector<std::pair<int, std::string_view>> substitutions_;
};

}  // namespace krait::launch
