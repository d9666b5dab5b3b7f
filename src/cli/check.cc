#include <algorithm>

#include "base/error.h"
#include "cli/check_request.h"
#include "launch/text.h"

namespace krait {
namespace {

constexpr std::string_view kCheckHelp = R"(Usage: krait check [OPTIONS] -- ARGUMENTS
       krait check [OPTIONS] --file FILE

Says whether a launch command would start, names every rule that it breaks, and prints the smallest
edit that passes. It needs no GPU, Python or weights. Exits with 0 if the launch passes, 1 if it is
refused, and 2 for a fault in the use of `check`.

Example:
  krait check --engine sglang --gpu h100 --cuda 12.8 -- --model-path Qwen/Qwen3.5-4B \
    --attention-backend cutedsl_mla

Options:
  --engine sglang       check for SGLang, on this machine unless --gpu names another; without it,
                        for Krait
)";

}  // namespace

int check_command(Words words) {
  const CheckRequest request = parse_check_request(words);
  if (request.help) {
    fmt::print("{}{}", kCheckHelp, kCheckOptionsHelp);
    return 0;
  }
  if (!request.other_words.empty()) {
    const std::string& word = request.other_words[0];
    throw Error("`check` has no option {}; the launch command goes after --",
                launch::printable(word.substr(0, word.find('='))));
  }
  if (!request.file && request.command.empty()) throw Error("give a launch command after --, or --file");
  const bool for_sglang = request.engine == "sglang";
  const launch::CheckOptions& options = request.options;
  const bool names_sglang_target =
      !options.targets.empty() || !options.cuda.empty() || !options.versions.empty();

  std::vector<launch::Report> reports;
  for (const launch::Launch& each : request.launches()) {
    reports.push_back(for_sglang ? check_for_sglang(each, options) : check_for_krait(each));
    if (!for_sglang && names_sglang_target) {
      reports.back().notes.emplace_back("--gpu, --cuda and --sglang-version count only with --engine sglang");
    }
  }
  if (request.json) {
    fmt::print("{}", format_json(reports));
  } else {
    for (const launch::Report& report : reports) {
      fmt::print("{}{}", &report == reports.data() ? "" : "\n", format_text(report));
    }
  }
  return std::ranges::all_of(reports, &launch::Report::ok) ? 0 : 1;
}

}  // namespace krait
