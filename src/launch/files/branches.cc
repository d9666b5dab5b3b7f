#include "launch/files/branches.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "launch/text.h"

namespace krait::launch {
namespace {

// What holds whether or not a branch at `line` turned `before` into `after`.
std::optional<std::vector<Word>> either(std::vector<Word> before, const std::vector<Word>& after, int line) {
  const std::string start = joined(before).text;
  const std::string whole = joined(after).text;
  if (whole == start) return before;
  if (start.empty() || !whole.starts_with(start) || !(start.ends_with(' ') || whole[start.size()] == ' '))
    return std::nullopt;
  const Word added = unknown_variable(fmt::format("ADDED_AT_LINE_{}", line), false);
  if (after.size() > before.size()) {
    before.push_back(added);
  } else {
    before.back() = joined(std::array{before.back(), added});
  }
  return before;
}

}  // namespace

void Branches::follow(const SimpleCommand& command) {
  if (std::exchange(case_ended_, command.ends_case) && !open_.empty()) end_branch();
  const std::string_view first = command.words.empty() ? std::string_view() : command.words[0].text;
  if (lists("fi done esac else elif", first) && !open_.empty()) {
    end_branch();
    if (!first.starts_with("el")) open_.pop_back();
  }
  const size_t keyword = lists("then else do", first) && command.words.size() > 1 ? 1 : 0;
  if (!first.empty() && lists("if for while until case", command.words[keyword].text)) open_.emplace_back();
  if (first == "for" && command.words.size() > 1) variables_[command.words[1].text] = std::nullopt;
}

void Branches::assign(Assignment assignment, int line, bool conditional) {
  const bool was_assigned = variables_.contains(assignment.name);
  std::optional<std::vector<Word>>& values = variables_[assignment.name];
  if (conditional) open_.emplace_back();
  if (!open_.empty() && !open_.back().contains(assignment.name)) {
    if (values) source_.charge(values->size() * sizeof(Word) + joined(*values).text.size(), line);
    open_.back().emplace(assignment.name, Earlier{values, line});
  }
  // What is added to an unknown value leaves that part unknown.
  if (assignment.appends && was_assigned && !values) values = {unknown_variable(assignment.name, false)};
  if (!assignment.appends || !values || values->empty()) {
    values = std::move(assignment.values);
  } else if (assignment.is_array) {
    std::ranges::move(assignment.values, std::back_inserter(*values));
  } else {
    append(values->front(), assignment.values[0]);
  }
  if (!conditional) return;
  end_branch();
  open_.pop_back();
}

void Branches::end_branch() {
  for (auto& [name, earlier] : std::exchange(open_.back(), {})) {
    std::optional<std::vector<Word>>& values = variables_[name];
    values =
        values && earlier.value ? either(std::move(*earlier.value), *values, earlier.line) : std::nullopt;
  }
}

}  // namespace krait::launch
