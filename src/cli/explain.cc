#include "launch/check/explain.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "cli/check_request.h"

namespace krait {
namespace {

using namespace launch;

constexpr std::string_view kExplainHelp =
    R"(Usage: krait explain [ERROR | RULE | LOG_FILE] [OPTIONS] [-- ARGUMENTS]

Gives the cause, the condition and the fixes of an SGLang start-up error. Takes the error's line, a
rule's id, or a whole log, by default on standard input. With the launch command too, it prints the
fixed command. Exits with 1 if it does not know the error.

Examples:
  krait explain replayssm-extra-buffer
  krait explain --gpu h100 -- --model-path M --enable-mamba-cache-stochastic-rounding < server.log

Options:
)";

std::string read_subject(CheckRequest& request) {
  std::string text = fmt::to_string(fmt::join(request.other_words, " "));
  if (text.empty()) {
    // Some errors start with dashes, and so get put after the --.
    text = fmt::to_string(fmt::join(request.command, " "));
    if (!explain(text).empty()) {
      request.command.clear();
      return text;
    }
    if (isatty(STDIN_FILENO) != 0) throw Error("give an error line, a rule id, or a log on standard input");
    text = "-";
  }
  std::error_code ignored;
  if (text != "-" && !std::filesystem::is_regular_file(text, ignored)) return text;
  return read_text_file(text == "-" ? "/dev/stdin" : text, kMaxLogBytes);
}

// Of several launches in a file, the one that gives the error.
Report check_culprit(const CheckRequest& request, std::string_view id, std::string_view log) {
  std::vector<Report> reports;
  for (const Launch& each : request.launches()) {
    reports.push_back(check_where_it_fails(each, id, log, request.options));
    const std::vector<Finding>& errors = reports.back().verdicts[0].errors;
    if (std::ranges::contains(errors, id, &Finding::id)) return std::move(reports.back());
  }
  return std::move(reports.front());
}

}  // namespace

int explain_command(Words words) {
  CheckRequest request = parse_check_request(words);
  if (request.help) {
    fmt::print("{}{}", kExplainHelp, kCheckOptionsHelp);
    return 0;
  }
  const std::string subject = read_subject(request);
  const std::vector<Explanation> explanations = explain(subject);
  std::optional<Report> report;
  if (request.file || !request.command.empty()) {
    report = explanations.empty() ? check_for_sglang(request.launches()[0], request.options)
                                  : check_culprit(request, explanations[0].id, subject);
  }
  fmt::print("{}", request.json ? format_json(explanations, report) : format_text(explanations, report));
  if (!explanations.empty()) return 0;
  fmt::print(stderr, "krait: no known SGLang error or rule id is in this text; docs/rules/ lists them\n");
  return 1;
}

}  // namespace krait
