#include "engine/generation_config.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/json.h"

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

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                        bool with_sampling) {
  GenerationConfig config;
  if (tokenizer.eos_token() != kNoToken) config.eos_tokens.push_back(tokenizer.eos_token());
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
