#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "server/chat_output.h"
#include "server/chat_tools.h"
#include "server/output_format.h"
#include "server/service.h"

namespace krait {

// What each chat API reads its request into.
struct ChatRequest {
  // Reads the members that the APIs have in common: sampling, salts, SGLang's grammars and
  // chat_template_kwargs.
  ChatRequest(const Service& service, const Field& body);

  // Sets variables of the template, unless chat_template_kwargs has.
  void set_thinking(bool is_on);
  void set_effort(const Field& effort);

  Request request;  // less its prompt
  // As in chat completions. A part of any type but text stands for something that the model cannot read.
  Json messages = Json::array();
  ChatTools tools;
  OutputFormat format;
  Json variables;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  // For the APIs of agents: a message's parts are paragraphs, and an effort that the template refuses is left
  // out.
  bool is_adapted = false;
};

struct PreparedChat {
  Request request;
  std::shared_ptr<const ChatSetting> setting;
};

// Renders and tokenizes the conversation, and compiles its grammar.
PreparedChat prepare_chat(const Service& service, ChatRequest chat);

// Throws unless this is a list of a possible length.
void check_message_count(const Field& messages);

// For the APIs that have one reply to a request.
void check_one_choice(const ChatRequest& chat);

}  // namespace krait
