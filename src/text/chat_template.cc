#include "text/chat_template.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/chat_messages.h"
#include "text/jinja/from_json.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"

namespace krait {
namespace {

using jinja::Dict;
using jinja::Text;
using jinja::Value;

constexpr int64_t kMaxTrialSteps = 1'000'000;

// Marks where the last message ends. It is transformers' own, since a template can see it.
constexpr std::string_view kContinueMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// Templates make special tokens out of these, as in '<|' + role + '|>', so they count as the template's text.
constexpr std::array<std::string_view, 8> kOrdinaryRoles{"system", "developer", "user",    "assistant",
                                                         "tool",   "function",  "ipython", "observation"};

bool is_given(const Json* json) { return json != nullptr && !json->is_null(); }

Value message_values(const Json& messages) {
  const Value role_key = Text("role");
  std::vector<Value> values;
  values.reserve(messages.size());
  for (const Json& message : messages) {
    Dict fields = jinja::from_request(message).dict();
    const std::string_view role = message["role"].get_ref<const std::string&>();
    if (std::ranges::count(kOrdinaryRoles, role) != 0) fields.set(role_key, Text(role));
    values.emplace_back(std::move(fields));
  }
  return jinja::List(std::move(values));
}

void check_input(const ChatInput& input) {
  if (!is_given(input.messages)) throw Error("messages is missing");
  if (is_given(input.tools) &&
      (!input.tools->is_array() || !std::ranges::all_of(*input.tools, &Json::is_object))) {
    throw Error("tools must be a list of objects");
  }
  if (!is_given(input.variables)) return;
  if (!input.variables->is_object()) throw Error("chat_template_kwargs must be an object");
  for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
    if (input.variables->contains(name)) throw Error("chat_template_kwargs may not set '{}'", name);
  }
}

// Appends the mark to the last message, and returns the text that it had.
Text mark_for_continuing(Json& messages) {
  Json& content = messages.back()["content"];
  Json& end = content.is_array() && !content.empty() ? content.back()["text"] : content;
  if (!end.is_string()) throw Error("continue_final_message is set, but the last message has no text");
  auto& text = end.get_ref<std::string&>();
  Text before(text);
  text += kContinueMark;
  return before;
}

Text cut_at_mark(const Text& prompt, const Text& final_text) {
  const auto trim = [](const Text& text, jinja::Side side) {
    return jinja::strip(text, jinja::None(), side);
  };
  const auto mark = jinja::find_last(prompt, trim(Text(kContinueMark), jinja::Side::kRight));
  if (!mark || !jinja::find(prompt, trim(final_text, jinja::Side::kBoth), 0)) {
    throw Error("continue_final_message is set, but the chat template changes or drops the last message");
  }
  // A template that trims the mark's space would have trimmed the message's too.
  const Text kept = prompt.substr(0, *mark);
  return prompt.view().substr(*mark).starts_with(kContinueMark) ? kept : trim(kept, jinja::Side::kRight);
}

}  // namespace

// One of a model's templates, with what it was found to support.
class ChatTemplate::Variant {
 public:
  Variant(const ChatTemplateSource& source, const SpecialTokens& special_tokens)
      : template_(source.text, source.file_name) {
    if (jinja::skip_spaces(source.text, 0) == source.text.size())
      throw Error("{}: the chat template is empty", source.file_name);
    for (const auto& [name, token] : special_tokens) constants_.set(Text(name), Text(token));
    constants_.set(Text("documents"), jinja::None());
    support_ =
        find_message_support([&](const Json& messages, const Json& tools) -> std::optional<std::string> {
          try {
            return std::string(
                template_.render(variables_for(messages, {.tools = &tools}), kMaxTrialSteps).view());
          } catch (const Error&) {
            return std::nullopt;
          }
        });
  }

  Text render(const ChatInput& input) const {
    Json messages = reshape_messages(*input.messages, support_);
    if (!input.continue_final_message) return template_.render(variables_for(messages, input));
    const Text final_text = mark_for_continuing(messages);
    return cut_at_mark(template_.render(variables_for(messages, input)), final_text);
  }

 private:
  Dict variables_for(const Json& messages, const ChatInput& input) const {
    Dict variables = constants_;
    if (is_given(input.variables)) {
      const Value given = jinja::from_request(*input.variables);
      for (const auto& [name, value] : given.dict().entries()) variables.set(name, value);
    }
    variables.set(Text("messages"), message_values(messages));
    variables.set(Text("tools"), is_given(input.tools) ? jinja::from_request(*input.tools) : jinja::None());
    variables.set(Text("add_generation_prompt"),
                  input.add_generation_prompt && !input.continue_final_message);
    return variables;
  }

  jinja::Template template_;
  Dict constants_;
  MessageSupport support_;
};

std::optional<ChatTemplate> ChatTemplate::from_checkpoint(const std::filesystem::path& folder,
                                                          const std::filesystem::path& override_file) {
  const ChatTemplateFiles files = read_chat_template_files(folder, override_file);
  if (files.sources.empty()) return std::nullopt;
  return ChatTemplate(files.sources, files.special_tokens);
}

ChatTemplate::ChatTemplate(std::string_view source, const SpecialTokens& special_tokens)
    : ChatTemplate(ChatTemplateSources{ChatTemplateSource{std::string(source), "chat template"}},
                   special_tokens) {}

ChatTemplate::ChatTemplate(const ChatTemplateSources& sources, const SpecialTokens& special_tokens) {
  if (sources.ordinary) ordinary_ = std::make_shared<const Variant>(*sources.ordinary, special_tokens);
  if (sources.tool_use) tool_use_ = std::make_shared<const Variant>(*sources.tool_use, special_tokens);
}

Prompt ChatTemplate::render(const ChatInput& input) const {
  check_input(input);
  const auto& variant = is_given(input.tools) && tool_use_ ? tool_use_ : ordinary_;
  if (!variant) throw Error("the model has a chat template only for requests with tools");
  const Text text = variant->render(input);
  return {std::string(text.view()), text.quoted()};
}

}  // namespace krait
