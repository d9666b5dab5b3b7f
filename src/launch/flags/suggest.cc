#include "launch/flags/suggest.h"

#include <fmt/format.h>

#include <algorithm>

#include "launch/text.h"

namespace krait::launch {
namespace {

// A guess is mentioned if it takes one edit for this many letters, and applied if for that many, up to two
// edits: three would turn "enable" into "disable".
constexpr size_t kLettersPerGuessedEdit = 4;
constexpr size_t kLettersPerSureEdit = 8;

struct Synonym {
  std::string_view written;
  std::string_view meant;
};

// Successors of removed flags, and other servers' names.
constexpr Synonym kFlagSynonyms[] = {
    {"--disable-cuda-graph", "--disable-decode-cuda-graph --disable-prefill-cuda-graph"},
    {"--disable-fast-image-processor", "--image-processor-backend pil"},
    {"--disable-piecewise-cuda-graph", "--disable-prefill-cuda-graph"},
    {"--enable-breakable-cuda-graph", "--cuda-graph-backend-prefill breakable"},
    {"--enable-expert-distribution-metrics", "--expert-balancedness-report-mode server_log"},
    {"--enable-flashinfer-allreduce-fusion", "--flashinfer-allreduce-fusion-backend auto"},
    {"--gpu-memory-utilization", "--mem-fraction-static"},
    {"--mamba-ssm-cache-dtype", "--mamba-ssm-dtype"},
    {"--max-model-len", "--context-length"},
    {"--max-num-seqs", "--max-running-requests"},
    {"--no-enable-prefix-caching", "--disable-radix-cache"},
    {"--pp", "--pp-size"},
    {"--quant", "--quantization"},
    {"--seed", "--random-seed"},
    {"--tokenizer", "--tokenizer-path"},
    {"-dp", "--dp-size"},
    {"-tp", "--tp-size"},
};

constexpr Synonym kValueSynonyms[] = {
    {"bf16", "bfloat16"},
    {"compressed", "dsv4"},
    {"fp16", "float16"},
    {"fp32", "float32"},
    {"fp4_e2m1", "fp4_mx_block16"},
    {"fp8", "fp8_e4m3"},
    {"glm45", "glm"},
    {"half", "float16"},
    {"nano_v3", "nemotron_3"},
    {"nsa", "dsa"},
    {"qwen25", "qwen"},
    {"tokenspeed_mla", "cutedsl_mla"},
};

std::string_view look_up(std::span<const Synonym> synonyms, std::string_view written) {
  const auto found = std::ranges::find(synonyms, written, &Synonym::written);
  return found == synonyms.end() ? "" : found->meant;
}

const Flag* last_row_named(std::string_view name) {
  const std::span<const Flag> rows = sglang_flags();
  const auto found = std::ranges::find(rows.rbegin(), rows.rend(), name, &Flag::name);
  return found == rows.rend() ? nullptr : &*found;
}

// The words to write for a spelling that the dialect does not take. Empty if there is no good guess.
std::string meant_flag(std::string_view spelling, const Dialect& dialect, size_t max_edits) {
  const auto usable = [&](std::string_view name) {
    const std::vector<const Flag*> matches = dialect.match(name);
    return matches.size() == 1 && matches[0]->standing != Standing::kRemoved;
  };
  std::string tidy = lower_case(spelling);
  std::ranges::replace(tidy, '_', '-');
  if (const std::string_view meant = look_up(kFlagSynonyms, tidy); !meant.empty()) return std::string(meant);
  if (!tidy.starts_with("--")) tidy.insert(0, "-");
  if (usable(tidy)) return tidy;
  // A flag of another version is no slip of the pen.
  if (const Flag* other = last_row_named(tidy)) {
    return usable(other->alias_of) ? std::string(other->alias_of) : "";
  }
  return std::string(closest(tidy, dialect.names(), max_edits));
}

// The arguments that take the place of a faulty one.
std::vector<Argument> respell(const Argument& faulty, const Dialect& dialect) {
  Argument fixed = faulty;
  switch (faulty.fault) {
    case Fault::kNotInConfig:
      return {fixed};
    case Fault::kInvalidChoice:
      fixed.values[0].text = meant_choice(faulty.values[0].text, dialect.choices(*faulty.flag));
      if (fixed.values[0].text.empty() || fixed.values.size() > 1) return {};
      return {fixed};
    case Fault::kInvalidValue:
      fixed.values.clear();
      fixed.joined = false;
      if (faulty.flag->arity == Arity::kNone && lists("true 1", lower_case(faulty.values[0].text)))
        return {fixed};
      return {};
    case Fault::kUnknownFlag:
    case Fault::kAmbiguousFlag:
    case Fault::kRemovedFlag:
      break;
    default:
      return {};
  }
  const size_t sure_edits = std::clamp<size_t>(faulty.spelling.size() / kLettersPerSureEdit, 1, 2);
  const std::string meant =
      meant_flag(faulty.spelling, dialect, faulty.fault == Fault::kAmbiguousFlag ? 0 : sure_edits);
  const std::vector<std::string_view> words = split(meant);
  if (words.size() == 1) {
    fixed.spelling = meant;
    fixed.flag = dialect.match(meant).at(0);
    return {fixed};
  }
  std::vector<Argument> arguments;
  for (const std::string_view word : words) {
    if (word.starts_with("--")) {
      arguments.push_back({std::string(word), dialect.find_exact(word)});
    } else {
      arguments.back().values.push_back({std::string(word)});
    }
  }
  return arguments;
}

// The words that were meant where flags came from a web page or a word processor, or where a list holds
// "--flag value" as one item. Just `word` if it is no such slip.
std::vector<Word> retype(const Word& word) {
  std::string text = replace_all(word.text, kNoBreakSpace, " ");
  text.erase(0, text.find_first_not_of(' '));
  for (const std::string_view dash : {"\u2013", "\u2014"}) {
    if (text.starts_with(dash))
      text = "--" + text.substr(std::min(text.find_first_not_of('-', dash.size()), text.size()));
  }
  if (!text.starts_with("--") || !word.known()) return {word};
  // Up to the next flag, what follows a flag is its one value.
  std::vector<Word> words;
  for (const std::string_view piece : split(text)) {
    if (piece.starts_with("--") || words.back().text.starts_with("--")) {
      words.push_back({std::string(piece)});
    } else {
      words.back().text += fmt::format(" {}", piece);
    }
  }
  return words;
}

// Returns whether there were any such slips. They hide the flags that other repairs need to see.
bool retype_all(Command& command, std::vector<Edit>& edits) {
  const size_t earlier = edits.size();
  for (Argument& argument : command.arguments) {
    if (argument.flag != nullptr || !argument.origin.empty() || argument.joined) continue;
    std::vector<Word> written = argument.values;
    if (!argument.spelling.empty()) written.insert(written.begin(), {argument.spelling});
    Argument meant;
    for (const Word& word : written) std::ranges::move(retype(word), std::back_inserter(meant.values));
    if (std::ranges::equal(meant.values, written, {}, &Word::text, &Word::text)) continue;
    edits.push_back({fmt::format("retype {} with plain hyphens and separate words", meant.shown())});
    argument = std::move(meant);
  }
  return edits.size() > earlier;
}

// --dp-size N --enable-dp-attention became --attn-dp-size N.
void carry_over_dp_attention(Command& command, const Dialect& dialect, std::vector<Edit>& edits) {
  const Argument* removed = command.find("--enable-dp-attention");
  if (removed == nullptr || removed->fault != Fault::kRemovedFlag || command.find("--dp-size") == nullptr)
    return;
  Argument successor{"--attn-dp-size", dialect.find_exact("--attn-dp-size"),
                     command.find("--dp-size")->values};
  edits.push_back({fmt::format("replace --dp-size and --enable-dp-attention with {}", successor.shown())});
  command.drop("--dp-size");
  command.drop("--enable-dp-attention");
  command.arguments.push_back(std::move(successor));
}

}  // namespace

std::string_view retyping_hint(std::string_view word) {
  const std::vector<Word> meant = retype({std::string(word)});
  if (meant[0].text == word) return "";
  if (word.contains(kNoBreakSpace)) return "; it holds a no-break space";
  if (word.starts_with(' ')) return "; it starts with a space, as after a backslash in a folded YAML line";
  return word.starts_with("--") ? "; a flag and its value are two words" : "; its dash is not two hyphens";
}

std::string complain_of_flag(std::string_view spelling, const Dialect& dialect) {
  std::string text = fmt::format("{} has no flag {}", dialect.program(),
                                 Argument{.values = {{std::string(spelling)}}}.shown());
  if (const std::string_view hint = retyping_hint(spelling); !hint.empty()) return text.append(hint);
  if (const Flag* other = last_row_named(spelling)) {
    text = other->versions.first > dialect.versions().last
               ? fmt::format("{}, which came with a later version", text)
               : fmt::format("{} no longer takes {}", dialect.program(), spelling);
  }
  if (spelling == "--enable-dp-attention") return text + "; write --attn-dp-size in place of --dp-size";
  const std::string meant = meant_flag(spelling, dialect, spelling.size() / kLettersPerGuessedEdit);
  return meant.empty() ? text : fmt::format("{}; did you mean {}?", text, meant);
}

std::string_view meant_choice(std::string_view value, std::span<const std::string_view> choices) {
  const std::string lower = lower_case(value);
  const auto synonym = std::ranges::find(choices, look_up(kValueSynonyms, lower));
  if (synonym != choices.end()) return *synonym;
  return closest(lower, choices, lower.size() < 6 ? 0 : 1);
}

std::vector<Edit> repair(Command& command, const Dialect& dialect) {
  std::vector<Edit> edits;
  if (retype_all(command, edits)) return edits;
  carry_over_dp_attention(command, dialect, edits);
  const auto faulty_in_config = [](const Argument& a) {
    return a.fault != Fault::kNone && !a.origin.empty();
  };
  if (std::ranges::any_of(command.arguments, faulty_in_config)) command.inline_config();

  std::vector<Argument> repaired;
  for (const Argument& argument : command.arguments) {
    if (argument.fault == Fault::kNone) {
      repaired.push_back(argument);
      continue;
    }
    std::vector<std::string> written;
    for (Argument& successor :
         edits.size() < kMaxGuesses ? respell(argument, dialect) : std::vector<Argument>()) {
      written.push_back(successor.shown());
      repaired.push_back(std::move(successor));
    }
    if (written.empty()) {
      edits.push_back({"drop " + argument.shown(), argument.shown()});
    } else if (argument.fault == Fault::kNotInConfig) {
      edits.push_back({"give " + argument.shown() + " on the command line"});
    } else {
      const std::string was = argument.flag != nullptr ? argument.shown() : printable(argument.spelling);
      edits.push_back({fmt::format("replace {} with {}", was, join(written, "and"))});
    }
  }
  command.arguments = std::move(repaired);
  return edits;
}

}  // namespace krait::launch
