#include "launch/flags/config_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "launch/source_text.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

Json to_json(const Yaml& node) {
  if (node.kind == Yaml::Kind::kNull) return nullptr;
  if (node.kind == Yaml::Kind::kScalar) {
    if (const std::optional<bool> truth = node.boolean()) return *truth;
    if (node.quoted) return node.text;
    if (const std::optional<int64_t> integer = parse_integer(node.text)) return *integer;
    const std::optional<double> number = parse_float(node.text);
    return number && node.text.contains('.') ? Json(*number) : Json(node.text);
  }
  Json result = node.kind == Yaml::Kind::kList ? Json::array() : Json::object();
  for (const Yaml& item : node.items) {
    if (result.is_array()) {
      result.push_back(to_json(item));
    } else {
      // Keys are distinct already, and the object would search for each.
      result.get_ref<Json::object_t&>().emplace_back(item.key, to_json(item));
    }
  }
  return result;
}

Word to_word(const Yaml& node) {
  if (node.kind == Yaml::Kind::kNull) return {"None"};
  if (node.kind != Yaml::Kind::kScalar)
    return {to_json(node).dump(-1, ' ', false, Json::error_handler_t::replace)};
  const std::optional<bool> truth = node.boolean();
  return {truth ? fmt::to_string(*truth) : node.text};
}

}  // namespace

std::vector<ConfigEntry> config_entries(const Yaml& mapping, const Dialect& dialect) {
  std::vector<ConfigEntry> entries;
  for (const Yaml& member : mapping.items) {
    ConfigEntry entry{{{"--" + member.key}}, member.line};
    std::string hyphenated = entry.words[0].text;
    std::ranges::replace(hyphenated, '_', '-');
    const Flag* flag = dialect.find_exact(hyphenated);
    const bool is_switch =
        flag != nullptr && (flag->arity == Arity::kNone || flag->standing == Standing::kRemoved);
    if (is_switch && member.boolean()) {
      if (!*member.boolean() && flag->standing != Standing::kRemoved) continue;
    } else if (member.kind == Yaml::Kind::kList) {
      if (member.items.empty()) continue;
      for (const Yaml& item : member.items) entry.words.push_back(to_word(item));
    } else {
      if (member.kind == Yaml::Kind::kNull && dialect.is_krait()) continue;
      entry.words.push_back(to_word(member));
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path, const Dialect& dialect) {
  const std::string name = printable(path.string());
  if (!has_yaml_suffix(path)) throw Error("the --config file {} must end in .yaml or .yml", name);
  const std::vector<Yaml> documents = parse_yaml(read_source_text(path), name);
  if (documents.empty() || documents[0].kind == Yaml::Kind::kNull) return {};
  if (documents.size() > 1 || documents[0].kind != Yaml::Kind::kMapping) {
    throw Error("{}:{}: a --config file must hold one mapping of flags to values", name,
                documents.back().line);
  }
  return config_entries(documents[0], dialect);
}

bool has_yaml_suffix(const std::filesystem::path& path) {
  return lists(".yaml .yml", lower_case(path.extension().string()));
}

std::string json_complaint(std::string_view text, std::string_view name) {
  try {
    parse_json(text, name);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace krait::launch
