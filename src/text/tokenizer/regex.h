#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "text/prompt.h"

struct pcre2_real_code_8;

namespace krait {

// A pattern in the dialect of tokenizer.json, which is Oniguruma's. It searches valid UTF-8 only.
class Regex {
 public:
  explicit Regex(std::string_view pattern);
  static Regex literal(std::string_view text);

  // Calls `visit(ByteRange)` for the matches, from left to right.
  template <class Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    for (auto match = find(text, 0, true); match; match = find(text, match->end, false)) visit(*match);
  }

 private:
  std::optional<ByteRange> find(std::string_view text, size_t from, bool may_be_empty_there) const;

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace krait
