#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/hub.h"
#include "engine/model_runner.h"
#include "launch/serve_options.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {

// From launch flags to a model, for every command that loads or sizes one.

// Logs go to stderr from here on, starting with the flags' notices.
void start_logging(const ServeOptions& options);

std::filesystem::path find_checkpoint(const std::string& name, const ServeOptions& options, HubFetch fetch);

// Where the tokenizer and the chat template are, given the model's checkpoint.
std::filesystem::path find_text_source(const ServeOptions& options, const std::filesystem::path& checkpoint);

// Dummy weights need no tokenizer of their own.
Tokenizer load_tokenizer(const ServeOptions& options, const std::filesystem::path& text_source);

// Chooses the device too.
RunnerOptions runner_options(const ServeOptions& options, const std::filesystem::path& checkpoint);

}  // namespace krait
