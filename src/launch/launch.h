#pragma once

#include <span>
#include <string>
#include <vector>

#include "launch/flags/command.h"
#include "launch/rules/setting.h"

namespace krait::launch {

// One start of a server, with what surrounds it.
struct Launch {
  std::string file;  // empty if it was typed
  int line = 0;
  std::vector<Word> prefix;  // the words before its arguments, such as `python -m sglang.launch_server`
  std::vector<Word> arguments;
  ParseOptions parsing;
  Environment environment;
  std::string image;               // of its container, if any
  std::vector<std::string> notes;  // on how the file was read
};

Environment process_environment();

// Words as they were typed: a server's arguments, or a whole command that starts one.
Launch launch_from_words(std::span<const std::string> words);

// The launches in a script, a Dockerfile, a Compose file, a Kubernetes manifest or a YAML file of flags.
// Nothing is executed. An Error gives the line and the cause.
std::vector<Launch> find_launches(const std::filesystem::path& file);

}  // namespace krait::launch
