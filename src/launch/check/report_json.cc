#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "launch/check/explain.h"
#include "launch/check/report.h"

namespace krait::launch {
namespace {

constexpr int kFormatVersion = 1;

// Appends the findings that `list` lacks.
void add_findings(Json& list, std::span<const Finding> findings, const Report& report) {
  for (const Finding& finding : findings) {
    Json entry = {{"id", finding.id}, {"message", finding.message}, {"flags", finding.flags}};
    if (!report.file.empty()) entry.update({{"file", report.file}, {"line", report.line}});
    const auto repeats = [&](const Json& other) {
      return other["id"] == entry["id"] && other["flags"] == entry["flags"];
    };
    if (std::ranges::none_of(list, repeats)) list.push_back(std::move(entry));
  }
}

Json to_json(const ResolvedValue& value) {
  const auto convert = []<class T>(const T& held) {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return Json();
    } else {
      return Json(held);
    }
  };
  return std::visit(convert, value);
}

// The findings of any of the verdicts, and the values that all agree on.
Json summary(std::span<const Verdict> verdicts, const Report& report) {
  Json result = {{"ok", std::ranges::all_of(verdicts, [](const Verdict& v) { return v.errors.empty(); })}};
  for (const char* key : {"errors", "warnings", "changes", "not_checked"}) result[key] = Json::array();
  for (const Verdict& verdict : verdicts) {
    add_findings(result["errors"], verdict.errors, report);
    std::vector<Finding> failures = verdict.load_failures;
    for (Finding& failure : failures) failure.message.insert(0, "Fails once the model loads. ");
    add_findings(result["warnings"], failures, report);
    add_findings(result["warnings"], verdict.warnings, report);
    add_findings(result["changes"], verdict.changes, report);
    add_findings(result["not_checked"], verdict.not_checked, report);
  }
  Json& resolved = result["resolved"] = Json::object();
  for (const auto& entry : verdicts[0].resolved) {
    const auto agrees = [&](const Verdict& v) { return std::ranges::contains(v.resolved, entry); };
    if (std::ranges::all_of(verdicts, agrees)) resolved[entry.first] = to_json(entry.second);
  }
  if (verdicts.size() == 1) result.update({{"engine", verdicts[0].engine}, {"target", verdicts[0].target}});
  return result;
}

Json to_json(const Report& report) {
  Json result = summary(report.verdicts, report);
  result["fixed_args"] = report.fix           ? Json(report.fix->arguments)
                         : report.needs_fix() ? Json()
                                              : Json(report.arguments);
  result["fix"] = nullptr;
  if (const std::optional<Fix>& fix = report.fix) {
    Json edits = Json::array();
    Json given_up = Json::array();
    for (const Edit& edit : fix->edits) {
      edits.push_back(edit.text);
      if (!edit.gives_up.empty()) given_up.push_back(edit.gives_up);
    }
    result["fix"] = {{"command", fix->command},   {"edits", edits},
                     {"gives_up", given_up},      {"elsewhere", fix->elsewhere},
                     {"packages", fix->packages}, {"warnings", fix->warnings}};
  }
  result.update({{"sources", report.sources}, {"notes", report.notes}});
  if (!report.file.empty()) result.update({{"file", report.file}, {"line", report.line}});
  if (report.verdicts.size() > 1) {
    for (const Verdict& verdict : report.verdicts)
      result["results"].push_back(summary({&verdict, 1}, report));
  }
  return result;
}

std::string dump(Json document) {
  document["format_version"] = kFormatVersion;
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string format_json(std::span<const Report> reports) {
  // The top level is that of the first launch that is refused, with the findings of all.
  const auto refused = std::ranges::find_if_not(reports, &Report::ok);
  Json document = to_json(refused == reports.end() ? reports[0] : *refused);
  if (reports[0].file.empty()) return dump(std::move(document));
  document["errors"] = document["warnings"] = Json::array();
  for (const Report& report : reports) {
    Json launch = to_json(report);
    for (const char* key : {"errors", "warnings"}) {
      for (const Json& finding : launch[key]) document[key].push_back(finding);
    }
    document["launches"].push_back(std::move(launch));
  }
  return dump(std::move(document));
}

std::string format_json(std::span<const Explanation> explanations, const std::optional<Report>& report) {
  Json document = report ? to_json(*report) : Json::object();
  document["rules"] = Json::array();
  for (const Explanation& explanation : explanations) {
    Json cases = Json::array();
    for (const RuleText& text : explanation.cases) {
      cases.push_back({{"versions", text.versions},
                       {"outcome", text.outcome},
                       {"cause", text.cause},
                       {"condition", text.condition},
                       {"fix", text.fix}});
    }
    document["rules"].push_back({{"id", explanation.id}, {"cases", std::move(cases)}});
  }
  return dump(std::move(document));
}

}  // namespace krait::launch
