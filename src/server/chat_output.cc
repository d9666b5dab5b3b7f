#include "server/chat_output.h"

#include <algorithm>

#include "server/responses.h"

namespace krait {

using enum ChatOutput::Change::Kind;
using enum ReplyPart::Kind;

ChatOutput::ChatOutput(std::shared_ptr<const ChatSetting> setting)
    : setting_(std::move(setting)), parser_(setting_->rules) {}

std::vector<ChatOutput::Change> ChatOutput::read(const Piece& piece) {
  for (size_t token = piece.begin; token < piece.end; ++token) {
    const bool was_reasoning = parser_.is_reasoning();
    parser_.feed(Piece{piece.output, piece.index, token, token + 1}.text());
    if (was_reasoning || parser_.is_reasoning()) ++reasoning_tokens_;
  }
  if (piece.is_last()) parser_.finish(piece.output.finish.reason != Finish::Reason::kStopToken);

  std::vector<Change> changes;
  const std::deque<ReplyPart>& parts = parser_.parts();
  if (!blocks_.empty()) catch_up(parts[blocks_.size() - 1], changes);
  while (blocks_.size() < parts.size()) {
    close_last(/*is_cut=*/false, changes);
    const ReplyPart& part = parts[blocks_.size()];
    const auto known = setting_->identities.find(part.name);
    changes.push_back({kOpened, blocks_.size()});
    blocks_.push_back({part.kind, new_request_id(),
                       known == setting_->identities.end() ? ToolIdentity{part.name} : known->second});
    bytes_read_ = 0;
    catch_up(part, changes);
  }
  if (piece.is_last()) close_last(matched_stop(piece.output).is_null(), changes);
  return changes;
}

bool ChatOutput::awaits_tools(const Output& output) const {
  if (std::ranges::count(blocks_, kCall, &ChatBlock::kind) == 0) return false;
  return output.finish.reason == Finish::Reason::kStopToken ||
         (output.finish.reason == Finish::Reason::kStopString && blocks_.back().is_whole);
}

void ChatOutput::catch_up(const ReplyPart& part, std::vector<Change>& changes) {
  ChatBlock& block = blocks_.back();
  std::string text = block.tool.is_custom ? new_custom_input(part.text)
                                          : part.text.substr(std::exchange(bytes_read_, part.text.size()));
  block.text += text;
  if (!text.empty()) changes.push_back({kGrown, blocks_.size() - 1, std::move(text)});
}

// The input is the first argument that is a string. The parser's JSON is compact, and ends inside no escape.
std::string ChatOutput::new_custom_input(const std::string& arguments) {
  constexpr std::string_view kBeforeInput = R"(":")";
  if (bytes_read_ == 0) {
    const size_t place = arguments.find(kBeforeInput);
    if (place == std::string::npos) return {};
    bytes_read_ = place + kBeforeInput.size();
  }
  const size_t begin = bytes_read_;
  while (bytes_read_ < arguments.size() && arguments[bytes_read_] != '"')
    bytes_read_ += arguments[bytes_read_] == '\\' ? 2 : 1;
  return parse_json('"' + arguments.substr(begin, bytes_read_ - begin) + '"', "a tool's input")
      .get<std::string>();
}

void ChatOutput::close_last(bool is_cut, std::vector<Change>& changes) {
  if (blocks_.empty()) return;
  ChatBlock& block = blocks_.back();
  block.is_closed = true;
  block.is_whole = block.kind == kCall ? parser_.parts()[blocks_.size() - 1].is_whole_call : !is_cut;
  changes.push_back({kClosed, blocks_.size() - 1});
}

}  // namespace krait
