// docs/flags.md and docs/rules/ are generated from the tables. To write them anew:
//   KRAIT_WRITE_DOCS=1 build/bin/launch_test --gtest_filter='Reference.*'
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <utility>

#include "launch/check/explain.h"
#include "launch/source_text.h"
#include "launch/support.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

constexpr std::string_view kNotice =
    "<!-- Generated from the tables in src/launch by tests/launch/reference_test.cc. -->\n";
constexpr size_t kMaxChoicesShown = 8;

// Puts flags and variables in backticks.
std::string markdown(std::string_view text) {
  std::string result;
  for (const std::string_view word : split(text)) {
    const size_t first = word.find_first_not_of('(');
    const size_t end = word.find_last_not_of(").,;:") + 1;
    const std::string_view core = word.substr(first, end - first);
    result += result.empty() ? "" : " ";
    const bool is_code = core.starts_with("--") || core.starts_with("SGLANG_");
    result +=
        is_code ? fmt::format("{}`{}`{}", word.substr(0, first), core, word.substr(end)) : std::string(word);
  }
  return result;
}

std::string value_text(const Flag& flag, const Dialect& dialect) {
  if (flag.arity == Arity::kNone) return "switch";
  const std::vector<std::string_view> choices = dialect.choices(flag);
  std::string text = std::array{"text", "integer", "integer, or such as 32k", "number",
                                "JSON"}[static_cast<size_t>(flag.type)];
  if (!choices.empty()) {
    text = choices.size() > kMaxChoicesShown ? fmt::format("one of {} names", choices.size())
                                             : join(choices, "or");
  }
  if (flag.arity == Arity::kOne) return text;
  return text + (flag.arity == Arity::kOptional ? ", optional" : ", a list");
}

std::string versions_text(std::string_view name) {
  std::optional<Versions> versions;
  for (const Flag& flag : sglang_flags()) {
    if (flag.name != name || flag.standing == Standing::kRemoved) continue;
    versions = Versions{versions ? versions->first : flag.versions.first, flag.versions.last};
  }
  return versions ? describe(*versions) : "none";
}

// The cells that name a flag, for each flag of a row.
std::vector<std::string> flag_cells(const SupportRow& row) {
  static const Dialect dialect = krait_dialect();
  static const auto by_row = [] {
    std::map<std::string_view, std::string> spellings;
    for (const std::string_view name : dialect.names()) {
      const std::string_view main = dialect.find_exact(name)->main_name();
      spellings[main] += name == main ? "" : fmt::format(", `{}`", name);
    }
    std::map<const SupportRow*, std::vector<std::string>> cells;
    for (const auto& [main, aliases] : spellings) {
      cells[&support_of(main)].push_back(fmt::format("| `{}`{} | {} | {} |", main, aliases,
                                                     value_text(*dialect.find_exact(main), dialect),
                                                     versions_text(main)));
    }
    return cells;
  }();
  return by_row.contains(&row) ? by_row.at(&row) : std::vector<std::string>();
}

std::string flag_section(Support support) {
  std::string text =
      support == Support::kHonoured ? "\n| Flag | Value | In SGLang | Meaning |\n|---|---|---|---|\n" : "";
  for (const SupportRow& row : support_table()) {
    const std::vector<std::string> cells = flag_cells(row);
    if (row.support != support || cells.empty()) continue;
    if (support == Support::kHonoured) {
      text += fmt::format("{} {} |\n", cells[0], markdown(row.note));
      continue;
    }
    const std::string note = upper_case(row.note.substr(0, 1)) + markdown(row.note).substr(1);
    const std::string harmless =
        row.harmless.empty() ? ""
                             : fmt::format(" Values without effect: {}.", join(split(row.harmless), "and"));
    text += fmt::format("\n{}.{}\n\n| Flag | Value | In SGLang |\n|---|---|---|\n", note, harmless);
    for (const std::string& cell : cells) text += cell + "\n";
  }
  return text;
}

std::string flags_page() {
  return fmt::format(
      "# Flags\n{}\n`krait serve` takes the flags of SGLang {} to {}, with their aliases and unique "
      "prefixes.\n"
      "[Coming from SGLang](sglang.md) says how commands are read.\n\n## Honoured\n{}\n## Refused\n\n"
      "These would change results or safety. Krait does not start, and names the edit that works.\n{}\n"
      "## Accepted, with a difference\n\nEach gets a line in the log at start.\n{}\n"
      "## Accepted, without effect\n\nThey are listed once at start.\n{}",
      kNotice, name_of(kOldestVersion), name_of(kNewestVersion), flag_section(Support::kHonoured),
      flag_section(Support::kRefused), flag_section(Support::kDiffers), flag_section(Support::kNoEffect));
}

std::string rule_entry(const RuleText& rule) {
  std::string text = fmt::format("\n{}\n\n", markdown(rule.cause));
  if (!rule.condition.empty()) text += fmt::format("- When: {}.\n", markdown(rule.condition));
  text += fmt::format("- Then: {}.\n", markdown(rule.outcome));
  if (!rule.fix.empty()) text += fmt::format("- Fix: {}\n", markdown(rule.fix));
  return rule.versions == "all" ? text : text + fmt::format("- Versions: {}.\n", rule.versions);
}

std::map<std::string, std::string> rule_pages() {
  std::map<std::string, std::string> pages;
  std::string index = fmt::format(
      "# SGLang's start-up rules\n{}\nThe families are in the order in which SGLang applies them. It stops "
      "at the first "
      "error.\nA rule holds for every version ({}) unless it names some.\n`krait explain ID` prints any of "
      "them.\n\n"
      "| Family | Covers |\n|---|---|\n| [Reading the flags](parsing.md) | Errors that come before any rule. "
      "|\n",
      kNotice, join(kVersionNames, "and"));
  std::string& parsing = pages["parsing.md"] =
      fmt::format("# Reading the flags\n{}\nAfter one of these errors, no rule runs.\n", kNotice);
  for (const ParseError& error : parse_errors()) {
    parsing += fmt::format("\n## {}\n{}", error.id, rule_entry(explain(error.id).at(0).cases.at(0)));
  }
  for (const RuleFamily& family : rule_families()) {
    const std::string file = std::string(family.slug) + ".md";
    index += fmt::format("| [{}]({}) | {} |\n", family.title, file, markdown(family.summary));
    std::string& page = pages[file] =
        fmt::format("# {}\n{}\n{}\n", family.title, kNotice, markdown(family.summary));
    std::string_view last_id;
    for (const Rule& rule : family.rules) {
      if (std::exchange(last_id, rule.id) != rule.id) page += fmt::format("\n## {}\n", rule.id);
      page += rule_entry(text_of(rule));
    }
  }
  pages["README.md"] = index;
  return pages;
}

void expect_page(const std::filesystem::path& path, const std::string& text) {
  if (std::getenv("KRAIT_WRITE_DOCS") != nullptr) {
    create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  EXPECT_TRUE(read_source_text(path) == text)
      << path << " is out of date; the top of this file says how to write it";
}

TEST(Reference, ListsTheFlagsOfTheTables) { expect_page(KRAIT_DOCS "/flags.md", flags_page()); }

TEST(Reference, HasOnePageForEachFamilyOfRules) {
  const std::filesystem::path folder = KRAIT_DOCS "/rules";
  const std::map<std::string, std::string> pages = rule_pages();
  for (const auto& [file, text] : pages) expect_page(folder / file, text);
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    EXPECT_TRUE(pages.contains(entry.path().filename())) << entry.path() << " belongs to no family";
  }
}

}  // namespace
}  // namespace krait::launch
