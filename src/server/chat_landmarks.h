#pragma once

#include <span>
#include <vector>

#include "cache/prefix.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {

// Where later requests are likely to part from a chat's `prompt`. The template itself tells, by how it
// renders such requests: one that drops reasoning from the history parts at an assistant's header, for
// instance.
std::vector<Landmark> find_chat_landmarks(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                                          const ChatInput& input, std::span<const TokenId> prompt);

}  // namespace krait
