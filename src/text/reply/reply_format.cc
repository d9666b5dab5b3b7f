#include "text/reply/reply_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace krait {
namespace {

using enum CallFormat::Syntax;
using enum CallFormat::Ids;

constexpr std::string_view kNamedJson = R"({{"name": "{0}", "arguments":)";

constexpr CallFormat deepseek(std::string_view names, std::string_view sign, std::string_view named_lead) {
  return {.names = names,
          .sign = sign,
          .syntax = kSection,
          .opener = "<｜tool▁calls▁begin｜>",
          .closer = "<｜tool▁calls▁end｜>",
          .section_marks = {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"},
          .lead = "<｜tool▁call▁begin｜>",
          .named_lead = named_lead};
}

constexpr CallFormat lfm2(std::string_view sign) {
  return {.names = "lfm2",
          .sign = sign,
          .syntax = kPython,
          .opener = "<|tool_call_start|>",
          .closer = "<|tool_call_end|>",
          .lead = "[",
          .named_lead = "{0}("};
}

constexpr CallFormat kCallFormats[] = {
    {.names = "qwen3_coder",
     .sign = "<parameter=",
     .syntax = kParameterTags,
     .opener = "<tool_call>",
     .closer = "</tool_call>",
     .lead = "\n",
     .named_lead = "<function={0}>\n"},
    {.names = "glm47 glm45 glm",
     .sign = "<arg_key>",
     .syntax = kArgumentTags,
     .opener = "<tool_call>",
     .closer = "</tool_call>",
     .named_lead = "{0}"},
    {.names = "kimi_k2",
     .sign = "<|tool_calls_section_begin|>",
     .syntax = kSection,
     .opener = "<|tool_calls_section_begin|>",
     .closer = "<|tool_calls_section_end|>",
     .section_marks = {"<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"},
     .lead = "<|tool_call_begin|>",
     .named_lead = "functions.{0}:{1}<|tool_call_argument_begin|>",
     .ids = kNameAndIndex},
    deepseek("deepseekv3", "['type'] + '<｜tool▁sep｜>", "function<｜tool▁sep｜>{0}\n```json\n"),
    deepseek("deepseekv31", "<｜tool▁sep｜>", "{0}<｜tool▁sep｜>"),
    lfm2("<|tool_call_start|>"),
    lfm2("List of tools: "),  // the first templates show no calls
    {.names = "mistral",
     .sign = "[TOOL_CALLS]",
     .opener = "[TOOL_CALLS]",
     .lead = " [",
     .named_lead = kNamedJson,
     .ids = kNineCharacters},
    {.names = "nemotron_json",
     .sign = "<TOOLCALL>",
     .opener = "<TOOLCALL>",
     .closer = "</TOOLCALL>",
     .lead = "[",
     .named_lead = kNamedJson},
    {.names = "granite",
     .sign = "<|tool_call|>",
     .opener = "<|tool_call|>",
     .lead = "[",
     .named_lead = kNamedJson},
    {.names = "hermes qwen qwen25",
     .sign = "<tool_call>",
     .opener = "<tool_call>",
     .closer = "</tool_call>",
     .lead = "\n",
     .named_lead = kNamedJson},
    {.names = "llama3",
     .sign = "Environment: ipython",
     .lead = R"({"name":)",
     .named_lead = R"( "{0}", "parameters":)"},
};

bool lists(std::string_view names, std::string_view name) {
  return (" " + std::string(names) + " ").contains(" " + std::string(name) + " ");
}

bool ends_with_mark(std::string_view prompt, std::string_view mark) {
  return prompt.substr(0, prompt.find_last_not_of(" \n") + 1).ends_with(mark);
}

}  // namespace

std::string CallFormat::call_start(std::string_view tool) const {
  return fmt::format("{}{}", opener, lead) + fmt::format(fmt::runtime(named_lead), tool, 0);
}

std::string CallFormat::calls_end() const {
  return opener.empty() ? "" : fmt::format("{}{}", lead.ends_with('[') ? "]" : lead, closer);
}

std::string CallFormat::write_call(const std::string& tool, const Json& arguments) const {
  if ((syntax != kJson && syntax != kPython) || opener.empty()) return {};
  std::string text = call_start(tool);
  if (syntax == kJson) {
    text += ' ' + arguments.dump() + '}';
  } else {
    for (const auto& [key, value] : arguments.items()) {
      const char* word = value.is_null() ? "None" : (value == true ? "True" : "False");
      text += (text.ends_with('(') ? "" : ", ") + key + '=' +
              (value.is_null() || value.is_boolean() ? word : value.dump());
    }
    text += ')';
  }
  return text + calls_end();
}

ReplyFormat ReplyFormat::of_template(std::string_view source) {
  const auto has = [&](std::string_view sign) { return source.contains(sign); };
  const CallFormat* calls = std::ranges::find_if(kCallFormats, has, &CallFormat::sign);
  return {.thinking = has(kThinkOpener) || has(kThinkCloser) ? Thinking::kWhenOpened : Thinking::kNever,
          .calls = calls == std::end(kCallFormats) ? nullptr : calls,
          .template_shows_calls = has("tool_calls")};
}

bool ReplyFormat::choose_reasoning(std::string_view name) {
  if (name == "none") {
    thinking = Thinking::kNever;
  } else if (lists("deepseek-r1 qwen3-thinking", name)) {
    thinking = Thinking::kUnlessClosed;
  } else if (lists("qwen3 deepseek-v3 glm45 kimi_k2 nemotron_3 nano_v3", name)) {
    thinking = Thinking::kWhenOpened;
  } else {
    return name == "auto";
  }
  return true;
}

bool ReplyFormat::choose_calls(std::string_view name) {
  const CallFormat* named =
      std::ranges::find_if(kCallFormats, [&](const CallFormat& format) { return lists(format.names, name); });
  if (named == std::end(kCallFormats) && name != "none") return name == "auto";
  calls = name == "none" ? nullptr : named;
  return true;
}

std::vector<std::string_view> ReplyFormat::marks() const {
  std::vector<std::string_view> marks;
  if (thinking != Thinking::kNever) marks = {kThinkOpener, kThinkCloser};
  if (calls == nullptr) return marks;
  marks.insert(marks.end(), {calls->opener, calls->closer});
  marks.append_range(calls->section_marks);
  if (calls->syntax == kArgumentTags)
    marks.insert(marks.end(), {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"});
  std::erase(marks, "");
  return marks;
}

std::vector<std::string_view> ReplyFormat::marks_of_all() {
  std::vector<std::string_view> all;
  for (const CallFormat& calls : kCallFormats) {
    for (const std::string_view mark : ReplyFormat{Thinking::kWhenOpened, &calls}.marks()) {
      if (std::ranges::count(all, mark) == 0) all.push_back(mark);
    }
  }
  return all;
}

bool ReplyFormat::starts_in_reasoning(std::string_view prompt) const {
  if (thinking == Thinking::kUnlessClosed) return !ends_reasoning(prompt);
  return thinking == Thinking::kWhenOpened && ends_with_mark(prompt, kThinkOpener);
}

bool ends_reasoning(std::string_view prompt) { return ends_with_mark(prompt, kThinkCloser); }

}  // namespace krait
