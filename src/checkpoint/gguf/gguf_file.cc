#include "checkpoint/gguf/gguf_file.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace krait {
namespace {

constexpr size_t kMaxGgufHeaderBytes = size_t{256} << 20;
constexpr size_t kReadAheadBytes = size_t{1} << 20;
constexpr uint64_t kMaxKeys = 1 << 12;
constexpr uint64_t kMaxListLength = 1 << 24;
constexpr uint64_t kMaxTensors = 1 << 16;
constexpr uint32_t kMaxDimensions = 4;
constexpr uint64_t kMaxElements = uint64_t{1} << 40;
constexpr std::string_view kTokenPrefix = "tokenizer.ggml.";

// The types of metadata, by their numbers in the file.
enum ValueType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kText, kList, kU64, kI64, kF64 };

}  // namespace

// Walks through the header, and reads more of it from the file as that is needed.
class GgufFile::Cursor {
 public:
  Cursor(const File& file, std::string& header, size_t position = 0)
      : file_(file), header_(header), position_(position) {}

  size_t position() const { return position_; }

  [[noreturn]] void refuse(std::string_view complaint) const {
    throw Error("{} {}", file_.path().string(), complaint);
  }

  // The view lasts until more of the file is read.
  std::string_view bytes(uint64_t count) {
    if (count > header_.size() - position_) read_more(count);
    return {header_.data() + std::exchange(position_, position_ + count), count};
  }

  template <class T>
  T number() {
    T value;
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  uint64_t count(uint64_t limit, std::string_view what) {
    const auto value = number<uint64_t>();
    if (value > limit) refuse(fmt::format("claims {} {}; the limit is {}", value, what, limit));
    return value;
  }

  std::string_view text() { return bytes(number<uint64_t>()); }

  // Calls use(value) with the next value, which is not a list.
  template <class Use>
  void visit(uint32_t type, const Use& use) {
    switch (type) {
      case kU8:
        return use(number<uint8_t>());
      case kI8:
        return use(number<int8_t>());
      case kU16:
        return use(number<uint16_t>());
      case kI16:
        return use(number<int16_t>());
      case kU32:
        return use(number<uint32_t>());
      case kI32:
        return use(number<int32_t>());
      case kU64:
        return use(number<uint64_t>());
      case kI64:
        return use(number<int64_t>());
      case kF32:
        return use(number<float>());
      case kF64:
        return use(number<double>());
      case kBool:
        return use(number<uint8_t>() != 0);
      case kText:
        return use(text());
      default:
        refuse(
            fmt::format("has metadata of type {} where it can have none, before byte {}", type, position_));
    }
  }

 private:
  void read_more(uint64_t count) {
    const uint64_t size = file_.size();
    if (count > size - position_) refuse(fmt::format("is cut short: its {} bytes end in the header", size));
    if (position_ + count > kMaxGgufHeaderBytes)
      refuse(fmt::format("has a header beyond the limit of {} bytes", kMaxGgufHeaderBytes));
    const size_t known = header_.size();
    header_.resize(std::min(size, position_ + count + kReadAheadBytes));
    file_.read_at(known, std::as_writable_bytes(std::span(header_)).subspan(known));
  }

  const File& file_;
  std::string& header_;
  size_t position_;
};

std::vector<std::string> gguf_shard_names(const std::string& name) {
  constexpr std::string_view kExample = "-00002-of-00003.gguf";
  constexpr size_t kDigits = 5;
  if (name.size() < kExample.size()) return {name};
  const std::string_view start(name.data(), name.size() - kExample.size());
  const size_t dot = start.size() + kExample.find('.');
  const std::string extension = name.substr(dot);
  int count = 0;
  std::from_chars(&name[dot - kDigits], &name[dot], count);
  std::vector<std::string> names;
  for (int number = 1; number <= count; ++number)
    names.push_back(fmt::format("{}-{:05}-of-{:05}{}", start, number, count, extension));
  return std::ranges::contains(names, name) ? names : std::vector{name};
}

GgufFile GgufFile::first_shard(const std::filesystem::path& any_shard) {
  return GgufFile(gguf_shard_names(any_shard).front());
}

GgufFile::GgufFile(const std::filesystem::path& path)
    : file_(std::make_shared<File>(path)),
      header_(std::make_shared<std::string>()),
      values_(std::make_shared<Json>(Json::object())) {
  Cursor cursor(*file_, *header_);
  if (cursor.bytes(std::min<uint64_t>(file_->size(), 4)) != "GGUF") {
    cursor.refuse(header_->starts_with("version https://git-lfs")
                      ? "is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"
                      : "is not a GGUF file; for other formats, give the model's folder");
  }
  if (const auto version = cursor.number<uint32_t>(); version != 2 && version != 3) {
    cursor.refuse(std::byteswap(version) <= 3 && version != 0
                      ? "is big-endian, which is not supported"
                      : fmt::format("is of GGUF version {}; versions 2 and 3 are supported", version));
  }
  const uint64_t tensor_count = cursor.count(kMaxTensors, "tensors");
  read_metadata(cursor, cursor.count(kMaxKeys, "metadata keys"));
  read_tensors(cursor, tensor_count);
}

void GgufFile::read_metadata(Cursor& cursor, uint64_t count) {
  for (uint64_t items_left = kMaxListLength; count > 0; --count) {
    const std::string key(cursor.text());
    if (values_->contains(key)) cursor.refuse(fmt::format("has the key {:.200?} twice", key));
    Json& value = (*values_)[key];
    if (const auto type = cursor.number<uint32_t>(); type != kList) {
      cursor.visit(type, [&](auto stored) { value = stored; });
      continue;
    }
    const List list{cursor.number<uint32_t>(), cursor.count(items_left, "more items in lists"),
                    cursor.position()};
    items_left -= list.count;
    if (key.starts_with(kTokenPrefix)) {
      token_lists_[key.substr(kTokenPrefix.size())] = list;
      for (uint64_t i = 0; i < list.count; ++i) cursor.visit(list.type, [](auto /*stored*/) {});
    } else {
      value = Json::array();
      for (uint64_t i = 0; i < list.count; ++i)
        cursor.visit(list.type, [&](auto stored) { value.push_back(stored); });
    }
  }
}

void GgufFile::read_tensors(Cursor& cursor, uint64_t count) {
  tensors_.resize(count);
  for (Tensor& tensor : tensors_) {
    tensor.name = cursor.text();
    const auto dimensions = cursor.number<uint32_t>();
    if (dimensions > kMaxDimensions)
      cursor.refuse(fmt::format("gives {:.200?} {} dimensions", tensor.name, dimensions));
    for (uint64_t elements = 1; tensor.shape.size() < dimensions;) {
      const auto length = cursor.number<uint64_t>();
      if (length == 0 || length > kMaxElements / elements)
        cursor.refuse(fmt::format("gives {:.200?} a dimension of {}", tensor.name, length));
      elements *= length;
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(length));
    }
    tensor.type = cursor.number<uint32_t>();
    tensor.offset = cursor.count(INT64_MAX, "bytes before a tensor");
  }
  const size_t data_offset = round_up(cursor.position(), metadata("general.").size("alignment", 32));
  for (Tensor& tensor : tensors_) tensor.offset += data_offset;
}

Config GgufFile::metadata(std::string_view prefix) const {
  Json chosen = Json::object();
  for (const auto& [key, value] : values_->items()) {
    if (key.starts_with(prefix)) chosen[key.substr(prefix.size())] = value;
  }
  return Config::from_json(std::move(chosen), fmt::format("{}: {}", file_->path().string(), prefix));
}

GgufFile::List GgufFile::find_list(std::string_view key, bool of_texts) const {
  const auto entry = token_lists_.find(key);
  if (entry == token_lists_.end()) return {};
  if ((entry->second.type == kText) != of_texts)
    metadata(kTokenPrefix).refuse(key, of_texts ? "must be a list of strings" : "must be a list of numbers");
  return entry->second;
}

std::vector<std::string_view> GgufFile::token_texts(std::string_view key) const {
  const List list = find_list(key, true);
  Cursor cursor(*file_, *header_, list.offset);
  std::vector<std::string_view> texts(list.count);
  for (std::string_view& text : texts) text = cursor.text();
  return texts;
}

std::vector<double> GgufFile::token_numbers(std::string_view key) const {
  const List list = find_list(key, false);
  Cursor cursor(*file_, *header_, list.offset);
  std::vector<double> numbers(list.count);
  for (double& number : numbers) {
    cursor.visit(list.type, [&]<class T>(T stored) {
      if constexpr (std::is_arithmetic_v<T>) number = static_cast<double>(stored);
    });
  }
  return numbers;
}

}  // namespace krait
