#pragma once

#include <atomic>
#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "grammar/compiler.h"
#include "server/activity.h"
#include "server/metrics.h"
#include "text/chat_template.h"
#include "text/reply/reply_format.h"

namespace krait {

struct ServiceOptions {
  std::string model_name;  // in replies; a request may name any model
  std::string model_path;
  std::string tokenizer_path;
  std::string model_type;  // these two as in config.json
  std::vector<std::string> architectures;
  std::optional<ChatTemplate> chat_template;
  ReplyFormat reply_format;
  bool keeps_billing_header = false;
  SamplingParams default_sampling;
  bool incremental_streaming_output = false;

  std::string host;
  std::optional<std::string> api_key;
};

// What the routes share.
struct Service {
  Service(Engine& served, GrammarCompiler& compiler, ServiceOptions given)
      : engine(served), grammars(compiler), options(std::move(given)), metrics(options.model_name) {}

  Engine& engine;
  GrammarCompiler& grammars;
  const ServiceOptions options;
  const std::time_t started = std::time(nullptr);
  Metrics metrics;
  Activity activity;
  std::atomic<bool> stopping = false;  // requests in progress end with an error
};

}  // namespace krait
