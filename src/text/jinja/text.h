#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/limits.h"
#include "text/jinja/unicode.h"
#include "text/prompt.h"

namespace krait::jinja {

enum class Origin : uint8_t { kTemplate, kRequest };

// A string that knows which of its bytes came from the request.
//
// It is a window on a shared buffer, so copies and substrings take constant time. A window that ends
// where its buffer does appends in place, which other windows cannot see: `all = all + more` in a loop is
// linear. That moves the bytes, so no view() of a text may be held while a copy of it grows. A buffer made
// by the constructor never grows, and threads may share it.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate);

  std::string_view view() const {
    return buffer_ ? std::string_view(buffer_->bytes.data() + begin_, size_) : std::string_view("");
  }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Text substr(size_t begin, size_t end) const;

  // In characters.
  size_t length() const;
  // Where a character starts. A negative index counts from the end, and one past either end gives that end.
  size_t offset_of(int64_t index) const;

  Origin origin_at(size_t offset) const;
  std::vector<ByteRange> quoted() const;

  // Jinja's Markup, which the `safe` filter makes: `+` escapes the other operand as HTML.
  bool is_markup() const { return is_markup_; }
  Text as_markup(bool is_markup) const;

  void append(const Text& more);
  void append(std::string_view more, Origin origin = Origin::kTemplate);

  // Appends `source`, less the characters for which `replacement` returns a string to stand in.
  template <class Replacement>
  void append_rewritten(const Text& source, Replacement replacement) {
    const std::string_view bytes = source.view();
    Budget::spend_bytes(bytes.size());
    size_t copied = 0;
    for (size_t offset = 0; offset < bytes.size();) {
      const Character character = character_at(bytes, offset);
      offset = character.end;
      const std::optional<std::string> other = replacement(character);
      if (!other) continue;
      append(source.substr(copied, character.begin));
      append(*other, source.origin_at(character.begin));
      copied = offset;
    }
    append(source.substr(copied, bytes.size()));
  }

 private:
  struct Buffer {
    std::string bytes;
    std::vector<ByteRange> quoted;  // in order, neither empty nor touching
    bool is_ascii = true;
    bool may_grow = true;
  };

  // The buffer's ranges that overlap this window.
  std::span<const ByteRange> overlapping_ranges() const;
  void prepare_to_grow(size_t bytes);
  void mark_quoted(size_t begin, size_t end);

  std::shared_ptr<Buffer> buffer_;
  uint32_t begin_ = 0;
  uint32_t size_ = 0;
  bool is_markup_ = false;
};

}  // namespace krait::jinja
