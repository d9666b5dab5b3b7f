#include "launch/serve_options.h"

#include <algorithm>

#include "base/error.h"
#include "launch/flags/entry_point.h"
#include "launch/launch.h"
#include "launch/review.h"
#include "launch/support.h"
#include "launch/text.h"

namespace krait {
namespace {

using namespace launch;

// Names only: a value may be a secret.
void notice_variables(std::span<const Word> prefix, std::vector<std::string>& notices) {
  std::vector<std::string> names;
  const auto note = [&](std::string_view entry) {
    if (entry.starts_with("SGLANG_")) names.push_back(printable(entry.substr(0, entry.find('='))));
  };
  for (const auto& [name, value] : process_environment()) note(name);
  for (const Word& word : prefix) note(word.text);
  if (!names.empty()) notices.push_back("variables without effect here: " + join(names, "and"));
}

std::string refusal_line(std::span<const Refusal> refusals) {
  std::string line;
  for (const Refusal& refusal : refusals) {
    const std::string edit = refusal.instead.empty() ? "Drop it" : "Use " + refusal.instead;
    const bool is_value = refusal.finding.id == "invalid-value";
    line += fmt::format("{}{}.", line.empty() ? "" : " ", refusal.finding.message);
    if (!is_value) line += fmt::format(" {}.", edit);
  }
  return line;
}

}  // namespace

ServeOptions parse_serve_options(std::span<const std::string> words, std::span<const ExtraFlag> extra) {
  std::vector<Flag> extra_flags;
  extra_flags.reserve(extra.size());
  for (const ExtraFlag& flag : extra) {
    extra_flags.push_back({.name = flag.name, .arity = flag.takes_value ? Arity::kOne : Arity::kNone});
  }
  const Dialect dialect = krait_dialect(extra_flags);
  const std::vector<Word> typed = to_words(words);
  const EntryPoint entry = find_entry_point(typed).value_or(EntryPoint{.arguments = typed});
  Command command = parse_command(entry.arguments, dialect);
  if (const std::optional<Finding> error = command.error()) throw Error("{}", error->message);

  for (const ExtraFlag& flag : extra) {
    const Argument* argument = command.find(flag.name);
    if (argument == nullptr) continue;
    flag.set(argument->values.empty() ? "" : argument->values[0].text);
    std::erase_if(command.arguments, [&](const Argument& other) { return other.name() == flag.name; });
  }

  Review review = review_for_krait(command);
  if (!review.refusals.empty()) throw Error("{}", refusal_line(review.refusals));
  for (Finding& notice : review.notices) review.options.notices.push_back(std::move(notice.message));
  notice_variables(entry.prefix, review.options.notices);
  return std::move(review.options);
}

std::string describe_serve_flags() {
  std::string text;
  for (const SupportRow& row : support_table()) {
    if (row.support == Support::kHonoured) text += fmt::format("  {:<42}{}\n", row.flags, row.note);
  }
  return text;
}

}  // namespace krait
