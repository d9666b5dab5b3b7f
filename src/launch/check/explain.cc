#include "launch/check/explain.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "launch/flags/suggest.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

// A message may run over this many bytes of a log from where its exception is named.
constexpr size_t kMessageBytes = 600;
// A traceback shows the failing line within this many bytes before a bare AssertionError.
constexpr size_t kSourceBytes = 400;

// Lower case, without colour codes, and with one space for any white space, as in a wrapped line.
std::string normalize(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '\x1b') {
      while (i + 1 < text.size() && !std::isalpha(static_cast<unsigned char>(text[i]))) ++i;
    } else if (!std::isspace(byte)) {
      plain += static_cast<char>(std::tolower(byte));
    } else if (!plain.ends_with(' ')) {
      plain += ' ';
    }
  }
  return plain;
}

// What the exceptions of a log say. The rest of it may mention any rule, as source or as a warning.
std::string exception_messages(std::string_view log) {
  std::string messages;
  size_t covered = 0;
  for (size_t at = log.find("error"); at != std::string_view::npos; at = log.find("error", at + 1)) {
    const bool is_bare = at >= 9 && log.substr(at - 9, 9) == "assertion" && log.substr(at + 5, 1) != ":";
    if (!is_bare && log.substr(at + 5, 1) != ":") continue;
    const size_t first = std::max(covered, is_bare ? at - std::min(at, kSourceBytes) : at);
    covered = std::max(first, std::min(at + (is_bare ? 0 : kMessageBytes), log.size()));
    messages.append(log.substr(first, covered - first));
  }
  return messages;
}

// Each id with where the text first says it. At one place the longer piece wins.
std::vector<std::string_view> ids_in(std::string_view text) {
  std::map<std::string_view, std::pair<size_t, ptrdiff_t>> places;
  const auto search = [&](std::string_view id, std::string_view says) {
    for (const std::string_view piece : split(says, '|')) {
      const size_t at = text.find(lower_case(piece));
      if (at == std::string_view::npos) continue;
      const std::pair place(at, -std::ssize(piece));
      const auto [entry, added] = places.try_emplace(id, place);
      entry->second = std::min(entry->second, place);
    }
  };
  for (const ParseError& error : parse_errors()) search(error.id, error.says);
  for (const RuleFamily& family : rule_families()) {
    for (const Rule& rule : family.rules) search(rule.id, rule.says);
  }
  std::vector<std::string_view> ids;
  ids.reserve(places.size());
  for (const auto& [id, place] : places) ids.push_back(id);
  std::ranges::sort(ids, {}, [&](std::string_view id) { return places[id]; });
  return ids;
}

Explanation explanation_of(std::string_view id) {
  Explanation explanation{std::string(id)};
  for (const ParseError& error : parse_errors()) {
    if (error.id != id) continue;
    explanation.cases.push_back({describe(Versions{}), "refused while the flags are read",
                                 std::string(error.why), "", std::string(error.fix)});
  }
  for (const RuleFamily& family : rule_families()) {
    for (const Rule& rule : family.rules) {
      if (rule.id == id) explanation.cases.push_back(text_of(rule));
    }
  }
  return explanation;
}

// What became of the flags that a parse error lists after `marker`, each as a sentence.
std::string advice_on_flags(std::string_view log, std::string_view marker) {
  const size_t at = log.find(marker);
  if (at == std::string_view::npos) return "";
  std::string_view listed = log.substr(at + marker.size(), kMessageBytes);
  listed = listed.substr(0, std::min(listed.find_first_of("\r\n"), listed.find("could match")));
  const Dialect newest(kNewestVersion);
  std::string advice;
  for (const std::string_view word : split(listed)) {
    const std::string_view name = word.substr(0, word.find('='));
    if (!name.starts_with("--")) continue;
    const std::vector<const Flag*> matches = newest.match(name);
    if (matches.size() == 1 && matches[0]->standing != Standing::kRemoved) {
      advice += fmt::format(" {} takes {}, so yours may be older.", newest.program(), printable(name));
    } else {
      advice += " " + complain_of_flag(name, newest);
      if (!advice.ends_with('?')) advice += '.';
    }
  }
  return advice;
}

std::string outcome_of(const Rule& rule) {
  if (rule.outcome == Outcome::kRefuses) return "refused at start";
  if (rule.outcome == Outcome::kFailsAtLoad) return "fails once the model loads";
  if (rule.outcome == Outcome::kWarns) return "accepted";
  std::vector<std::string> changes;
  for (const std::optional<Change>& change : rule.changes) {
    if (!change) break;
    changes.push_back(fmt::format("{} becomes {}", info_of(change->setting).name,
                                  change->text.empty() ? "on" : change->text));
  }
  return join(changes, "and");
}

bool gives_error(const Verdict& verdict, std::string_view id, bool as_first) {
  const std::vector<Finding>& findings = verdict.errors.empty() ? verdict.load_failures : verdict.errors;
  const auto found = std::ranges::find(findings, id, &Finding::id);
  return found != findings.end() && (!as_first || found == findings.begin());
}

}  // namespace

RuleText text_of(const Rule& rule) {
  return {describe(rule.versions), outcome_of(rule), std::string(rule.why), rule.when.describe(),
          std::string(rule.fix)};
}

std::vector<Explanation> explain(std::string_view text) {
  const std::string log = normalize(text);
  const std::vector<std::string_view> words = split(std::string_view(log).substr(0, 200));
  if (words.size() == 1) {
    if (Explanation named = explanation_of(words[0]); !named.cases.empty()) return {std::move(named)};
  }
  std::vector<std::string_view> ids = ids_in(exception_messages(log));
  if (ids.empty()) {
    ids = ids_in(log);
    // A page about an error starts with it, and quotes the source around it, which raises others too.
    if (ids.size() > 1 && log.contains("raise ")) ids.resize(1);
  }
  std::vector<Explanation> explanations;
  explanations.reserve(ids.size());
  for (const std::string_view id : ids) {
    std::string& fix = explanations.emplace_back(explanation_of(id)).cases[0].fix;
    if (id == "unknown-flag") fix += advice_on_flags(text, "unrecognized arguments:");
    if (id == "ambiguous-flag") fix += advice_on_flags(text, "ambiguous option:");
  }
  return explanations;
}

Report check_where_it_fails(const Launch& launch, std::string_view id, std::string_view log,
                            CheckOptions options) {
  constexpr std::string_view kGotCuda = "got CUDA 1";
  if (const size_t at = log.find(kGotCuda); at != std::string_view::npos && options.cuda.empty()) {
    const std::string_view rest = log.substr(at + kGotCuda.size() - 1, 4);
    options.cuda = {parse_cuda_version(rest.substr(0, rest.find_first_not_of("0123456789.")))};
  }
  if (!options.targets.empty()) return check_for_sglang(launch, options);

  // Fewer assumptions first: the error as SGLang's first, on the newest version and CUDA build.
  std::vector<std::vector<MajorMinor>> builds = {options.cuda};
  if (options.cuda.empty()) builds = {{kDefaultCuda}, {{12, 8}}};
  std::vector<std::vector<Version>> versions = {options.versions};
  if (options.versions.empty()) versions = {{kNewestVersion}, {Version::k0132848}};
  for (const bool as_first : {true, false}) {
    for (const std::vector<Version>& version : versions) {
      for (const std::vector<MajorMinor>& build : builds) {
        CheckOptions narrowed{{}, build, version, options.find_config};
        for (const Target& target : named_targets()) {
          const Report report =
              check_for_sglang(launch, {{target}, build, version, options.find_config, false});
          if (gives_error(report.verdicts[0], id, as_first)) narrowed.targets.push_back(target);
        }
        // A command with this error on an NVIDIA GPU is hardly meant for anything else.
        if (!narrowed.targets.empty() && narrowed.targets[0].platform == Platform::kCuda) {
          std::erase_if(narrowed.targets,
                        [](const Target& target) { return target.platform != Platform::kCuda; });
        }
        if (!narrowed.targets.empty()) return check_for_sglang(launch, narrowed);
      }
    }
  }
  Report report = check_for_sglang(launch, options);
  report.notes.push_back(fmt::format("this command was not found to give {} on any target", id));
  return report;
}

std::string format_text(std::span<const Explanation> explanations, const std::optional<Report>& report) {
  std::string text;
  for (const Explanation& explanation : explanations) {
    for (const RuleText& rule : explanation.cases) {
      const std::string versions =
          rule.versions == describe(Versions{}) ? "" : fmt::format(" (SGLang {})", rule.versions);
      text += fmt::format("{}{}{}: {}\n", text.empty() ? "" : "\n", explanation.id, versions, rule.outcome);
      text += wrap("Cause: " + rule.cause, 2, 4);
      if (!rule.condition.empty()) text += wrap("When: " + rule.condition + ".", 2, 4);
      if (!rule.fix.empty()) text += wrap("Fix: " + rule.fix, 2, 4);
    }
  }
  return report ? text + "\nYour command\n" + format_text(*report) : text;
}

}  // namespace krait::launch
