#include "server/request_fields.h"

#include <array>
#include <charconv>
#include <string_view>

#include "server/responses.h"

namespace krait {
namespace {

// OpenAI's and SGLang's, and the names under which clients of vLLM and llama.cpp ask for the same.
constexpr auto kUnsupported = std::to_array<std::string_view>({
    // Other constraints on the output
    "stop_regex",
    "grammar",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "allowed_token_ids",
    "bad_words",
    // Other kinds of input and output
    "input_embeds",
    "image_data",
    "audio_data",
    "video_data",
    "audio",
    "suffix",
    "functions",
    "return_hidden_states",
    // Other ways to generate
    "lora_path",
    "custom_logit_processor",
    "session_params",
    "use_beam_search",
    "truncate_prompt_tokens",
    "chat_template",
});

constexpr size_t kMaxSaltBytes = 1024;
constexpr size_t kMaxIdBytes = 256;

std::vector<TokenBias> read_logit_bias(const Field& field) {
  std::vector<TokenBias> biases;
  for (const auto& [key, bias] : field.members()) {
    TokenId token = kNoToken;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) field.reject("keyed by token ids");
    biases.push_back({.token = token, .bias = bias.as<float>()});
  }
  return biases;
}

}  // namespace

SamplingParams read_sampling(const Field& fields, SamplingParams defaults) {
  refuse_unsupported(fields);
  SamplingParams sampling = std::move(defaults);
  fields["temperature"].read(sampling.filter.temperature);
  fields["top_p"].read(sampling.filter.top_p);
  fields["min_p"].read(sampling.filter.min_p);
  fields["top_k"].read(sampling.filter.top_k);
  if (sampling.filter.top_k == -1) sampling.filter.top_k = 0;
  fields["presence_penalty"].read(sampling.presence_penalty);
  fields["frequency_penalty"].read(sampling.frequency_penalty);
  fields["repetition_penalty"].read(sampling.repetition_penalty);
  sampling.logit_bias = read_logit_bias(fields["logit_bias"]);
  for (const char* name : {"seed", "sampling_seed"}) {
    if (const Field seed = fields[name]) sampling.seed = seed.as<uint64_t>();
  }
  fields["n"].read(sampling.choices);

  for (const char* name : {"max_tokens", "max_completion_tokens", "max_new_tokens"}) {
    fields[name].read(sampling.max_new_tokens);
  }
  for (const char* name : {"min_tokens", "min_new_tokens"}) fields[name].read(sampling.min_new_tokens);
  fields["stop"].read(sampling.stop_strings);
  fields["stop_token_ids"].read(sampling.stop_tokens);
  fields["ignore_eos"].read(sampling.ignore_eos);
  for (const char* name : {"no_stop_trim", "include_stop_str_in_output"}) {
    fields[name].read(sampling.keep_stop_text);
  }
  fields["skip_special_tokens"].read(sampling.skip_special_tokens);
  return sampling;
}

void refuse_unsupported(const Field& fields) {
  for (const std::string_view name : kUnsupported) {
    if (const Field field = fields[name]; !field.is_blank()) throw Error("{} is not supported", field.name());
  }
}

bool is_batch(const Field& field) {
  return field.is_list() && (field.item(0).is_text() || field.item(0).is_list());
}

std::vector<Field> split_batch(const Field& field) {
  if (!is_batch(field)) return {field};
  if (field.size() > kMaxSequences) {
    throw Error("{} has {} items, and the limit is {}", field.name(), field.size(), kMaxSequences);
  }
  std::vector<Field> items;
  items.reserve(field.size());
  for (size_t i = 0; i < field.size(); ++i) items.push_back(field.item(i));
  return items;
}

std::vector<TokenId> read_prompt(const Field& field, const Tokenizer& tokenizer) {
  if (!field.is_text() && !field.is_list()) field.reject("a string or a list of token ids");
  if (field.is_blank()) throw Error("{} is empty", field.name());
  if (field.is_list()) return field.as<std::vector<TokenId>>();
  return tokenizer.encode(field.as<std::string>(), /*add_special_tokens=*/true);
}

std::string read_request_id(const Field& id, std::string_view prefix) {
  if (!id) return std::string(prefix) + new_request_id();
  if (id.as<std::string>().size() > kMaxIdBytes) id.reject(fmt::format("at most {} bytes long", kMaxIdBytes));
  return id.as<std::string>();
}

std::string read_cache_salt(const Field& salt, const Field& extra_key) {
  for (const Field* field : {&salt, &extra_key}) {
    if (field->value_or<std::string>("").size() > kMaxSaltBytes)
      field->reject(fmt::format("at most {} bytes long", kMaxSaltBytes));
  }
  const auto first = salt.value_or<std::string>("");
  return fmt::format("{} {}{}", first.size(), first, extra_key.value_or<std::string>(""));
}

}  // namespace krait
