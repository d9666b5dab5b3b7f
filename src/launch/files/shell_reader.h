#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "launch/files/shell_lexer.h"
#include "launch/launch.h"

namespace krait::launch {

// Where a command runs.
struct ShellScope {
  Variables variables;
  std::set<std::string, std::less<>> exported;
  std::string image;
  int depth = 0;
  bool lines_count = true;  // false within a word, whose lines are not the file's
  bool has_gaps = false;    // see ShellLexer::Options

  void set(const std::string& name, Word value);
};

ShellScope scope_of(const Environment& environment);

// False if the text cannot hold a launch.
bool mentions_server(std::string_view text);

// Finds launches in scripts and in commands, through wrappers such as docker run, srun and bash -c.
class ShellReader {
 public:
  ShellReader(ShellSource& source, std::vector<Launch>& launches) : source_(source), launches_(launches) {}

  void read_script(std::string_view text, int first_line, ShellScope scope);
  void read_command(SimpleCommand command, const ShellScope& outer);
  // Every launch in it is reported at `line`.
  void read_word_as_script(const Word& script, int line, ShellScope scope);

 private:
  void read_nested(std::string_view text, int line, ShellScope scope);
  void add(Launch launch, const SimpleCommand& command, const ShellScope& scope);

  ShellSource& source_;
  std::vector<Launch>& launches_;
};

}  // namespace krait::launch
