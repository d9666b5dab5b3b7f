#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "base/json.h"
#include "text/chat_template_files.h"
#include "text/prompt.h"

namespace krait {

// Borrows the request's parts. A pointer to nothing and a pointer to JSON null both mean "not given".
struct ChatInput {
  const Json* messages = nullptr;   // as OpenAI clients send them
  const Json* tools = nullptr;      // a list of {"type": "function", "function": {...}}
  const Json* variables = nullptr;  // chat_template_kwargs
  bool add_generation_prompt = true;
  // Ends the prompt inside the last message. It overrides add_generation_prompt.
  bool continue_final_message = false;
};

// A model's chat template, rendered as transformers' apply_chat_template renders it.
// Copies are cheap, and any number of threads may render at once.
class ChatTemplate {
 public:
  // The template of a checkpoint, or the one in `override_file` with the checkpoint's special tokens.
  // A base model has none.
  static std::optional<ChatTemplate> from_checkpoint(const std::filesystem::path& folder,
                                                     const std::filesystem::path& override_file = {});

  ChatTemplate(std::string_view source, const SpecialTokens& special_tokens);

  // Reshapes the messages as this template expects them (text/chat_messages.h) and renders them.
  // Every Error is the request's fault or the template's, and says which.
  Prompt render(const ChatInput& input) const;

 private:
  class Variant;

  ChatTemplate(const ChatTemplateSources& sources, const SpecialTokens& special_tokens);

  std::shared_ptr<const Variant> ordinary_;
  std::shared_ptr<const Variant> tool_use_;  // for requests with tools, if the model has a second template
};

}  // namespace krait
