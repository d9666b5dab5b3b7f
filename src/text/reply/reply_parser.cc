#include "text/reply/reply_parser.h"

#include <algorithm>

#include "text/reply/call_reader.h"

namespace krait {

using enum ReplyPart::Kind;

class ReplyParser::Reader {
 public:
  explicit Reader(const ReplyRules& rules)
      : is_reasoning(rules.starts_in_reasoning),
        rules_(rules),
        has_calls_(rules.format.calls != nullptr && !rules.tools.empty()),
        whole_(read_reply()) {}

  void throw_if_failed() const { whole_.await_resume(); }

  Scanner in;
  std::deque<ReplyPart> parts;
  bool is_reasoning;

 private:
  Parse read_reply() {
    if (rules_.format.thinking != Thinking::kNever) {
      if (co_await in.takes_token(kThinkOpener)) is_reasoning = true;
      if (is_reasoning) co_await read_reasoning();
    }
    co_return co_await read_answer();
  }

  // Models sometimes call a tool without closing their reasoning, and sometimes quote a call within it. Only
  // the end of the reply tells which, so the first call holds back all that follows.
  Parse read_reasoning() {
    co_await in.skip_space();
    bool may_call = has_calls_ && !rules_.format.calls->opener.empty();
    for (;;) {
      if (co_await in.takes(kThinkCloser) || co_await in.peek() == Scanner::kEnd) break;
      if (may_call && co_await in.sees(rules_.format.calls->opener)) {
        const size_t start = in.position();
        std::deque<ReplyPart> calls;
        may_call = !co_await read_calls(in, rules_, calls);
        in.rewind(start);
        const bool is_real = !may_call && calls[0].is_whole_call && rules_.tools.contains(calls[0].name);
        if (is_real && co_await ends_unclosed()) break;
      }
      add_byte(kReasoning);
    }
    is_reasoning = false;
    gap_.clear();
    co_return co_await in.skip_space();
  }

  Parse ends_unclosed() {
    const size_t start = in.position();
    bool is_closed = false;
    for (;; in.take()) {
      is_closed = co_await in.sees(kThinkCloser);
      if (is_closed || co_await in.peek() == Scanner::kEnd) break;
    }
    in.rewind(start);
    co_return !is_closed && !in.is_cut();
  }

  Parse read_answer() {
    bool has_content = false;
    for (;;) {
      const int byte = co_await in.peek();
      if (byte == Scanner::kEnd) break;
      const bool may_call = has_calls_ && !(has_content && rules_.format.calls->opener.empty());
      if (!Scanner::is_space(byte) && may_call && co_await read_calls(in, rules_, parts)) {
        gap_.clear();
        if (!has_content) co_await in.skip_space();
        continue;
      }
      has_content = has_content || !Scanner::is_space(byte);
      add_byte(kContent);
      if (!has_calls_) add_gap(kContent);
    }
    if (parts.empty() || parts.back().kind != kCall) add_gap(kContent);
    co_return true;
  }

  // White space waits, since that before a mark is dropped.
  void add_byte(ReplyPart::Kind kind) {
    gap_ += in.take();
    if (!Scanner::is_space(gap_.back())) add_gap(kind);
  }

  void add_gap(ReplyPart::Kind kind) {
    if (gap_.empty()) return;
    if (parts.empty() || parts.back().kind != kind) parts.push_back({.kind = kind});
    parts.back().text += gap_;
    gap_.clear();
  }

  const ReplyRules& rules_;
  const bool has_calls_;
  std::string gap_;
  Parse whole_;  // last, since it starts at once
};

ReplyParser::ReplyParser(const ReplyRules& rules) : reader_(std::make_unique<Reader>(rules)) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;

ReplyParser::~ReplyParser() = default;

void ReplyParser::feed(std::string_view text) { reader_->in.feed(text); }

void ReplyParser::finish(bool is_cut) {
  reader_->in.finish(is_cut);
  reader_->throw_if_failed();
}

const std::deque<ReplyPart>& ReplyParser::parts() const { return reader_->parts; }

bool ReplyParser::is_reasoning() const { return reader_->is_reasoning; }

}  // namespace krait
