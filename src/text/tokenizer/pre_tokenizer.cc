#include "text/tokenizer/pre_tokenizer.h"

#include <vector>

#include "text/tokenizer/byte_level.h"

namespace krait {
namespace {

using pre_tokenizer::Behavior;
using pre_tokenizer::Prefix;

// Whether two neighbouring parts of a split text belong to one piece.
bool joins(Behavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return !left_matches && right_matches;
    case Behavior::kMergedWithNext:
      return left_matches && !right_matches;
    case Behavior::kContiguous:
      return left_matches == right_matches;
    default:
      return false;
  }
}

// Passes each piece through the remaining steps as soon as it is cut, so that no list of them is kept.
class Cutter {
 public:
  Cutter(std::span<const pre_tokenizer::Step> steps, const WordVisitor& visit)
      : steps_(steps), visit_(visit), buffers_(steps.size()) {}

  void run(size_t step, std::string_view text, bool is_start) {
    if (text.empty()) return;
    if (step == steps_.size()) return visit_(text);
    std::visit([&](const auto& kind) { apply(kind, step, text, is_start); }, steps_[step]);
  }

 private:
  void apply(const pre_tokenizer::Split& split, size_t step, std::string_view text, bool is_start) {
    ByteRange piece;
    bool last_matches = false;
    const auto pass_on = [&] {
      if (split.behavior == Behavior::kRemoved && last_matches) return;
      run(step + 1, text.substr(piece.begin, piece.end - piece.begin), is_start && piece.begin == 0);
    };
    const auto add_part = [&](size_t end, bool matches) {
      if (!joins(split.behavior, last_matches, matches)) {
        pass_on();
        piece.begin = piece.end;
      }
      piece.end = end;
      last_matches = matches;
    };
    split.pattern.for_each_match(text, [&](ByteRange match) {
      if (match.begin > piece.end) add_part(match.begin, split.invert);
      add_part(match.end, !split.invert);
    });
    if (text.size() > piece.end) add_part(text.size(), split.invert);
    pass_on();
  }

  void apply(const pre_tokenizer::MarkSpaces& spaces, size_t step, std::string_view text, bool is_start) {
    std::string& marked = buffers_[step];
    const bool wants_prefix =
        spaces.prefix == Prefix::kAlways || (spaces.prefix == Prefix::kFirst && is_start);
    marked.clear();
    if (wants_prefix && !text.starts_with(' ') && !text.starts_with(spaces.mark)) marked = spaces.mark;
    for (const char byte : text) {
      if (byte == ' ') {
        marked += spaces.mark;
      } else {
        marked += byte;
      }
    }
    run(step + 1, marked, is_start);
  }

  void apply(pre_tokenizer::SpellBytes /*kind*/, size_t step, std::string_view text, bool is_start) {
    to_byte_level(text, buffers_[step]);
    run(step + 1, buffers_[step], is_start);
  }

  std::span<const pre_tokenizer::Step> steps_;
  const WordVisitor& visit_;
  std::vector<std::string> buffers_;  // [step]
};

}  // namespace

void for_each_word(std::span<const pre_tokenizer::Step> steps, std::string_view text, bool is_start,
                   const WordVisitor& visit) {
  Cutter(steps, visit).run(0, text, is_start);
}

}  // namespace krait
