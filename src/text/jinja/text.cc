#include "text/jinja/text.h"

#include <algorithm>

#include "base/error.h"

namespace krait::jinja {
namespace {

bool is_ascii(std::string_view bytes) {
  unsigned char all = 0;
  for (const char byte : bytes) all |= byte;
  return all < 0x80;
}

}  // namespace

Text::Text(std::string_view bytes, Origin origin) {
  append(bytes, origin);
  if (buffer_) buffer_->may_grow = false;
}

Text Text::substr(size_t begin, size_t end) const {
  Text part = *this;
  part.begin_ += begin;
  part.size_ = end - begin;
  return part;
}

size_t Text::length() const {
  if (empty() || buffer_->is_ascii) return size_;
  Budget::spend_bytes(size_);
  return count_characters(view());
}

size_t Text::offset_of(int64_t index) const {
  const int64_t size = size_;
  if (empty() || buffer_->is_ascii) return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  const size_t start = index < 0 ? size_ : 0;
  size_t offset = start;
  for (; index > 0 && offset < size_; --index) offset = character_at(view(), offset).end;
  for (; index < 0 && offset > 0; ++index) offset = character_before(view(), offset).begin;
  Budget::spend_bytes(start == 0 ? offset : start - offset);
  return offset;
}

std::span<const ByteRange> Text::overlapping_ranges() const {
  if (empty()) return {};
  const auto& ranges = buffer_->quoted;
  return {std::ranges::upper_bound(ranges, size_t{begin_}, {}, &ByteRange::end),
          std::ranges::lower_bound(ranges, size_t{begin_} + size_, {}, &ByteRange::begin)};
}

Origin Text::origin_at(size_t offset) const {
  return substr(offset, offset + 1).overlapping_ranges().empty() ? Origin::kTemplate : Origin::kRequest;
}

std::vector<ByteRange> Text::quoted() const {
  std::vector<ByteRange> ranges;
  for (const ByteRange& range : overlapping_ranges()) {
    ranges.push_back(
        {std::max<size_t>(range.begin, begin_) - begin_, std::min<size_t>(range.end - begin_, size_)});
  }
  return ranges;
}

Text Text::as_markup(bool is_markup) const {
  Text copy = *this;
  copy.is_markup_ = is_markup;
  return copy;
}

void Text::append(const Text& more) {
  if (more.empty()) return;
  const std::vector<ByteRange> ranges = more.quoted();
  Budget::spend(ranges.size());
  prepare_to_grow(more.size());
  const size_t start = buffer_->bytes.size();
  buffer_->is_ascii = buffer_->is_ascii && (more.buffer_->is_ascii || is_ascii(more.view()));
  buffer_->bytes.append(more.view());
  for (const ByteRange& range : ranges) mark_quoted(start + range.begin, start + range.end);
  size_ += more.size();
}

void Text::append(std::string_view more, Origin origin) {
  if (more.empty()) return;
  prepare_to_grow(more.size());
  const size_t start = buffer_->bytes.size();
  buffer_->is_ascii = buffer_->is_ascii && is_ascii(more);
  buffer_->bytes.append(more);
  if (origin == Origin::kRequest) mark_quoted(start, start + more.size());
  size_ += more.size();
}

void Text::prepare_to_grow(size_t bytes) {
  if (size_ + bytes > kMaxTextBytes) throw Error("text grows past the limit of {} bytes", kMaxTextBytes);
  Budget::spend_bytes(bytes);
  if (buffer_ && buffer_->may_grow && begin_ + size_ == buffer_->bytes.size()) return;
  Text own;
  own.buffer_ = std::make_shared<Buffer>();
  own.buffer_->bytes.reserve(size_ + bytes);
  own.append(*this);
  Budget::spend_bytes(sizeof(Buffer));
  buffer_ = std::move(own.buffer_);
  begin_ = 0;
}

void Text::mark_quoted(size_t begin, size_t end) {
  auto& ranges = buffer_->quoted;
  if (!ranges.empty() && ranges.back().end == begin) {
    ranges.back().end = end;
  } else {
    ranges.push_back({begin, end});
  }
}

}  // namespace krait::jinja
