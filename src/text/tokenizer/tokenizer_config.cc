#include "text/tokenizer/tokenizer_config.h"

#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/tokenizer_json.h"

namespace krait {
namespace {

// In the order in which those that are new get their ids.
constexpr std::array<std::string_view, 7> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                    "pad_token", "cls_token", "mask_token"};

Json read_if_present(const std::filesystem::path& path) {
  // A dangling link is a broken download, which reading reports.
  if (!std::filesystem::exists(std::filesystem::symlink_status(path))) return Json::object();
  Json object = read_json_file(path);
  if (!object.is_object()) throw Error("{} is not a JSON object", path.string());
  return object;
}

// With empty content for a value that is no token.
AddedToken read_special_token(const Json& token) {
  if (token.is_object()) return read_added_token(token, true);
  return {.content = token.is_string() ? token.get<std::string>() : "", .special = true};
}

void add_numbered_tokens(const Json& tokens, TokenizerSpec& spec) {
  std::map<std::pair<size_t, std::string>, AddedToken> by_id;  // a longer numeral is a larger one
  for (const auto& [id, token] : tokens.items()) by_id[{id.size(), id}] = read_added_token(token, false);
  for (const auto& [id, token] : by_id) spec.added_tokens.push_back(token);
}

void add_special_tokens(const Json& config, TokenizerSpec& spec) {
  std::unordered_set<std::string> known;
  for (const AddedToken& token : spec.added_tokens) known.insert(token.content);
  const auto add = [&](const Json& value) {
    const AddedToken token = read_special_token(value);
    if (known.insert(token.content).second) spec.added_tokens.push_back(token);
  };

  for (const std::string_view role : kRoles) add(config.value(std::string(role), Json()));
  for (const auto& [key, value] : config.items()) {
    if (key.ends_with("_token")) add(value);
  }
  const char* others =
      config.contains("extra_special_tokens") ? "extra_special_tokens" : "additional_special_tokens";
  for (const Json& token : config.value(others, Json())) add(token);
  spec.eos_token = read_special_token(config.value("eos_token", Json())).content;
}

// Older files put a space in front of every stretch between special tokens, even one that has a space.
void follow_llama_options(const Json& config, TokenizerSpec& spec) {
  using pre_tokenizer::Prefix;
  const bool adds_space = config.value("add_prefix_space", Json()) != false;
  const Prefix prefix = config.value("legacy", Json()) == true ? Prefix::kAlways : Prefix::kFirst;
  use_sentencepiece_spaces(adds_space ? prefix : Prefix::kNever, spec);
}

}  // namespace

void apply_tokenizer_config(const std::filesystem::path& folder, TokenizerSpec& spec) {
  Json config = read_if_present(folder / "tokenizer_config.json");
  try {
    if (config.contains("added_tokens_decoder")) {
      add_numbered_tokens(config["added_tokens_decoder"], spec);
    } else {
      config.update(read_if_present(folder / "special_tokens_map.json"));
    }
    add_special_tokens(config, spec);
    // Byte-level checkpoints name this class too, wrongly.
    const Json& name = config["tokenizer_class"];
    if ((name == "LlamaTokenizer" || name == "LlamaTokenizerFast") && spec.model.byte_fallback) {
      follow_llama_options(config, spec);
    }
  } catch (const Json::exception& error) {
    throw Error("cannot use the tokenizer configuration in {}: {}", folder.string(), error.what());
  }
}

}  // namespace krait
