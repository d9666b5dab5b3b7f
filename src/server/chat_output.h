#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/chat_tools.h"
#include "server/reply.h"
#include "text/reply/reply_parser.h"

namespace krait {

// What the outputs of one chat request are read with.
struct ChatSetting {
  ReplyRules rules;
  std::map<std::string, ToolIdentity> identities;  // by function name
};

struct ChatBlock {
  ReplyPart::Kind kind;
  std::string id;  // random digits, for an API to put its prefix to
  ToolIdentity tool;
  std::string text;  // of a call, the arguments or a custom tool's input
  bool is_closed = false;
  bool is_whole = false;  // closed, and not because it was cut off or broken
};

// One output as blocks of reasoning, content and calls, of which only the last is open.
class ChatOutput {
 public:
  struct Change {
    enum class Kind : uint8_t { kOpened, kGrown, kClosed };

    Kind kind;
    size_t block;
    std::string text;  // that it has grown by
  };

  explicit ChatOutput(std::shared_ptr<const ChatSetting> setting);

  // Takes each piece of the output once, in order.
  std::vector<Change> read(const Piece& piece);

  const std::vector<ChatBlock>& blocks() const { return blocks_; }
  size_t reasoning_tokens() const { return reasoning_tokens_; }

  // Of the finished output: it is the client's turn to run tools.
  bool awaits_tools(const Output& output) const;

 private:
  void catch_up(const ReplyPart& part, std::vector<Change>& changes);
  std::string new_custom_input(const std::string& arguments);
  void close_last(bool is_cut, std::vector<Change>& changes);

  std::shared_ptr<const ChatSetting> setting_;
  ReplyParser parser_;
  std::vector<ChatBlock> blocks_;
  size_t bytes_read_ = 0;  // of the last block's part
  size_t reasoning_tokens_ = 0;
};

}  // namespace krait
