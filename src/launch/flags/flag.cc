#include "launch/flags/flag.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>

#include "launch/text.h"

namespace krait::launch {
namespace {

using enum Arity;
using enum Standing;
using enum ValueType;
using enum Version;

constexpr Flag kFlags[] = {
#include "launch/flags/sglang_flags.inc"
};

std::span<const Flag> rows_starting_with(std::string_view prefix) {
  return std::ranges::equal_range(kFlags, prefix, {},
                                  [&](const Flag& flag) { return flag.name.substr(0, prefix.size()); });
}

std::span<const Flag> rows_named(std::string_view name) {
  return std::ranges::equal_range(kFlags, name, {}, &Flag::name);
}

// Takes away what Python allows in a number and from_chars does not.
std::string plain_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n\r"), text.size()));
  text = text.substr(0, text.find_last_not_of(" \t\n\r") + 1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit = [&](size_t i) { return i < text.size() && text[i] >= '0' && text[i] <= '9'; };
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_' || !is_digit(i - 1) || !is_digit(i + 1)) plain += text[i];
  }
  return plain;
}

int64_t saturate(long double value) {
  using Limits = std::numeric_limits<int64_t>;
  return static_cast<int64_t>(std::clamp<long double>(value, -Limits::max(), Limits::max()));
}

std::optional<int64_t> parse_suffixed(std::string_view text) {
  const size_t digits = text.find_first_not_of("0123456789.");
  if (digits == 0 || digits == std::string_view::npos) return std::nullopt;
  const std::string_view number = text.substr(0, digits);
  const std::string_view suffix = text.substr(digits);
  if (number.front() == '.' || number.back() == '.') return std::nullopt;
  if (lists("Ki Mi Gi Ti", suffix)) {
    const std::optional<int64_t> count = parse_integer(number);
    const int power = static_cast<int>(std::string_view("KMGT").find(suffix[0])) + 1;
    return count ? std::optional(saturate(std::ldexp(static_cast<long double>(*count), 10 * power))) : count;
  }
  if (!lists("k M G T", suffix)) return std::nullopt;
  // Scaling in the text keeps 1.001k exact.
  const size_t power = std::string_view("kMGT").find(suffix[0]) + 1;
  const std::optional<double> value = parse_float(std::string(number) + "e" + std::to_string(3 * power));
  return value ? std::optional(saturate(*value)) : std::nullopt;
}

}  // namespace

std::span<const Flag> sglang_flags() { return kFlags; }

std::string Dialect::program() const {
  return is_krait() ? "Krait" : "SGLang " + std::string(name_of(versions_.first));
}

const Flag* Dialect::find_exact(std::string_view name) const {
  const Flag* found = nullptr;
  for (const Flag& flag : rows_named(name)) {
    if (flag.versions.overlaps(versions_) && (found == nullptr || flag.standing != kRemoved)) found = &flag;
  }
  if (found != nullptr) return found;
  const auto own = std::ranges::find(own_, name, &Flag::name);
  return own == own_.end() ? nullptr : &*own;
}

std::vector<const Flag*> Dialect::match(std::string_view spelling) const {
  if (const Flag* exact = find_exact(spelling)) return {exact};
  if (!spelling.starts_with("--")) return {};
  // A prefix stands for a flag if it does so in any version, the newest first.
  std::vector<const Flag*> ambiguous;
  for (int index = static_cast<int>(versions_.last); index >= static_cast<int>(versions_.first); --index) {
    std::vector<const Flag*> matches;
    for (const Flag& flag : rows_starting_with(spelling)) {
      if (flag.versions.contains(static_cast<Version>(index))) matches.push_back(find_exact(flag.name));
    }
    if (matches.size() == 1) return matches;
    if (ambiguous.empty()) ambiguous = std::move(matches);
  }
  return ambiguous;
}

std::vector<std::string_view> Dialect::names() const {
  std::vector<std::string_view> names;
  for (const Flag& flag : kFlags) {
    const bool repeats = !names.empty() && names.back() == flag.name;
    if (flag.versions.overlaps(versions_) && flag.standing != kRemoved && !repeats)
      names.push_back(flag.name);
  }
  for (const Flag& flag : own_) {
    if (rows_named(flag.name).empty()) names.push_back(flag.name);
  }
  return names;
}

std::vector<std::string_view> Dialect::choices(const Flag& flag) const {
  if (flag.choices.empty()) return {};
  std::vector<std::string_view> choices;
  for (const std::span<const Flag> rows : {rows_named(flag.name), std::span(own_)}) {
    for (const Flag& row : rows) {
      if (row.name != flag.name || !row.versions.overlaps(versions_)) continue;
      for (const std::string_view choice : split(row.choices)) {
        if (!std::ranges::contains(choices, choice)) choices.push_back(choice);
      }
    }
  }
  return choices;
}

std::optional<int64_t> parse_integer(std::string_view text, ValueType type) {
  const std::string plain = plain_number(text);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error == std::errc::invalid_argument || end != plain.data() + plain.size()) {
    return type == kSize ? parse_suffixed(plain) : std::nullopt;
  }
  if (error == std::errc::result_out_of_range) return saturate(plain[0] == '-' ? -HUGE_VALL : HUGE_VALL);
  return saturate(static_cast<long double>(value));
}

std::optional<double> parse_float(std::string_view text) {
  const std::string plain = plain_number(text);
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error != std::errc{} || end != plain.data() + plain.size()) return std::nullopt;
  return value;
}

}  // namespace krait::launch
