#include "server/chat_grammar.h"

#include <algorithm>

#include "grammar/reply_patterns.h"

namespace krait {
namespace {

bool must_call(const ChatRequest& chat) { return chat.tools.choice == ChatTools::Choice::kRequired; }

void check_forced_call(const ChatRequest& chat, const CallFormat* format) {
  const ChatTools& tools = chat.tools;
  if (tools.by_function_name().empty())
    throw Error("tool_choice asks for a call, but there are no tools to call");
  if (format == nullptr)
    throw Error("tool_choice asks for a call, but this model's format is not known; set --tool-call-parser");
  if (!tools.required_name.empty() && !tools.by_function_name().contains(tools.required_name))
    throw Error("tool_choice names {:?}, which is not among the tools", tools.required_name.substr(0, 80));
}

// The schema of a strict tool is always enforced, and that of another only with `all_schemas`.
std::vector<CallableTool> callable_tools(const ChatTools& tools, bool all_schemas) {
  std::vector<CallableTool> callable;
  if (tools.choice == ChatTools::Choice::kNone) return callable;
  for (const auto& [name, tool] : tools.by_function_name()) {
    if (!tools.required_name.empty() && name != tools.required_name) continue;
    if (tool.is_strict) check_enforceable(*tool.schema);
    callable.push_back({name, tool.is_strict || all_schemas ? tool.schema.get() : nullptr});
  }
  return callable;
}

std::optional<Pattern> answer_pattern(const ChatRequest& chat, const CallFormat* format, bool all_schemas) {
  const std::optional<Pattern>& content = chat.format.pattern();
  if (format == nullptr) return content;
  const std::vector<CallableTool> tools = callable_tools(chat.tools, all_schemas);
  if (tools.empty()) return content;
  const bool several = chat.tools.allows_several_calls && chat.tools.required_name.empty();
  if (must_call(chat)) return calls_pattern(*format, tools, several);
  if (content) return one_of({*content, calls_pattern(*format, tools, several)});
  if (std::ranges::none_of(tools, &CallableTool::schema)) return std::nullopt;
  return text_or_calls_pattern(*format, tools, several);
}

}  // namespace

void constrain_chat(const Service& service, std::string_view prompt, ChatRequest& chat) {
  const ReplyFormat& format = service.options.reply_format;
  if (must_call(chat)) check_forced_call(chat, format.calls);
  if (chat.continue_final_message && (must_call(chat) || chat.format.pattern()))
    throw Error("a message that is continued can have neither an output format nor a forced call");

  const auto constrain_with = [&](bool all_schemas) {
    std::optional<Pattern> pattern = answer_pattern(chat, format.calls, all_schemas);
    if (pattern && format.thinking != Thinking::kNever && !ends_reasoning(prompt))
      *pattern = after_reasoning(std::move(*pattern), format.starts_in_reasoning(prompt));
    constrain(service, pattern, chat.request);
  };
  // A call that is forced keeps to its schema where it can. But a tool that is not strict may have any
  // schema.
  try {
    constrain_with(must_call(chat));
  } catch (const Busy&) {
    throw;
  } catch (const Error&) {
    if (!must_call(chat)) throw;
    constrain_with(false);
  }
}

}  // namespace krait
