#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.h"
#include "launch/check/check.h"

namespace krait {

// The options that `check` and `explain` share.
inline constexpr std::string_view kCheckOptionsHelp =
    R"(  --gpu TARGET          a100, h100, h200, b200, b300, rtx5090, gb10, mi300x, cpu, or a compute
                        capability such as 8.9
  --cuda VERSION        PyTorch's CUDA build; by default from the image's tag or the installed PyTorch
  --sglang-version V    a release from 0.5.18 on, or the commit 0132848; by default the newest known
  --file FILE           find the launches in a script, Dockerfile, Compose file, manifest or YAML config
  --fetch-config        download the model's config.json if it is not on disk
  --format text|json

--gpu, --cuda and --sglang-version take several values, with commas between; --gpu and
--sglang-version also take `all`.
)";

struct CheckRequest {
  std::optional<std::string> engine;
  launch::CheckOptions options;
  std::optional<std::string> file;
  bool json = false;
  bool help = false;
  std::vector<std::string> other_words;  // before the --
  std::vector<std::string> command;      // after it

  // Those of the file, each with `command` added, or else `command` itself.
  std::vector<launch::Launch> launches() const;
};

CheckRequest parse_check_request(Words words);

}  // namespace krait
