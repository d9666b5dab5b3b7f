#include "checkpoint/module_set.h"

#include <fnmatch.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>

namespace krait {

void ModuleSet::add(const std::string& pattern) {
  if (pattern.starts_with("re:")) {
    int error = 0;
    PCRE2_SIZE place = 0;
    const std::string bounded = "(*LIMIT_MATCH=10000)" + pattern.substr(3);
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(bounded.data()), bounded.size(),
                                     PCRE2_ANCHORED, &error, &place, nullptr);
    if (code != nullptr) expressions_.emplace_back(code, pcre2_code_free);
  } else if (pattern.contains('*')) {
    globs_.push_back(pattern);
  } else {
    pieces_.insert(pattern.substr(0, pattern.find_last_not_of('.') + 1));
  }
}

bool ModuleSet::contains(const std::string& module) const {
  const std::string dotted = "." + module + ".";
  for (size_t first = 0; first + 1 < dotted.size(); first = dotted.find('.', first + 1)) {
    for (size_t end = first; (end = dotted.find('.', end + 1)) != std::string::npos;) {
      if (pieces_.contains(std::string_view(dotted).substr(first + 1, end - first - 1))) return true;
    }
  }
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  return std::ranges::any_of(
             globs_,
             [&](const std::string& glob) { return fnmatch(glob.c_str(), module.c_str(), 0) == 0; }) ||
         std::ranges::any_of(expressions_, [&](const auto& code) {
           return pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0,
                              match.get(), nullptr) >= 0;
         });
}

}  // namespace krait
