#include <fmt/format.h>

#include <algorithm>

#include "launch/check/report.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

using Findings = std::vector<Finding> Verdict::*;

std::string outcome_of(const Verdict& verdict) {
  if (!verdict.errors.empty()) return "refused";
  return verdict.load_failures.empty() ? "passes" : "starts, then fails at load";
}

std::string table(std::span<const Verdict> verdicts) {
  std::string text;
  for (const Verdict& verdict : verdicts) {
    const std::vector<Finding>& findings = verdict.errors.empty() ? verdict.load_failures : verdict.errors;
    std::string ids = findings.empty() ? "" : ": " + findings[0].id;
    if (findings.size() > 1) ids += fmt::format(" and {} more", findings.size() - 1);
    text += fmt::format("  {:<16}{:<24}{}{}\n", verdict.engine, verdict.target, outcome_of(verdict), ids);
  }
  return text;
}

// The findings of all verdicts, each once.
std::vector<Finding> gather(const Report& report, Findings findings) {
  std::vector<Finding> all;
  for (const Verdict& verdict : report.verdicts) {
    const size_t earlier = all.size();
    for (const Finding& finding : verdict.*findings) {
      const auto seen = std::span(all).first(earlier);
      if (!std::ranges::contains(seen, finding.id, &Finding::id)) all.push_back(finding);
    }
  }
  return all;
}

std::string section(std::string_view title, std::span<const Finding> findings) {
  std::string text = findings.empty() ? "" : fmt::format("\n{}\n", title);
  for (const Finding& finding : findings)
    text += fmt::format("  {}\n{}", finding.id, wrap(finding.message, 4));
  return text;
}

// Rules that are undecided for one reason share a paragraph.
std::string not_checked_section(std::span<const Finding> findings) {
  std::string text = findings.empty() ? "" : "\nNot checked\n";
  for (const Finding& finding : findings) {
    if (&*std::ranges::find(findings, finding.message, &Finding::message) != &finding) continue;
    std::vector<std::string_view> ids;
    for (const Finding& other : findings) {
      if (other.message == finding.message) ids.push_back(other.id);
    }
    text += wrap(fmt::format("- {}: {}", join(ids, "and"), finding.message), 2, 4);
  }
  return text;
}

std::string fix_section(const Fix& fix) {
  std::string text;
  std::vector<std::string_view> given_up;
  for (const Edit& edit : fix.edits) {
    text += wrap("- " + edit.text, 2, 4);
    if (!edit.gives_up.empty()) given_up.push_back(edit.gives_up);
  }
  text += fmt::format("\n  {}\n\n", fix.command);
  text +=
      wrap(given_up.empty() ? "Nothing is given up." : fmt::format("Gives up {}.", join(given_up, "and")), 2);
  for (const std::string& line : fix.elsewhere) text += wrap(line + ".", 2);
  for (const std::string& warning : fix.warnings) text += wrap("Beware: " + warning, 2, 4);
  if (!fix.packages.empty()) text += wrap(fmt::format("Needs the package {}.", join(fix.packages, "and")), 2);
  if (fix.command.contains(kMask)) text += fmt::format("  Put your own value in place of {}.\n", kMask);
  return text;
}

}  // namespace

std::string format_text(const Report& report) {
  std::string text = report.file.empty() ? "" : fmt::format("{}:{}: ", printable(report.file), report.line);
  const bool is_single = report.verdicts.size() == 1;
  if (const Verdict& first = report.verdicts[0]; is_single) {
    text += fmt::format("{} on {}: {}\n", first.engine, first.target, outcome_of(first));
  } else {
    const auto refused =
        std::ranges::count_if(report.verdicts, [](const Verdict& v) { return !v.errors.empty(); });
    text += fmt::format("refused in {} of {} cases\n{}\n", refused, report.verdicts.size(),
                        table(report.verdicts));
  }
  for (const std::string& source : report.sources) text += wrap(source, 2, 4);
  for (const std::string& note : report.notes) text += wrap("Note, " + note + ".", 2, 4);

  text += section("Errors, in the order in which they would come up", gather(report, &Verdict::errors));
  text += section("Fails once the model loads", gather(report, &Verdict::load_failures));
  text += section("Warnings", gather(report, &Verdict::warnings));
  if (is_single && !report.verdicts[0].changes.empty()) {
    text += "\nSet silently\n";
    for (const Finding& change : report.verdicts[0].changes) text += wrap("- " + change.message, 2, 4);
  }
  text += not_checked_section(gather(report, &Verdict::not_checked));
  if (report.fix)
    return text + (is_single ? "\nFix\n" : "\nFix that passes in every case\n") + fix_section(*report.fix);
  return report.needs_fix() ? text + "\nNo edit to the flags was found that passes.\n" : text;
}

}  // namespace krait::launch
