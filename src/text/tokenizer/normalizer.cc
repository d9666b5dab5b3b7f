#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

// Builds a new text from replacements made from left to right, and moves the quoted ranges along.
class Rewriter {
 public:
  explicit Rewriter(Prompt& prompt) : prompt_(prompt) {}

  void replace(ByteRange range, std::string_view content) {
    if (text().substr(range.begin, range.end - range.begin) == content) return;
    keep_until(range.begin);
    // A bound inside the replaced range moves outward.
    for (; bound_ < 2 * prompt_.quoted.size() && bound() < range.end; ++bound_) {
      bound() = out_.size() + (bound_ % 2 == 0 ? 0 : content.size());
    }
    out_ += content;
    done_ = range.end;
  }

  void finish() {
    if (done_ == 0 && out_.empty()) return;
    keep_until(text().size());
    prompt_.text = std::move(out_);
  }

  std::string_view text() const { return prompt_.text; }

 private:
  size_t& bound() {
    return bound_ % 2 == 0 ? prompt_.quoted[bound_ / 2].begin : prompt_.quoted[bound_ / 2].end;
  }

  void keep_until(size_t end) {
    for (; bound_ < 2 * prompt_.quoted.size() && bound() <= end; ++bound_) bound() += out_.size() - done_;
    out_ += text().substr(done_, end - done_);
    done_ = end;
  }

  Prompt& prompt_;
  std::string out_;
  size_t done_ = 0;   // of the old text
  size_t bound_ = 0;  // counts the begins and ends of quoted ranges that have been moved
};

// Not utf8proc_map, which takes quadratic time over a run of combining marks.
std::string to_form(normalizer::UnicodeForm form, std::string_view text) {
  const auto decompose =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<int32_t> codes;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.size);
    std::array<int32_t, 18> parts;  // U+FDFA has the most
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(character.code), parts.data(),
                                               parts.size(), decompose, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }

  const auto combining_class = [](int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::ranges::find(marks, codes.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == marks ? end + 1 : end;
  }

  if (form.compose) {
    constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kCompose));
  }
  std::string result;
  for (const int32_t code : codes) append_character(code, result);
  return result;
}

// ASCII is in every form and combines with nothing before it, so only the runs of other characters can
// change, each with the character before it.
void rewrite(normalizer::UnicodeForm form, Rewriter& rewriter) {
  const std::string_view text = rewriter.text();
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  for (size_t end = 0;;) {
    const size_t run = std::find_if_not(text.begin() + end, text.end(), is_ascii) - text.begin();
    if (run == text.size()) return;
    end = std::find_if(text.begin() + run, text.end(), is_ascii) - text.begin();
    const size_t begin = run == 0 ? 0 : run - 1;
    const std::string changed = to_form(form, text.substr(begin, end - begin));
    const size_t kept = begin < run && changed[0] == text[begin] ? 1 : 0;
    rewriter.replace({begin + kept, end}, std::string_view(changed).substr(kept));
  }
}

void rewrite(normalizer::Lowercase /*step*/, Rewriter& rewriter) {
  const std::string_view text = rewriter.text();
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = first_character(text.substr(at));
    std::string lower;
    append_character(utf8proc_tolower(static_cast<int32_t>(character.code)), lower);
    if (character.code == U'\u0130') lower += "\u0307";  // the one letter that becomes two
    rewriter.replace({at, at + character.size}, lower);
    at += character.size;
  }
}

void rewrite(const normalizer::Replace& step, Rewriter& rewriter) {
  step.pattern.for_each_match(rewriter.text(),
                              [&](ByteRange match) { rewriter.replace(match, step.content); });
}

void rewrite(const normalizer::Prepend& step, Rewriter& rewriter) { rewriter.replace({0, 0}, step.content); }

void rewrite(normalizer::Strip step, Rewriter& rewriter) {
  const std::string_view text = rewriter.text();
  const size_t left = step.left ? leading_space_size(text) : 0;
  const size_t right = step.right ? trailing_space_size(text.substr(left)) : 0;
  rewriter.replace({0, left}, "");
  rewriter.replace({text.size() - right, text.size()}, "");
}

}  // namespace

void normalize(std::span<const normalizer::Step> steps, Prompt& prompt) {
  for (const normalizer::Step& step : steps) {
    if (prompt.text.empty()) return;
    Rewriter rewriter(prompt);
    std::visit([&](const auto& kind) { rewrite(kind, rewriter); }, step);
    rewriter.finish();
  }
}

}  // namespace krait
