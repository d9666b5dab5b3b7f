#include "launch/version.h"

#include <algorithm>

#include "base/error.h"
#include "launch/text.h"

namespace krait::launch {

std::string describe(Versions versions) {
  if (versions == Versions{}) return "all";
  if (versions.first == versions.last) return std::string(name_of(versions.first));
  return fmt::format("{} to {}", name_of(versions.first), name_of(versions.last));
}

Version parse_version(std::string_view name) {
  constexpr std::string_view kCommit = "0132848349585cfe6aae51c4941cbae872505f8a";
  if (name == "latest") return kNewestVersion;
  if (name.starts_with(name_of(Version::k0132848)) && kCommit.starts_with(name)) return Version::k0132848;
  std::string_view release = name.substr(0, name.find(".post"));
  if (release.starts_with('v')) release.remove_prefix(1);
  const auto found = std::ranges::find(kVersionNames, release);
  if (found == kVersionNames.end()) {
    throw Error("there are no rules for SGLang {:?}; choose {}", name, join(kVersionNames, "or"));
  }
  return static_cast<Version>(found - kVersionNames.begin());
}

}  // namespace krait::launch
