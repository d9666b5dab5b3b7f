#include "launch/flags/command.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "launch/text.h"

namespace krait::launch {
namespace {

std::string_view id_of(Fault fault) {
  switch (fault) {
    case Fault::kAmbiguousFlag:
      return "ambiguous-flag";
    case Fault::kRemovedFlag:
      return "removed-flag";
    case Fault::kMissingValue:
      return "missing-value";
    case Fault::kInvalidChoice:
      return "invalid-choice";
    case Fault::kInvalidValue:
      return "invalid-value";
    case Fault::kNotInConfig:
      return "config-key-unsupported";
    case Fault::kBadConfig:
      return "config-file";
    default:
      return "unknown-flag";
  }
}

Finding finding_of(const Argument& argument) {
  Finding finding{std::string(id_of(argument.fault)), argument.complaint};
  if (!argument.origin.empty()) finding.message = argument.origin + ": " + finding.message;
  if (!argument.spelling.empty()) finding.flags.emplace_back(argument.name());
  return finding;
}

std::vector<Word> words_of(const Argument& argument, bool masked) {
  std::vector<Word> words = argument.values;
  if (masked && names_secret(argument.name())) {
    for (Word& word : words) {
      if (!word.only_names_variable()) word = {std::string(kMask)};
    }
  }
  if (argument.joined) {
    words[0].text.insert(0, argument.spelling + "=");
    if (!words[0].known()) words[0].unexpanded.insert(0, shell_quote(argument.spelling + "="));
  } else if (!argument.spelling.empty()) {
    words.insert(words.begin(), {argument.spelling});
  }
  return words;
}

}  // namespace

std::string Argument::shown_value() const {
  if (names_secret(name())) return std::string(kMask);
  std::string text;
  for (const Word& value : values) text += (text.empty() ? "" : " ") + shell_quote(value);
  // A flag that was not taken for one, as in the single word "--api-key KEY".
  for (const std::string_view piece : split(flag == nullptr ? std::string_view(text) : "")) {
    const size_t end = std::min({piece.find('='), piece.find('\'', 1), piece.find(kNoBreakSpace, 2)});
    const std::string_view start = piece.substr(0, end);
    if (start.contains('-') && names_secret(start)) {
      return fmt::format("{} {}", printable(text.substr(0, start.data() + start.size() - text.data())),
                         kMask);
    }
  }
  return printable(text);
}

std::string Argument::shown() const {
  if (spelling.empty()) return shown_value();
  return flag == nullptr || values.empty() ? printable(name()) : std::string(name()) + " " + shown_value();
}

std::optional<Finding> Command::error() const {
  // SGLang reads the file first, then the flags, and reports what is left over last.
  const auto first_between = [&](Fault low, Fault high) {
    return std::ranges::find_if(arguments,
                                [&](const Argument& a) { return a.fault >= low && a.fault <= high; });
  };
  auto faulty = first_between(Fault::kNotInConfig, Fault::kBadConfig);
  if (faulty == arguments.end()) faulty = first_between(Fault::kAmbiguousFlag, Fault::kInvalidValue);
  if (faulty != arguments.end()) return finding_of(*faulty);

  faulty = first_between(Fault::kUnknownFlag, Fault::kStrayWord);
  if (find("--model-path") == nullptr && !incomplete) {
    const std::string also = faulty == arguments.end() ? "" : ". Also, " + faulty->complaint;
    return Finding{"model-path-required", "--model-path is required" + also, {"--model-path"}};
  }
  return faulty == arguments.end() ? std::nullopt : std::optional(finding_of(*faulty));
}

const Argument* Command::find(std::string_view name) const {
  const auto last = std::ranges::find(arguments.rbegin(), arguments.rend(), name, &Argument::name);
  return last == arguments.rend() || last->flag == nullptr ? nullptr : &*last;
}

std::optional<std::string> Command::text_of(std::string_view name) const {
  const Argument* argument = find(name);
  if (argument == nullptr || argument->values.empty() || !argument->values[0].known()) return std::nullopt;
  return argument->values[0].text;
}

std::vector<const Argument*> Command::deciding() const {
  std::set<std::string_view> seen;
  std::vector<const Argument*> result;
  for (auto argument = arguments.rbegin(); argument != arguments.rend(); ++argument) {
    if (argument->flag != nullptr && seen.insert(argument->name()).second) result.push_back(&*argument);
  }
  std::ranges::reverse(result);
  return result;
}

std::vector<Word> Command::words() const {
  std::vector<Word> words;
  for (const Argument& argument : arguments) {
    if (argument.origin.empty()) std::ranges::move(words_of(argument, false), std::back_inserter(words));
  }
  return words;
}

std::string Command::shell_text() const {
  std::string text;
  for (const Argument& argument : arguments) {
    if (!argument.origin.empty()) continue;
    for (const Word& word : words_of(argument, true)) text += (text.empty() ? "" : " ") + shell_quote(word);
  }
  return text;
}

void Command::set(std::string_view name, std::string_view value) {
  auto last = std::ranges::find(arguments.rbegin(), arguments.rend(), name, &Argument::name);
  const bool in_place = last != arguments.rend() && last->origin.empty();
  Argument& argument = in_place ? *last : arguments.emplace_back(Argument{std::string(name)});
  argument.values.clear();
  if (!value.empty()) argument.values.push_back({std::string(value)});
}

void Command::drop(std::string_view name) {
  const auto named = [&](const Argument& argument) { return argument.name() == name; };
  if (std::ranges::any_of(arguments, [&](const Argument& a) { return named(a) && !a.origin.empty(); })) {
    inline_config();
  }
  std::erase_if(arguments, named);
}

void Command::inline_config() {
  std::erase_if(arguments, [](const Argument& argument) { return argument.name() == "--config"; });
  for (Argument& argument : arguments) {
    argument.origin.clear();
    // A leading model name is no longer first.
    if (argument.flag != nullptr && argument.spelling.empty()) argument.spelling = argument.name();
  }
}

}  // namespace krait::launch
