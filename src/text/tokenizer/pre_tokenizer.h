#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "text/tokenizer/regex.h"

namespace krait {
namespace pre_tokenizer {

// What becomes of the matches of a Split.
enum class Behavior : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

struct Split {
  Regex pattern;
  Behavior behavior;
  bool invert = false;  // the text between matches counts as the matches
};

// Which pieces get a mark in front, if they do not start with one: kFirst is the start of the whole text.
enum class Prefix : uint8_t { kNever, kFirst, kAlways };

// Writes `mark` for every space.
struct MarkSpaces {
  std::string mark;
  Prefix prefix;
};

// Respells each byte in the byte-level alphabet.
struct SpellBytes {};

using Step = std::variant<Split, MarkSpaces, SpellBytes>;

}  // namespace pre_tokenizer

using WordVisitor = std::function<void(std::string_view)>;

// Cuts normalized text into the words that merges stay within. Each step works on the pieces of the one
// before. `is_start` says that nothing precedes `text`.
void for_each_word(std::span<const pre_tokenizer::Step> steps, std::string_view text, bool is_start,
                   const WordVisitor& visit);

}  // namespace krait
