#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "text/reply/reply_format.h"

namespace krait {

struct ReplyPart {
  enum class Kind : uint8_t { kReasoning, kContent, kCall };

  Kind kind = Kind::kContent;
  std::string name;  // of a call's tool
  std::string text;  // for a call, its arguments: a JSON object, or the start of one
  bool is_whole_call = false;
};

// What is known of a reply before it starts.
struct ReplyRules {
  ReplyFormat format;
  bool starts_in_reasoning = false;
  // The schema of each tool's parameters. Without tools, nothing is a call.
  std::map<std::string, std::shared_ptr<const Json>, std::less<>> tools;
  bool keeps_first_call_only = false;
};

// Splits a model's reply into reasoning, content and tool calls while it is being written.
class ReplyParser {
 public:
  // `rules` must outlive the parser.
  explicit ReplyParser(const ReplyRules& rules);
  ReplyParser(ReplyParser&&) noexcept;
  ~ReplyParser();

  // `text` is whole characters.
  void feed(std::string_view text);
  // A reply is cut if anything but the model ended it.
  void finish(bool is_cut);

  // Nothing is ever taken back: parts are added at the end, and only the last one grows.
  const std::deque<ReplyPart>& parts() const;
  bool is_reasoning() const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace krait
