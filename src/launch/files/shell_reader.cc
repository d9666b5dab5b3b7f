#include "launch/files/shell_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launch/files/branches.h"
#include "launch/flags/entry_point.h"
#include "launch/source_text.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

// Commands that only talk about a launch.
constexpr std::string_view kTalkers = ": cat echo egrep grep log logger pgrep pkill printf rg sed tee";

// The options of `docker run` that take no value.
constexpr std::string_view kDockerSwitches =
    "--detach --disable-content-trust --init --interactive --no-healthcheck --oom-kill-disable --privileged "
    "--publish-all --quiet --read-only --replace --rm --sig-proxy --tty --use-api-socket";

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }
std::string_view name_in(const Word& word) {
  return std::string_view(word.text).substr(0, word.text.find('='));
}

bool is_option_or_image(std::string_view word) {
  if (word.starts_with('-')) return word != "-m";
  return word.find_first_of("/.$") != 0 && word.find_first_of(":/") != std::string_view::npos;
}

// Reads the options of `docker run` into the container's scope. Returns where the image's name stands.
size_t enter_container(std::span<const Word> words, size_t at, ShellScope& scope,
                       std::vector<Word>& entrypoint) {
  ShellScope inside{.depth = scope.depth};
  for (; at < words.size() && (words[at].text.starts_with('-') || words[at].text.starts_with("${")); ++at) {
    const std::string_view option = name_in(words[at]);
    // A variable holds more options if another or an image follows, and otherwise the image.
    if (option.starts_with("${")) {
      if (at + 1 < words.size() && is_option_or_image(words[at + 1].text)) continue;
      break;
    }
    if (lists(kDockerSwitches, option) || option.find_first_not_of("ditPq", 1) == std::string_view::npos)
      continue;
    const bool is_joined = option.size() < words[at].text.size() || (option[1] != '-' && option.size() > 2);
    if (!is_joined && ++at == words.size()) break;
    const Word value = is_joined ? after_equals(words[at]) : words[at];
    if (option == "--entrypoint") entrypoint = {value};
    if (option != "-e" && option != "--env") continue;
    if (value.text.contains('=')) {
      inside.set(std::string(name_in(value)), after_equals(value));
    } else if (const auto found = scope.variables.find(value.text);
               found != scope.variables.end() && found->second) {
      inside.set(value.text, joined(*found->second));
    }
  }
  if (at < words.size()) inside.image = words[at].text;
  scope = std::move(inside);
  return std::min(at, words.size());
}

// Follows `env`, `docker run`, and Slurm's and Apptainer's containers. Returns the entry point if Docker's
// options hold it.
std::optional<EntryPoint> follow_wrappers(std::span<const Word> words, ShellScope& scope) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view name = name_in(words[i]);
    const bool has_value = name.size() < words[i].text.size();
    if (has_value && name.starts_with("SGLANG_")) scope.set(std::string(name), after_equals(words[i]));
    if (name.starts_with("docker://")) scope.image = name;
    if (name == "--container-image" && i + 1 < words.size()) {
      scope.image = has_value ? after_equals(words[i]).text : words[i + 1].text;
    }
    if (i == 0 || name != "run" || !lists("docker podman nerdctl container", base_name(words[i - 1].text)))
      continue;
    std::vector<Word> inner;
    i = enter_container(words, i + 1, scope, inner);
    if (inner.empty() || i == words.size()) continue;
    inner.insert(inner.end(), words.begin() + static_cast<ptrdiff_t>(i) + 1, words.end());
    if (std::optional<EntryPoint> entry = find_entry_point(inner)) {
      entry->prefix.erase(entry->prefix.begin());
      entry->prefix.insert(entry->prefix.begin(), words.begin(),
                           words.begin() + static_cast<ptrdiff_t>(i) + 1);
      return entry;
    }
  }
  return std::nullopt;
}

// Takes away what stands before the command itself: keywords, and a prompt that was copied with it.
void drop_keywords(std::vector<Word>& words) {
  size_t count = words.size() > 1 && words[0].text == "function" ? 2 : 0;
  while (count < words.size() && lists("then else do { if elif while until ! $", words[count].text)) ++count;
  words.erase(words.begin(), words.begin() + static_cast<ptrdiff_t>(count));
}

}  // namespace

bool mentions_server(std::string_view text) { return text.contains("sglang") || text.contains("krait"); }

void ShellScope::set(const std::string& name, Word value) {
  variables[name] = std::vector{std::move(value)};
  exported.insert(name);
}

ShellScope scope_of(const Environment& environment) {
  ShellScope scope;
  for (const auto& [name, value] : environment) scope.set(name, value);
  return scope;
}

void ShellReader::read_script(std::string_view text, int first_line, ShellScope scope) {
  ShellLexer lexer(text, scope.variables, source_, {.first_line = first_line, .has_gaps = scope.has_gaps});
  Branches branches(scope.variables, source_);
  size_t before_last = launches_.size();
  while (std::optional<SimpleCommand> command = lexer.next()) {
    if (!scope.lines_count) command->line = first_line;
    branches.follow(*command);
    std::vector<Word>& words = command->words;
    drop_keywords(words);
    if (!words.empty() && std::exchange(before_last, launches_.size()) < launches_.size() &&
        words[0].text.starts_with("--")) {
      launches_.back().notes.push_back(
          fmt::format("line {}: the command ends before {}, for want of a backslash", command->line,
                      printable(name_in(words[0]))));
    }
    for (const auto& [line, inside] : command->substitutions) {
      if (mentions_server(inside)) read_nested(inside, scope.lines_count ? line : first_line, scope);
    }
    const bool declares = !words.empty() && lists("export declare typeset local readonly", words[0].text);
    if (!words.empty() && !declares) {
      read_command(std::move(*command), scope);
      continue;
    }
    const bool exports =
        declares && (words[0].text == "export" || (words.size() > 1 && words[1].text == "-x"));
    for (Assignment& assignment : command->assignments) {
      if (exports) scope.exported.insert(assignment.name);
      branches.assign(std::move(assignment), command->line, command->conditional && !exports);
    }
    for (const Word& word : words) {
      if (exports) scope.exported.insert(word.text);
    }
  }
}

void ShellReader::read_command(SimpleCommand command, const ShellScope& outer) {
  const std::vector<Word>& words = command.words;
  const bool relevant =
      std::ranges::any_of(words, mentions_server, &Word::text) ||
      std::ranges::any_of(command.here_documents, [](const auto& d) { return mentions_server(d.second); });
  if (!relevant || words.empty() || lists(kTalkers, base_name(words[0].text))) return;

  for (const auto& [name, values] : outer.variables) {
    source_.charge(sizeof(Word) + name.size() + (values ? joined(*values).text.size() : 0), command.line);
  }
  ShellScope scope = outer;
  std::vector<Word> assigned;
  for (const Assignment& assignment : command.assignments) {
    scope.set(assignment.name, joined(assignment.values));
    append(assigned.emplace_back(Word{assignment.name + "="}), joined(assignment.values));
  }
  if (words[0].text == "eval")
    return read_word_as_script(joined(std::span(words).subspan(1)), command.line, scope);
  std::optional<EntryPoint> entry = find_entry_point(words);
  if (auto in_options =
          follow_wrappers(std::span(words).first(entry ? entry->prefix.size() : words.size()), scope);
      in_options && !entry) {
    entry = std::move(in_options);
  }
  if (entry) {
    entry->prefix.insert(entry->prefix.begin(), assigned.begin(), assigned.end());
    return add({.prefix = std::move(entry->prefix),
                .arguments = std::move(entry->arguments),
                .parsing = {.leading_model = entry->leading_model}},
               command, scope);
  }

  for (const auto& [line, text] : command.here_documents)
    read_nested(text, scope.lines_count ? line : command.line, scope);
  for (size_t i = 1; i < words.size(); ++i) {
    const bool is_option = words[i].text.starts_with("--") && !name_in(words[i]).contains(' ');
    const Word value = is_option ? after_equals(words[i]) : words[i];
    // A wrapper that takes all of SGLang's flags as one string.
    if (words[i - 1].text == "--framework-args" || words[i].text.starts_with("--framework-args=")) {
      const Word& flags = words[i - 1].text == "--framework-args" ? words[i] : value;
      ShellLexer lexer(flags.text, scope.variables, source_, {command.line, true, !flags.known()});
      add({.arguments = lexer.next().value_or(SimpleCommand{}).words}, command, scope);
    } else if (mentions_server(value.text) && value.text.find_first_of(" \t\n") != std::string::npos) {
      read_word_as_script(value, command.line, scope);
    }
  }
}

void ShellReader::read_word_as_script(const Word& script, int line, ShellScope scope) {
  scope.lines_count = false;
  scope.has_gaps = !script.known();
  read_nested(script.text, line, std::move(scope));
}

void ShellReader::read_nested(std::string_view text, int line, ShellScope scope) {
  if (++scope.depth > kMaxSourceDepth) {
    source_.fail(line, fmt::format("nested deeper than the limit of {} levels", kMaxSourceDepth));
  }
  source_.charge(text.size() + scope.variables.size() * sizeof(Word), line);
  read_script(text, line, std::move(scope));
}

void ShellReader::add(Launch launch, const SimpleCommand& command, const ShellScope& scope) {
  source_.count_launch(command.line);
  launch.line = command.line;
  launch.image = scope.image;
  launch.notes = command.notes;
  for (const std::string& name : scope.exported) {
    const auto found = scope.variables.find(name);
    if (!name.starts_with("SGLANG_") || found == scope.variables.end()) continue;
    launch.environment[name] = found->second ? joined(*found->second) : unknown_variable(name);
  }
  launches_.push_back(std::move(launch));
}

}  // namespace krait::launch
