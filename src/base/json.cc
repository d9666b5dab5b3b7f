#include "base/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace krait {
namespace {

// The library's own builder searches an ordered object for every key, which is quadratic, and has no
// bound on depth.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  explicit Builder(std::string_view source) : source_(source) {}

  Json take() { return std::move(root_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(true); }
  bool start_array(size_t /*size*/) override { return open(false); }

  bool key(string_t& name) override {
    Frame& frame = frames_.back();
    const auto [entry, added] = frame.places.try_emplace(std::move(name), frame.values.size());
    if (added) {
      frame.keys.push_back(entry->first);
      frame.values.emplace_back();
    }
    frame.current = entry->second;
    return true;
  }

  bool end_object() override {
    Frame& frame = frames_.back();
    Json::object_t members;
    members.reserve(frame.keys.size());
    for (size_t i = 0; i < frame.keys.size(); ++i) {
      members.emplace_back(std::move(frame.keys[i]), std::move(frame.values[i]));
    }
    frames_.pop_back();
    return add(std::move(members));
  }

  bool end_array() override {
    Json::array_t values = std::move(frames_.back().values);
    frames_.pop_back();
    return add(std::move(values));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);           // the library's own error number
    cause = cause.substr(0, cause.find("; last read"));  // the input, which may be long or not text
    throw Error("{} is not valid JSON: {:.200}", source_, cause);
  }

 private:
  struct Frame {
    bool is_object = false;
    size_t current = 0;  // the member that the next value belongs to
    std::vector<std::string> keys;
    Json::array_t values;
    std::unordered_map<std::string, size_t> places;
  };

  bool open(bool is_object) {
    if (frames_.size() == kMaxJsonDepth) {
      throw Error("{} is nested deeper than the limit of {} levels", source_, kMaxJsonDepth);
    }
    frames_.emplace_back().is_object = is_object;
    return true;
  }

  bool add(Json value) {
    if (frames_.empty()) {
      root_ = std::move(value);
    } else if (Frame& frame = frames_.back(); frame.is_object) {
      frame.values[frame.current] = std::move(value);
    } else {
      frame.values.push_back(std::move(value));
    }
    return true;
  }

  std::string_view source_;
  std::vector<Frame> frames_;
  Json root_;
};

// Python writes infinity as a bare word, which is not JSON. A number of the same length takes its place,
// so that errors still point at the right column.
std::string without_infinity(std::string text) {
  constexpr std::string_view kWord = "Infinity";
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with('"')) {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (rest.starts_with("//")) {
      at = std::min(text.find('\n', at), text.size());
    } else if (rest.starts_with("/*")) {
      at = std::min(text.find("*/", at + 2), text.size()) + 1;
    } else if (rest.starts_with(kWord)) {
      text.replace(at, kWord.size(), "1.00e308");
    }
  }
  return text;
}

Json parse(std::string_view text, std::string_view source, bool allow_comments) {
  Builder builder(source);
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true, allow_comments);
  return builder.take();
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) { return parse(text, source, false); }

Json read_json_file(const std::filesystem::path& path) {
  return parse(without_infinity(read_text_file(path, kMaxJsonFileBytes)), path.string(), true);
}

}  // namespace krait
