#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch/files/shell_lexer.h"

namespace krait::launch {

// Follows a script's branches and loops, without knowing which run. Once one ends, a variable that it
// assigned is not known; if it only added words, those before them still are.
class Branches {
 public:
  Branches(Variables& variables, ShellSource& source) : variables_(variables), source_(source) {}

  // For every command, before it takes effect.
  void follow(const SimpleCommand& command);
  // `conditional` if it follows && or ||, and so is a branch of its own.
  void assign(Assignment assignment, int line, bool conditional);

 private:
  struct Earlier {
    std::optional<std::vector<Word>> value;
    int line;  // of the assignment that replaced it
  };

  void end_branch();

  Variables& variables_;
  ShellSource& source_;
  std::vector<std::map<std::string, Earlier>> open_;
  bool case_ended_ = false;
};

}  // namespace krait::launch
