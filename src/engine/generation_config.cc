#include "engine/generation_config.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "text/tokenizer/tokenizer_gguf.h"

namespace krait {
namespace {

Json member(const Json& object, const char* key) {
  return object.is_object() ? object.value(key, Json()) : Json();
}

void add_eos_tokens(const Json& object, std::vector<TokenId>& tokens) {
  // Iterating over one number gives that number, and over null nothing.
  for (const Json& id : member(object, "eos_token_id")) {
    if (!id.is_number_integer() || id != id.get<TokenId>())
      throw Error("eos_token_id must be an integer or a list of integers");
    tokens.push_back(id.get<TokenId>());
  }
}

template <class T>
void read_number(const Json& object, const char* key, T& target) {
  const Json value = member(object, key);
  if (value.is_null()) return;
  if (!value.is_number()) throw Error("{} must be a number", key);
  target = static_cast<T>(std::clamp(value.get<double>(), -1e9, 1e9));
}

// The members that SGLang takes.
SamplingParams read_sampling(const Json& object) {
  SamplingParams sampling;
  read_number(object, "temperature", sampling.filter.temperature);
  read_number(object, "top_k", sampling.filter.top_k);
  read_number(object, "top_p", sampling.filter.top_p);
  read_number(object, "min_p", sampling.filter.min_p);
  read_number(object, "repetition_penalty", sampling.repetition_penalty);
  sampling.filter.top_k = std::max(sampling.filter.top_k, 0);
  check_sampling(sampling, std::numeric_limits<int>::max());
  return sampling;
}

void add_gguf_end_tokens(const GgufFile& file, const Tokenizer& tokenizer, std::vector<TokenId>& tokens) {
  auto roles = read_gguf_roles(file);
  for (const char* role : {"eos_token", "eot_token", "eom_token"}) {
    if (const TokenId id = tokenizer.find_token(roles[role]); id != kNoToken) tokens.push_back(id);
  }
  for (const char* end :
       {"<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "[EOS]", "<|im_end|>",
        "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<end_of_turn>", "<EOT>", "[EOT]"}) {
    if (const TokenId id = tokenizer.find_token(end); tokenizer.is_special(id)) tokens.push_back(id);
  }
}

SamplingParams read_gguf_sampling(const GgufFile& file) {
  constexpr std::pair<const char*, const char*> kKeys[] = {{"temperature", "temp"},
                                                           {"top_k", "top_k"},
                                                           {"top_p", "top_p"},
                                                           {"min_p", "min_p"},
                                                           {"repetition_penalty", "penalty_repeat"}};
  const Config stored = file.metadata("general.sampling.");
  Json object;
  for (const auto& [name, key] : kKeys) {
    if (stored.has(key)) object[name] = stored.number(key);
  }
  try {
    return read_sampling(object);
  } catch (const Error& error) {
    throw Error("{}: general.sampling: {}", file.file()->path().string(), error.what());
  }
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                        bool with_sampling) {
  GenerationConfig config;
  if (tokenizer.eos_token() != kNoToken) config.eos_tokens.push_back(tokenizer.eos_token());
  if (is_gguf(folder)) {
    const GgufFile file = GgufFile::first_shard(folder);
    add_gguf_end_tokens(file, tokenizer, config.eos_tokens);
    if (with_sampling) config.sampling = read_gguf_sampling(file);
    return config;
  }
  for (const std::string_view name : {"config.json", "generation_config.json"}) {
    const std::filesystem::path path = folder / name;
    if (!std::filesystem::exists(path)) continue;
    const Json json = read_json_file(path);
    try {
      add_eos_tokens(json, config.eos_tokens);
      add_eos_tokens(member(json, "text_config"), config.eos_tokens);
      if (with_sampling && name == "generation_config.json") config.sampling = read_sampling(json);
    } catch (const Error& error) {
      throw Error("{}: {}", path.string(), error.what());
    }
  }
  return config;
}

}  // namespace krait
