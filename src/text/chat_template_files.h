#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace krait {

using SpecialTokens = std::map<std::string, std::string>;  // "bos_token" -> "<s>"

struct ChatTemplateSource {
  std::string text;
  std::string file_name;
};

// Of a model's named templates, the two that transformers picks by itself.
struct ChatTemplateSources {
  std::optional<ChatTemplateSource> ordinary;
  std::optional<ChatTemplateSource> tool_use;

  bool empty() const { return !ordinary && !tool_use; }
};

struct ChatTemplateFiles {
  ChatTemplateSources sources;
  SpecialTokens special_tokens;
};

// `override_file`, if given, holds the template in place of the folder: Jinja, or JSON with "chat_template".
// A GGUF file may stand for the folder.
ChatTemplateFiles read_chat_template_files(const std::filesystem::path& folder,
                                           const std::filesystem::path& override_file);

}  // namespace krait
