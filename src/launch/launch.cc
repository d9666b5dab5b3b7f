#include "launch/launch.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "launch/files/dockerfile_reader.h"
#include "launch/files/shell_reader.h"
#include "launch/files/yaml_reader.h"
#include "launch/flags/config_file.h"
#include "launch/source_text.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

// By the name, or else by the first line that is no comment.
bool is_yaml(const std::filesystem::path& file, std::string_view text) {
  if (has_yaml_suffix(file)) return true;
  if (text.starts_with("#!")) return false;
  for (std::string_view line : split(text, '\n')) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (line.empty() || line.starts_with('#')) continue;
    const std::string_view word = line.substr(0, line.find_first_of(" \t"));
    return word == "---" || word == "-" || (word.size() > 1 && word.ends_with(':')) ||
           (word.starts_with('{') && file.extension() != ".sh");
  }
  return false;
}

bool is_dockerfile(const std::filesystem::path& file) {
  const std::string name = lower_case(file.filename().string());
  const std::vector<std::string_view> parts = split(name, '.');
  const auto names_one = [](std::string_view part) { return lists("dockerfile containerfile", part); };
  return std::ranges::any_of(parts, names_one) && file.extension() != ".sh";
}

}  // namespace

Environment process_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const Word word{*entry};
    environment[word.text.substr(0, word.text.find('='))] = after_equals(word);
  }
  return environment;
}

Launch launch_from_words(std::span<const std::string> words) {
  const Environment environment = process_environment();
  std::vector<Launch> launches;
  ShellSource source{"the command"};
  ShellReader reader(source, launches);
  if (words.size() == 1 && words[0].contains(' ')) {
    // A whole command in quotes.
    reader.read_script(words[0].starts_with('-') ? "sglang serve " + words[0] : words[0], 1,
                       scope_of(environment));
  } else if (!words.empty() && !words[0].starts_with('-')) {
    reader.read_command({.line = 1, .words = to_words(words)}, scope_of(environment));
  }
  if (launches.empty()) return {.arguments = to_words(words), .environment = environment};
  return std::move(launches[0]);
}

std::vector<Launch> find_launches(const std::filesystem::path& file) {
  const std::string text = read_source_text(file);
  std::vector<Launch> launches;
  if (is_yaml(file, text)) {
    launches = find_yaml_launches(text, file);
  } else if (is_dockerfile(file)) {
    launches = find_dockerfile_launches(text, file);
  } else {
    ShellSource source{printable(file.string())};
    ShellReader(source, launches).read_script(text, 1, scope_of(process_environment()));
  }
  if (const size_t at = text.find(kNoBreakSpace); launches.empty() && at != std::string::npos) {
    throw Error("{}:{}: a no-break space separates no words; type a plain one", printable(file.string()),
                std::count(text.begin(), text.begin() + static_cast<ptrdiff_t>(at), '\n') + 1);
  }
  for (Launch& launch : launches) {
    launch.file = file.string();
    launch.parsing.launch_folder = file.parent_path();
  }
  return launches;
}

}  // namespace krait::launch
