#pragma once

#include <span>
#include <string>

namespace krait {

// The words after the command's name. A command returns its exit status, and answers --help itself.
using Words = std::span<const std::string>;

bool asks_for_help(Words words);

int serve_command(Words words);
int check_command(Words words);
int explain_command(Words words);
int bench_command(Words words);
int quality_command(Words words);

}  // namespace krait
