#include "text/tokenizer/vocabulary_json.h"

#include <simdjson.h>

#include <string_view>
#include <vector>

#include "base/error.h"

namespace krait {
namespace {

namespace ondemand = simdjson::ondemand;

Vocabulary read_vocabulary(ondemand::object tokens) {
  TokenStrings spellings;
  for (ondemand::field token : tokens) {
    const std::string_view spelling = token.unescaped_key();
    const int64_t id = token.value().get_int64();
    if (id < 0 || id > kMaxTokenId) throw Error("token id {} is not between 0 and {}", id, kMaxTokenId);
    if (!spellings[static_cast<TokenId>(id)].empty()) throw Error("two tokens have the id {}", id);
    spellings.set(static_cast<TokenId>(id), spelling);
  }
  return Vocabulary(std::move(spellings));
}

// A merge is written ["a", "b"] or "a b".
std::vector<SpelledMerge> read_merges(ondemand::array list) {
  std::vector<SpelledMerge> merges;
  for (ondemand::value merge : list) {
    SpelledMerge parts;
    size_t count = 0;
    if (merge.type() == ondemand::json_type::string) {
      const std::string_view text = merge.get_string();
      if (text.starts_with("#version")) continue;
      const size_t space = text.find(' ');
      parts = {text.substr(0, space), text.substr(space + 1)};
      count = space == std::string_view::npos ? 1 : 2;
    } else {
      for (ondemand::value part : merge.get_array()) parts[count++ % 2] = part.get_string().value();
    }
    if (count != 2) throw Error("merge {} is not a pair of tokens", merges.size());
    merges.push_back(parts);
  }
  return merges;
}

// Copies an object's members to a JSON text, but for those that `replace(key, value)` gives a text for.
template <class Replace>
std::string copy_object(ondemand::object object, const Replace& replace) {
  std::string members;
  for (ondemand::field field : object) {
    const std::string_view key = field.escaped_key();
    std::string value = replace(key, field.value());
    if (value.empty()) value = field.value().raw_json().value();
    members += fmt::format("{}\"{}\":{}", members.empty() ? "" : ",", key, value);
  }
  return fmt::format("{{{}}}", members);
}

}  // namespace

std::string extract_vocabulary(std::string json, WordModelSpec& model) try {
  json.reserve(json.size() + simdjson::SIMDJSON_PADDING);
  ondemand::parser parser;
  ondemand::document document = parser.iterate(json.data(), json.size(), json.capacity());

  std::vector<SpelledMerge> merges;
  const auto take_tables = [&](std::string_view key, ondemand::value& value) -> std::string {
    if (key == "merges") {
      merges = read_merges(value.get_array());
      return "[]";
    }
    if (key != "vocab") return "";
    if (value.type() == ondemand::json_type::array)
      throw Error("the model type \"Unigram\" is not supported");
    model.vocabulary = read_vocabulary(value.get_object());
    return "{}";
  };
  std::string rest = copy_object(document.get_object(), [&](std::string_view key, ondemand::value& value) {
    return key == "model" ? copy_object(value.get_object(), take_tables) : "";
  });
  if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);

  model.merges = find_merges(model.vocabulary, merges);
  return rest;
} catch (const simdjson::simdjson_error& error) {
  throw Error("it is not the JSON of a tokenizer ({})", error.what());
}

}  // namespace krait
