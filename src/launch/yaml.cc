#include "launch/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/error.h"
#include "launch/source_text.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

// How wide an indenting tab may be, the likeliest first. An editor leaves fewer spaces after a tab than it is
// wide, and has no line of as many spaces unless a person mixed the two.
std::vector<size_t> tab_widths(std::string_view text) {
  const auto has = [&](std::string_view piece) { return text.contains(piece); };
  if (!has("\t")) return {0};
  if (has("\t    ")) return {8, 4, 2};
  return has("\t  ") || has("\n  ") ? std::vector<size_t>{4, 2, 8} : std::vector<size_t>{2, 4, 8};
}

std::string expand_indenting_tabs(std::string_view text, size_t width) {
  std::string expanded;
  bool indenting = true;
  for (const char letter : text) {
    indenting = letter == '\n' || (indenting && (letter == ' ' || letter == '\t'));
    const bool expands = indenting && letter == '\t';
    expanded.append(expands ? width : 1, expands ? ' ' : letter);
  }
  return expanded;
}

// What comes along from a web page. YAML would take a no-break space for part of a key or value.
void refuse_paste_marks(std::string_view text, std::string_view source) {
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.starts_with("```")) throw Error("{}:{}: remove this Markdown fence", source, number);
    const size_t at = line.find(kNoBreakSpace);
    if (at == std::string_view::npos) continue;
    const std::string_view before = line.substr(0, at);
    const bool in_indent = before.find_first_not_of(" \t-") == std::string_view::npos;
    const bool after_key = before.ends_with(':') && before.find_first_of("#\"'") == std::string_view::npos;
    if (in_indent || after_key)
      throw Error("{}:{}: a no-break space is no space in YAML; type a plain one", source, number);
  }
}

// A mapping arrives as keys and values in turn. A later key wins, and any key wins over a merged one.
std::vector<Yaml> to_members(std::vector<Yaml> flat) {
  std::vector<Yaml> members;
  std::map<std::string, size_t> places;
  const auto add = [&](Yaml member, bool replaces) {
    const auto [place, added] = places.try_emplace(member.key, members.size());
    if (added) {
      members.push_back(std::move(member));
    } else if (replaces) {
      members[place->second] = std::move(member);
    }
  };
  for (size_t i = 0; i + 1 < flat.size(); i += 2) {
    Yaml& value = flat[i + 1];
    if (flat[i].text != "<<") {
      value.key = std::move(flat[i].text);
      value.line = flat[i].line;
      add(std::move(value), true);
      continue;
    }
    for (Yaml& merged : value.kind == Yaml::Kind::kList ? std::span(value.items) : std::span(&value, 1)) {
      for (Yaml& member : merged.items) add(std::move(member), false);
    }
  }
  return members;
}

class Builder final : public YAML::EventHandler {
 public:
  explicit Builder(std::string_view source) : source_(source) {}

  std::vector<Yaml> take() { return std::move(documents_); }

  // yaml-cpp yields empty documents without end where a document starts with a stray comma.
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (mark.pos == document_start_) fail(mark.line + 1, "not valid YAML: unexpected text");
    document_start_ = mark.pos;
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({.line = mark.line + 1}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    add({.kind = Yaml::Kind::kScalar, .quoted = tag != "?", .line = mark.line + 1, .text = value}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) fail(mark.line + 1, "an alias refers to a value that contains it");
    charge(found->second, open_.size(), mark.line + 1);
    add(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Yaml::Kind::kList, mark.line + 1, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Yaml::Kind::kMapping, mark.line + 1, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

  [[noreturn]] void fail(int line, std::string_view cause) const {
    throw Error("{}:{}: {}", source_, line, cause);
  }

 private:
  void check_depth(size_t depth, int line) const {
    if (depth > kMaxSourceDepth)
      fail(line, fmt::format("nested deeper than the limit of {} levels", kMaxSourceDepth));
  }

  // Counts a copy of `node` against the limits.
  void charge(const Yaml& node, size_t depth, int line) {
    check_depth(depth, line);
    copied_bytes_ += sizeof(Yaml) + node.key.size() + node.text.size();
    if (copied_bytes_ > kMaxExpandedBytes) {
      fail(line, fmt::format("aliases expand past the limit of {} MiB", kMaxExpandedBytes >> 20));
    }
    for (const Yaml& item : node.items) charge(item, depth + 1, line);
  }

  void open(Yaml::Kind kind, int line, YAML::anchor_t anchor) {
    open_.emplace_back(Yaml{.kind = kind, .line = line}, anchor);
    check_depth(open_.size(), line);
  }

  void close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    if (node.kind == Yaml::Kind::kMapping) node.items = to_members(std::move(node.items));
    add(std::move(node), anchor);
  }

  void add(Yaml node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      charge(node, 0, node.line);
      anchors_[anchor] = node;
    }
    (open_.empty() ? documents_ : open_.back().first.items).push_back(std::move(node));
  }

  std::string_view source_;
  std::vector<Yaml> documents_;
  std::vector<std::pair<Yaml, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, Yaml> anchors_;
  size_t copied_bytes_ = 0;
  int document_start_ = -1;
};

}  // namespace

const Yaml* Yaml::find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &Yaml::key);
  return found == items.end() ? nullptr : &*found;
}

std::optional<bool> Yaml::boolean() const {
  if (kind != Kind::kScalar || quoted) return std::nullopt;
  if (lists("true True TRUE yes Yes YES on On ON", text)) return true;
  if (lists("false False FALSE no No NO off Off OFF", text)) return false;
  return std::nullopt;
}

std::vector<Yaml> parse_yaml(std::string_view text, std::string_view source) {
  refuse_paste_marks(text, source);
  std::optional<YAML::Exception> first_error;
  for (const size_t width : tab_widths(text)) {
    std::istringstream stream(expand_indenting_tabs(text, width));
    Builder builder(source);
    try {
      YAML::Parser parser(stream);
      while (parser.HandleNextDocument(builder)) {
      }
      return builder.take();
    } catch (const YAML::Exception& error) {
      if (!first_error) first_error.emplace(error);
    }
  }
  const bool is_template = text.contains("{{ ") || text.contains("{{-");
  Builder(source).fail(first_error->mark.line + 1,
                       fmt::format("not valid YAML: {}{}", printable(first_error->msg),
                                   is_template ? "; render a template first, as with `helm template`" : ""));
}

}  // namespace krait::launch
