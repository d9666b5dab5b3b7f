#include "text/chat_template_files.h"

#include <strings.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "text/jinja/limits.h"
#include "text/tokenizer/tokenizer_gguf.h"

namespace krait {
namespace {

using Path = std::filesystem::path;

// A dangling link counts, so that reading it reports the broken download.
bool is_present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

Json read_object(const Path& path) {
  Json object = read_json_file(path);
  if (!object.is_object()) throw Error("{} must hold a JSON object", path.string());
  return object;
}

Json read_object_if_present(const Path& path) {
  return is_present(path) ? read_object(path) : Json::object();
}

ChatTemplateSource read_jinja(const Path& path) {
  return {read_text_file(path, jinja::kMaxSourceBytes), path.filename().string()};
}

// "chat_template" is a string, a list of {"name", "template"} or an object of templates by name.
ChatTemplateSources sources_in(const Json& config, const Path& path) {
  ChatTemplateSources sources;
  const auto add = [&](const Json& name, const Json& text) {
    if (!text.is_string()) throw Error("{}: a chat template must be a string", path.string());
    const ChatTemplateSource source{text.get<std::string>(), path.filename().string()};
    if (name == "default") sources.ordinary = source;
    if (name == "tool_use") sources.tool_use = source;
  };
  const Json entry = config.value("chat_template", Json());
  if (entry.is_null() || (entry.is_string() && entry.get_ref<const std::string&>().empty())) return sources;
  if (!entry.is_structured()) add("default", entry);
  for (const auto& [key, item] : entry.items()) {
    if (entry.is_object()) add(key, item);
    if (entry.is_array() && item.is_object()) add(item.value("name", Json()), item.value("template", Json()));
  }
  if (sources.empty()) throw Error("{}: no chat template is named 'default'", path.string());
  return sources;
}

ChatTemplateSources read_override(const Path& path) {
  if (strcasecmp(path.extension().c_str(), ".json") != 0) return {read_jinja(path)};
  ChatTemplateSources sources = sources_in(read_object(path), path);
  if (sources.empty()) throw Error("{} has no \"chat_template\"", path.string());
  return sources;
}

ChatTemplateSources find_sources(const Path& folder, const Json& config, const Path& config_path) {
  ChatTemplateSources sources;
  if (const Path path = folder / "chat_template.jinja"; is_present(path)) sources.ordinary = read_jinja(path);
  if (const Path path = folder / "additional_chat_templates/tool_use.jinja"; is_present(path)) {
    sources.tool_use = read_jinja(path);
  }
  if (sources.empty()) sources = sources_in(config, config_path);
  if (!sources.empty()) return sources;
  const Path processor_path = folder / "chat_template.json";  // where multimodal models once kept it
  return sources_in(read_object_if_present(processor_path), processor_path);
}

ChatTemplateSources sources_in(const GgufFile& file) {
  const Config metadata = file.metadata();
  const auto source = [&](const char* key) -> std::optional<ChatTemplateSource> {
    std::string text = metadata.text(key, "");
    if (text.empty()) return std::nullopt;
    return ChatTemplateSource{std::move(text), key};
  };
  return {source("tokenizer.chat_template"), source("tokenizer.chat_template.tool_use")};
}

void add_token(SpecialTokens& tokens, const std::string& name, const Json& token) {
  const Json content = token.is_object() ? token.value("content", Json()) : token;
  if (content.is_string()) tokens[name] = content.get<std::string>();
  if (content.is_null()) tokens.erase(name);
}

void add_tokens(SpecialTokens& tokens, const Json& config) {
  for (const auto& [name, value] : config.items()) {
    if (name.ends_with("_token")) add_token(tokens, name, value);
    if ((name == "extra_special_tokens" || name == "model_specific_special_tokens") && value.is_object()) {
      for (const auto& [extra_name, token] : value.items()) add_token(tokens, extra_name, token);
    }
  }
}

}  // namespace

ChatTemplateFiles read_chat_template_files(const Path& folder, const Path& override_file) {
  if (is_gguf(folder)) {
    const GgufFile file = GgufFile::first_shard(folder);
    return {override_file.empty() ? sources_in(file) : read_override(override_file), read_gguf_roles(file)};
  }
  const Path config_path = folder / "tokenizer_config.json";
  const Json config = read_object_if_present(config_path);
  ChatTemplateFiles files{override_file.empty() ? find_sources(folder, config, config_path)
                                                : read_override(override_file)};
  add_tokens(files.special_tokens, config);
  // Only a config of the older layout leaves its tokens to this file.
  if (!config.contains("added_tokens_decoder")) {
    add_tokens(files.special_tokens, read_object_if_present(folder / "special_tokens_map.json"));
  }
  return files;
}

}  // namespace krait
