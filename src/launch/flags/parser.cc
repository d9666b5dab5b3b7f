#include <algorithm>
#include <limits>

#include "base/error.h"
#include "launch/flags/command.h"
#include "launch/flags/config_file.h"
#include "launch/flags/suggest.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

constexpr size_t kMaxListed = 8;

bool is_negative_number(std::string_view text) {
  return text.size() > 1 && text.back() != '.' && std::ranges::count(text, '.') <= 1 &&
         text.find_first_not_of("0123456789.", 1) == std::string_view::npos;
}

std::string_view before_equals(std::string_view text) { return text.substr(0, text.find('=')); }

size_t most_values(Arity arity) {
  if (arity == Arity::kNone) return 0;
  return arity == Arity::kOne || arity == Arity::kOptional ? 1 : std::numeric_limits<size_t>::max();
}

void blame(Argument& argument, Fault fault, std::string complaint) {
  if (argument.fault != Fault::kNone) return;
  argument.fault = fault;
  argument.complaint = std::move(complaint);
}

// What is wrong with a value of this flag's type, if anything.
std::string type_complaint(const Argument& argument, std::string_view value) {
  const auto needs = [&](std::string_view what) {
    return fmt::format("{} takes {}, not {}", argument.name(), what, argument.shown_value());
  };
  switch (argument.flag->type) {
    case ValueType::kInt:
      return parse_integer(value) ? "" : needs("an integer");
    case ValueType::kSize:
      return parse_integer(value, ValueType::kSize) ? "" : needs("an integer such as 32768, 32k or 32Ki");
    case ValueType::kFloat:
      return parse_float(value) ? "" : needs("a number");
    case ValueType::kJson:
      return json_complaint(value, argument.name());
    default:
      return "";
  }
}

class Parser {
 public:
  Parser(const Dialect& dialect, const ParseOptions& options) : dialect_(dialect), options_(options) {}

  Command parse(std::span<const Word> words) {
    if (options_.leading_model && !words.empty() && !words[0].text.starts_with('-')) {
      // A leading variable may just as well hold flags, if another word names the model.
      const auto names_model = [](const Word& w) {
        return lists("--model --model-path", before_equals(w.text));
      };
      if (words[0].known() || std::ranges::none_of(words, names_model)) {
        command_.arguments.push_back({"", dialect_.find_exact("--model-path"), {words[0]}});
        words = words.subspan(1);
      }
    }
    read(words, "");
    merge_config();
    return std::move(command_);
  }

 private:
  bool is_flag(const Word& word) const {
    if (word.text.size() < 2 || word.text[0] != '-' || is_negative_number(word.text)) return false;
    return !word.text.contains(' ') || !dialect_.match(before_equals(word.text)).empty();
  }

  void read(std::span<const Word> words, const std::string& origin) {
    words_read_ += words.size();
    if (words_read_ > kMaxCommandWords) {
      throw Error("the command has more than the limit of {} words", kMaxCommandWords);
    }
    while (!words.empty()) {
      Argument& argument = command_.arguments.emplace_back();
      argument.origin = origin;
      const bool flagged = is_flag(words[0]) && !before_equals(words[0].text).contains("${");
      if (flagged) {
        identify(argument, words[0]);
      } else {
        argument.values.push_back(words[0]);
      }
      words = words.subspan(1);
      const size_t most =
          argument.joined ? 0 : most_values(argument.flag ? argument.flag->arity : Arity::kAny);
      for (; !words.empty() && argument.values.size() < most && !is_flag(words[0]);
           words = words.subspan(1)) {
        argument.values.push_back(words[0]);
      }
      if (argument.flag != nullptr) validate(argument);
      if (!flagged) judge_stray(argument);
    }
  }

  void identify(Argument& argument, const Word& word) {
    argument.spelling = before_equals(word.text);
    argument.joined = argument.spelling.size() < word.text.size();
    if (argument.joined) argument.values.push_back(after_equals(word));

    // `sglang serve` takes this one away before its parser sees the words.
    static constexpr Flag kModelType{"--model-type"};
    if (options_.leading_model && argument.spelling == kModelType.name) {
      argument.flag = &kModelType;
      return;
    }
    const std::vector<const Flag*> matches = dialect_.match(argument.spelling);
    if (matches.size() == 1) {
      argument.flag = matches[0];
    } else if (matches.empty() || argument.spelling == "--") {
      const bool guesses = ++unknown_flags_ <= kMaxGuesses;
      blame(argument, Fault::kUnknownFlag,
            guesses ? complain_of_flag(argument.spelling, dialect_)
                    : printable(argument.spelling) + " is unknown");
    } else {
      std::vector<std::string> names;
      for (const Flag* match : std::span(matches).first(std::min(matches.size(), kMaxListed))) {
        names.emplace_back(match->name);
      }
      if (matches.size() > kMaxListed) names.push_back(fmt::format("{} more", matches.size() - kMaxListed));
      blame(argument, Fault::kAmbiguousFlag,
            fmt::format("{} is ambiguous: it could be {}", argument.spelling, join(names, "or")));
    }
  }

  void validate(Argument& argument) const {
    const Flag& flag = *argument.flag;
    if (flag.standing == Standing::kRemoved && !dialect_.is_krait()) {
      blame(argument, Fault::kRemovedFlag, complain_of_flag(flag.name, dialect_));
    }
    if (flag.arity == Arity::kNone && argument.joined) {
      blame(argument, Fault::kInvalidValue, fmt::format("{} is a switch and takes no value", flag.name));
    }
    if ((flag.arity == Arity::kOne || flag.arity == Arity::kSome) && argument.values.empty()) {
      blame(argument, Fault::kMissingValue, fmt::format("{} needs a value", flag.name));
    }
    const std::vector<std::string_view> choices = dialect_.choices(flag);
    for (const Word& value : argument.values) {
      if (!value.known()) continue;
      if (std::string complaint = type_complaint(argument, value.text); !complaint.empty()) {
        blame(argument, Fault::kInvalidValue, std::move(complaint));
      } else if (!choices.empty() && !std::ranges::contains(choices, value.text)) {
        const std::string_view meant = meant_choice(value.text, choices);
        blame(argument, Fault::kInvalidChoice,
              fmt::format("{} does not take {} in {}; {}", flag.name, argument.shown_value(),
                          dialect_.program(),
                          meant.empty() ? "choose " + join(choices, "or") : fmt::format("write {}", meant)));
      }
    }
  }

  void judge_stray(Argument& argument) {
    if (argument.values[0].known()) {
      const std::string_view slip = retyping_hint(argument.values[0].text);
      blame(argument, Fault::kStrayWord,
            fmt::format("the word {} belongs to no flag{}", argument.shown_value(), slip));
    } else {
      leave_open("unset-variable",
                 printable(argument.values[0].text) + " is not known, and may hold more flags");
    }
  }

  void leave_open(std::string id, std::string message) {
    command_.incomplete = true;
    command_.not_checked.push_back({std::move(id), std::move(message)});
  }

  void merge_config() {
    std::vector<Argument*> configs;
    for (Argument& argument : command_.arguments) {
      if (argument.name() != "--config" || argument.fault != Fault::kNone) continue;
      if (dialect_.is_krait() || (argument.spelling == "--config" && !argument.joined)) {
        configs.push_back(&argument);
      } else {
        command_.warnings.push_back(
            {"config-ignored", "SGLang reads the file only after the separate word --config", {"--config"}});
      }
    }
    if (configs.empty()) return;
    if (configs.size() > 1) return blame(*configs[0], Fault::kBadConfig, "--config may be given only once");

    const Word& name = configs[0]->values[0];
    std::filesystem::path path = name.text;
    std::error_code ignored;
    if (options_.launch_folder && !exists(path, ignored)) path = *options_.launch_folder / path;
    if (!name.known() || (options_.launch_folder && !exists(path, ignored))) {
      return leave_open("config-file", fmt::format("the --config file {} is not here", printable(name.text)));
    }
    std::vector<ConfigEntry> entries;
    try {
      entries = read_config_file(path, dialect_);
    } catch (const Error& error) {
      return blame(*configs[0], Fault::kBadConfig, error.what());
    }
    const size_t typed = command_.arguments.size();
    for (const ConfigEntry& entry : entries) read_entry(entry, printable(path.string()));
    std::ranges::rotate(command_.arguments, command_.arguments.begin() + static_cast<ptrdiff_t>(typed));
  }

  void read_entry(const ConfigEntry& entry, std::string_view file) {
    const size_t first = command_.arguments.size();
    read(entry.words, fmt::format("{}:{}", file, entry.line));
    Argument& argument = command_.arguments[first];
    if (dialect_.is_krait() || argument.flag == nullptr ||
        argument.flag->standing != Standing::kNotInConfig || argument.flag->name != argument.spelling) {
      return;
    }
    const std::string complaint =
        argument.spelling + " works on the command line only, not in a --config file";
    // The releases on either side of the commit refuse it, but the commit itself was not run.
    if (dialect_.versions().first == Version::k0132848) {
      command_.warnings.push_back({"config-key-unsupported", "probably, " + complaint, {argument.spelling}});
    } else {
      blame(argument, Fault::kNotInConfig, complaint);
    }
  }

  const Dialect& dialect_;
  const ParseOptions& options_;
  Command command_;
  size_t words_read_ = 0;
  size_t unknown_flags_ = 0;
};

}  // namespace

Command parse_command(std::span<const Word> words, const Dialect& dialect, const ParseOptions& options) {
  return Parser(dialect, options).parse(words);
}

}  // namespace krait::launch
