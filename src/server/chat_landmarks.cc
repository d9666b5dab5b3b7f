#include "server/chat_landmarks.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace krait {
namespace {

constexpr const char* kUnlikelyText = "\u00A4";  // for a message to start with

bool is_from(const Json& message, const char* role) { return message.at("role") == role; }

}  // namespace

std::vector<Landmark> find_chat_landmarks(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                                          const ChatInput& input, std::span<const TokenId> prompt) {
  using enum SnapshotRole;
  const Json& messages = *input.messages;
  std::vector<Landmark> landmarks;
  // Of a request with the first `kept` messages and then some others.
  const auto add = [&](size_t kept, std::initializer_list<const char*> roles, SnapshotRole role) {
    Json others(messages.begin(), messages.begin() + static_cast<ptrdiff_t>(kept));
    for (const char* each : roles) others.push_back({{"role", each}, {"content", kUnlikelyText}});
    try {
      const Prompt other =
          chat_template.render({.messages = &others, .tools = input.tools, .variables = input.variables});
      landmarks.push_back({common_length(prompt, tokenizer.encode(other)), role});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the template would refuse such a request too
    }
  };

  size_t leading = 0;
  while (leading < messages.size() &&
         (is_from(messages[leading], "system") || is_from(messages[leading], "developer")))
    ++leading;
  add(leading, {"user"}, kShared);  // another chat with the same instructions and tools
  if (is_from(messages.back(), "assistant")) return landmarks;
  add(messages.size(), {"assistant", "user"}, kTurn);
  const bool asks = is_from(messages.back(), "user");
  if (!asks || input.tools != nullptr)
    add(messages.size(), {"assistant"}, kTurn);  // a tool loop's next round
  if (asks && messages.size() > leading + 1) add(messages.size() - 1, {"user"}, kInterval);  // an edit
  // A few tokens of the template's own are not worth a snapshot.
  constexpr int kLeastShared = 32;
  std::erase_if(landmarks,
                [](const Landmark& each) { return each.role == kShared && each.position < kLeastShared; });
  return landmarks;
}

}  // namespace krait
