#include "text/tokenizer/tokenizer_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/vocabulary_json.h"

namespace krait {
namespace {

using pre_tokenizer::Behavior;
using pre_tokenizer::Prefix;

constexpr size_t kMaxSteps = 256;

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  throw Error("the {} {:.80?} is not supported", what, name);
}

bool has(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

std::string text_or(const Json& object, const char* key, const char* fallback) {
  return has(object, key) ? object[key].get<std::string>() : fallback;
}

// `names` are in the order of the enumerators.
template <class Enum>
Enum choose(std::string_view what, std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) refuse(what, name);
  return static_cast<Enum>(found - names.begin());
}

// The steps of one component, with sequences spread out. `list` is the key of a sequence's members.
void collect_steps(const Json& component, const char* list, std::vector<const Json*>& steps) {
  if (component.at("type") == "Sequence") {
    for (const Json& member : component.at(list)) collect_steps(member, list, steps);
  } else {
    if (steps.size() == kMaxSteps) throw Error("it has more than the limit of {} {}", kMaxSteps, list);
    steps.push_back(&component);
  }
}

std::vector<const Json*> steps_of(const Json& root, const char* key, const char* list) {
  std::vector<const Json*> steps;
  if (has(root, key)) collect_steps(root[key], list, steps);
  return steps;
}

Regex read_pattern(const Json& step) {
  const Json& pattern = step.at("pattern");
  if (pattern.contains("String")) return Regex::literal(pattern["String"].get<std::string>());
  return Regex(pattern.at("Regex").get<std::string>());
}

normalizer::Step read_normalizer(const Json& step) {
  const std::string type = step.at("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return normalizer::UnicodeForm{.compose = type.ends_with('C'), .compatibility = type[2] == 'K'};
  }
  if (type == "Lowercase") return normalizer::Lowercase{};
  if (type == "Replace") return normalizer::Replace{read_pattern(step), step.at("content")};
  if (type == "Prepend") return normalizer::Prepend{step.at("prepend")};
  if (type == "Strip") return normalizer::Strip{step.at("strip_left"), step.at("strip_right")};
  refuse("normalizer", type);
}

Behavior read_behavior(const Json& step) {
  return choose<Behavior>("split behavior", text_or(step, "behavior", "Isolated"),
                          {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
}

Prefix read_prefix(const Json& metaspace) {
  if (has(metaspace, "add_prefix_space") && metaspace["add_prefix_space"] == false) return Prefix::kNever;
  return choose<Prefix>("prepend scheme", text_or(metaspace, "prepend_scheme", "always"),
                        {"never", "first", "always"});
}

void read_pre_tokenizer(const Json& step, std::vector<pre_tokenizer::Step>& steps) {
  const auto split = [&](Regex pattern, Behavior behavior, bool invert = false) {
    steps.emplace_back(pre_tokenizer::Split{std::move(pattern), behavior, invert});
  };
  const std::string type = step.at("type");
  if (type == "Split") {
    split(read_pattern(step), read_behavior(step), step.value("invert", false));
  } else if (type == "ByteLevel") {
    if (step.at("add_prefix_space")) steps.emplace_back(pre_tokenizer::MarkSpaces{" ", Prefix::kAlways});
    if (step.value("use_regex", true)) split(Regex(kGpt2Pattern), Behavior::kIsolated);
    steps.emplace_back(pre_tokenizer::SpellBytes{});
  } else if (type == "Metaspace") {
    const std::string mark = step.at("replacement");
    steps.emplace_back(pre_tokenizer::MarkSpaces{mark, read_prefix(step)});
    if (step.value("split", true)) split(Regex::literal(mark), Behavior::kMergedWithNext);
  } else if (type == "Digits") {
    split(Regex(R"(\p{N})"), step.at("individual_digits") ? Behavior::kIsolated : Behavior::kContiguous);
  } else if (type == "Punctuation") {
    split(Regex(R"([\p{P}$+<=>^`|~])"), read_behavior(step));
  } else if (type == "Whitespace") {
    split(Regex(R"([\w\p{Join_Control}]+|[^\w\p{Join_Control}\s]+)"), Behavior::kRemoved, true);
  } else if (type == "WhitespaceSplit") {
    split(Regex(R"(\s+)"), Behavior::kRemoved);
  } else if (type == "CharDelimiterSplit") {
    split(Regex::literal(step.at("delimiter").get<std::string>()), Behavior::kRemoved);
  } else {
    refuse("pre-tokenizer", type);
  }
}

void read_model_options(const Json& options, WordModelSpec& model) {
  const std::string type = text_or(options, "type", options.contains("merges") ? "BPE" : "WordPiece");
  if (type != "BPE" && type != "WordLevel") refuse("model type", type);
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_or(options, affix, "").empty()) refuse("BPE option", affix);
  }
  if (has(options, "dropout") && options["dropout"] != 0) refuse("BPE option", "dropout");
  if (model.vocabulary.spellings().size() == 0) throw Error("its vocabulary is empty");
  model.split_words = type == "BPE";
  model.whole_words = !model.split_words || options.value("ignore_merges", false);
  model.byte_fallback = options.value("byte_fallback", false);
  model.unknown = model.vocabulary.find(text_or(options, "unk_token", ""));
  model.fuse_unknown = options.value("fuse_unk", false);
}

void read_post_processor(const Json& step, TokenizerSpec& spec) {
  const std::string type = step.at("type");
  if (type == "ByteLevel") return;  // moves offsets only
  if (type != "TemplateProcessing") refuse("post-processor", type);
  auto* side = &spec.before_text;
  for (const Json& piece : step.at("single")) {
    if (piece.contains("Sequence")) {
      side = &spec.after_text;
    } else {
      const std::string name = piece.at("SpecialToken").at("id");
      for (const Json& id : step.at("special_tokens").at(name).at("ids")) side->push_back(id);
    }
  }
}

// Steps that work on each token come first, then those that join the tokens, then a Strip of the whole.
TokenDecoder read_decoder(const std::vector<const Json*>& steps) {
  TokenDecoder decoder;
  bool joined = false;
  for (const Json* member : steps) {
    const Json& step = *member;
    const std::string type = step.at("type");
    if (type == "Replace" && !joined && step.at("pattern").contains("String")) {
      decoder.replacements.push_back({step["pattern"]["String"], step.at("content")});
    } else if (type == "Metaspace" && !joined) {
      decoder.replacements.push_back({step.at("replacement"), " "});
      if (read_prefix(step) != Prefix::kNever) decoder.dropped_from_first = step["replacement"];
    } else if (type == "ByteFallback" && !joined) {
      decoder.byte_fallback = true;
    } else if (type == "ByteLevel" && !joined) {
      decoder.byte_level = joined = true;
    } else if (type == "Fuse") {
      joined = true;
    } else if (type == "Strip" && joined && step.at("content") == " " && step.at("stop") == 0 &&
               step.at("start").is_number_unsigned()) {
      decoder.stripped_spaces += step.at("start").get<size_t>();
    } else {
      refuse("decoder", step.dump());
    }
  }
  return decoder;
}

TokenizerSpec read_spec(std::string text) {
  TokenizerSpec spec;
  const Json root = parse_json(extract_vocabulary(std::move(text), spec.model), "it");
  read_model_options(root.at("model"), spec.model);
  for (const Json& token : root.value("added_tokens", Json::array())) {
    spec.added_tokens.push_back(read_added_token(token, false));
  }
  for (const Json* step : steps_of(root, "normalizer", "normalizers")) {
    spec.normalizers.push_back(read_normalizer(*step));
  }
  for (const Json* step : steps_of(root, "pre_tokenizer", "pretokenizers")) {
    read_pre_tokenizer(*step, spec.pre_tokenizers);
  }
  for (const Json* step : steps_of(root, "post_processor", "processors")) read_post_processor(*step, spec);
  spec.decoder = read_decoder(steps_of(root, "decoder", "decoders"));
  if (!has(root, "decoder")) spec.decoder.separator = " ";
  return spec;
}

}  // namespace

AddedToken read_added_token(const Json& token, bool special) {
  special = token.value("special", special);
  return {.content = token.at("content"),
          .special = special,
          .normalized = token.value("normalized", !special),
          .single_word = token.value("single_word", false),
          .lstrip = token.value("lstrip", false),
          .rstrip = token.value("rstrip", false)};
}

TokenizerSpec read_tokenizer_json(const std::filesystem::path& path) {
  std::string text = read_text_file(path, kMaxJsonFileBytes);
  try {
    return read_spec(std::move(text));
  } catch (const std::exception& error) {
    throw Error("cannot use {}: {}", path.string(), error.what());
  }
}

}  // namespace krait
