#include <gtest/gtest.h>

#include <algorithm>

#include "launch/check/explain.h"
#include "launch/support.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

TEST(Tables, FlagsAreSortedForSearching) {
  EXPECT_TRUE(std::ranges::is_sorted(
      sglang_flags(), {}, [](const Flag& flag) { return std::pair(flag.name, flag.versions.first); }));
}

TEST(Tables, EveryFlagHasAReasonOfItsOwnKind) {
  const Dialect dialect = krait_dialect();
  for (const std::string_view name : dialect.names()) {
    EXPECT_NE(&support_of(dialect.find_exact(name)->main_name()), &support_table().back()) << name;
  }
}

TEST(Tables, KraitTakesEveryPrefixThatAnyVersionTakes) {
  const Dialect krait = krait_dialect();
  for (const std::string_view version : kVersionNames) {
    const Dialect sglang(parse_version(version));
    for (const std::string_view name : sglang.names()) {
      for (size_t length = 3; length <= name.size(); ++length) {
        if (sglang.match(name.substr(0, length)).size() != 1) continue;
        ASSERT_EQ(krait.match(name.substr(0, length)).size(), 1) << name.substr(0, length);
      }
    }
  }
}

TEST(Tables, SettingsAreFlagsAndTheirAlternativesParse) {
  const Dialect krait = krait_dialect();
  for (size_t i = 0; i < kSettingCount; ++i) {
    const SettingInfo& info = info_of(static_cast<Setting>(i));
    if (info.is_variable()) continue;
    ASSERT_NE(krait.find_exact(info.name), nullptr) << info.name;
    EXPECT_EQ(krait.find_exact(info.name)->main_name(), info.name);
    for (const std::string_view version : kVersionNames) {
      const Dialect dialect(parse_version(version));
      for (const std::string_view value : split(info.alternatives)) {
        const std::vector<Word> words = {{"model"}, {std::string(info.name)}, {std::string(value)}};
        EXPECT_FALSE(parse_command(words, dialect).error()) << info.name << " " << value << " in " << version;
      }
    }
  }
}

TEST(Tables, EachPieceOfAMessageLeadsToItsOwnRule) {
  for (const RuleFamily& family : rule_families()) {
    for (const Rule& rule : family.rules) {
      EXPECT_EQ(explain(rule.id).at(0).id, rule.id);
      EXPECT_FALSE(rule.why.empty()) << rule.id;
      EXPECT_EQ(rule.fix.empty(), rule.outcome == Outcome::kChanges) << rule.id;
      for (const std::string_view piece : split(rule.says, '|')) EXPECT_EQ(explain(piece).at(0).id, rule.id);
    }
  }
}

}  // namespace
}  // namespace krait::launch
