#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "cli/commands.h"

namespace krait {
namespace {

constexpr int kFailure = 1;
constexpr int kMisuse = 2;

struct Command {
  std::string_view name;
  std::string_view summary;
  int (*run)(Words);
  int error_status = kFailure;  // when `run` throws
};

const std::vector<Command> kCommands = {
    {"serve", "serve a model over HTTP", serve_command},
    {"check", "say whether a launch command would start, in SGLang or here, and fix it", check_command,
     kMisuse},
    {"explain", "explain an SGLang start-up error", explain_command, kMisuse},
    {"bench", "time a model against this machine's limits", bench_command},
    {"quality", "measure what a lower precision loses on a text", quality_command},
};

void print_help() {
  fmt::print("Krait serves hybrid language models with SGLang's flags and API.\n\n");
  fmt::print("Usage: krait COMMAND [ARGUMENTS]\n\nCommands:\n");
  for (const Command& command : kCommands) fmt::print("  {:<9}{}\n", command.name, command.summary);
  fmt::print("\nExample:\n  krait serve --model-path Qwen/Qwen3.5-0.8B\n\n");
  fmt::print("`krait COMMAND --help` describes a command, and `krait --version` prints the version.\n");
}

const Command& find_command(std::string_view name) {
  const auto command = std::ranges::find(kCommands, name, &Command::name);
  if (command == kCommands.end()) throw Error("{:?} is not a command; `krait --help` lists them", name);
  return *command;
}

int run(Words words) {
  int error_status = kMisuse;
  try {
    if (words.empty() || words[0] == "help" || asks_for_help(words.first(1))) {
      print_help();
      return words.empty() ? kMisuse : 0;
    }
    if (words[0] == "--version") {
      fmt::print("krait {}\n", KRAIT_VERSION);
      return 0;
    }
    const Command& command = find_command(words[0]);
    error_status = command.error_status;
    return command.run(words.subspan(1));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "krait: %s\n", error.what());
    return error_status;
  }
}

}  // namespace

bool asks_for_help(Words words) {
  return std::ranges::any_of(words, [](const std::string& word) { return word == "--help" || word == "-h"; });
}

}  // namespace krait

int main(int argc, char** argv) { return krait::run(std::vector<std::string>(argv + 1, argv + argc)); }
