#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace krait {

// Modules as quantization configs list them: by a dotted piece of their name, by a glob, or by a regular
// expression after "re:".
class ModuleSet {
 public:
  // A regular expression that does not compile matches nothing: these sets only serve estimates.
  void add(const std::string& pattern);
  bool contains(const std::string& module) const;

 private:
  std::set<std::string, std::less<>> pieces_;
  std::vector<std::string> globs_;
  std::vector<std::shared_ptr<pcre2_real_code_8>> expressions_;
};

}  // namespace krait
