#include "launch/files/dockerfile_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "launch/files/shell_reader.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

struct Instruction {
  int line = 0;
  std::string name;  // in lower case
  std::string rest;
};

// Unlike a shell, Docker passes over comments and blank lines within a continued line.
std::vector<Instruction> split_instructions(std::string_view text) {
  std::vector<Instruction> instructions;
  bool continued = false;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const size_t first = line.find_first_not_of(" \t");
    if (first == std::string_view::npos || line[first] == '#') continue;
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    if (!continued) {
      const size_t end = std::min(line.find_first_of(" \t", first), line.size());
      instructions.push_back({number, lower_case(line.substr(first, end - first))});
      line.remove_prefix(end);
    }
    continued = line.ends_with('\\');
    instructions.back().rest += line.substr(0, line.size() - (continued ? 1 : 0));
  }
  return instructions;
}

// A JSON list is the words themselves; anything else goes to a shell.
std::vector<Word> words_of(const Instruction& instruction, ShellSource& source) {
  const size_t first = instruction.rest.find_first_not_of(" \t");
  if (first == std::string::npos || instruction.rest[first] != '[')
    return {{"sh"}, {"-c"}, {instruction.rest}};
  const Json list = Json::parse(instruction.rest, nullptr, false);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) {
    source.fail(instruction.line, "this is not a JSON list of strings in double quotes");
  }
  return to_words(list.get<std::vector<std::string>>());
}

}  // namespace

std::vector<Launch> find_dockerfile_launches(std::string_view text, const std::filesystem::path& file) {
  ShellSource source{printable(file.string())};
  ShellScope scope;
  const Instruction* entrypoint = nullptr;
  const Instruction* arguments = nullptr;
  const std::vector<Instruction> instructions = split_instructions(text);
  for (const Instruction& instruction : instructions) {
    if (instruction.name == "entrypoint") entrypoint = &instruction;
    if (instruction.name == "cmd") arguments = &instruction;
    if (!lists("from env arg", instruction.name)) continue;
    SimpleCommand read = ShellLexer(instruction.rest, scope.variables, source, {instruction.line, true})
                             .next()
                             .value_or(SimpleCommand{});
    std::erase_if(read.words, [](const Word& word) { return word.text.starts_with("--platform"); });
    for (const Assignment& assignment : read.assignments)
      scope.set(assignment.name, joined(assignment.values));
    if (instruction.name == "from" && !read.words.empty()) {
      scope.image = read.words[0].text;
      entrypoint = arguments = nullptr;
    } else if (read.words.size() > 1) {
      scope.set(read.words[0].text, joined(std::span(read.words).subspan(1)));  // ENV NAME value
    }
  }
  SimpleCommand command;
  for (const Instruction* part : {entrypoint, arguments}) {
    if (part == nullptr) continue;
    if (command.line == 0) command.line = part->line;
    std::ranges::move(words_of(*part, source), std::back_inserter(command.words));
  }
  std::vector<Launch> launches;
  ShellReader(source, launches).read_command(std::move(command), scope);
  return launches;
}

}  // namespace krait::launch
