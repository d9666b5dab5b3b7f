// Lets the Python tests parse replies: one JSON request a line in, one answer a line out.

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "grammar/compiler.h"
#include "grammar/reply_patterns.h"
#include "text/reply/reply_parser.h"

namespace krait {
namespace {

// What a client makes of a stream: after each piece, it adds what the parts have gained.
Json parse_pieces(const ReplyRules& rules, const Json& pieces, const Json& is_cut) {
  ReplyParser parser(rules);
  std::vector<ReplyPart> seen;
  const auto catch_up = [&] {
    for (size_t i = seen.empty() ? 0 : seen.size() - 1; i < parser.parts().size(); ++i) {
      const ReplyPart& part = parser.parts()[i];
      if (i == seen.size()) seen.push_back({.kind = part.kind, .name = part.name});
      seen[i].text += part.text.substr(seen[i].text.size());
    }
  };
  for (const Json& piece : pieces) {
    parser.feed(piece.get_ref<const std::string&>());
    catch_up();
  }
  if (!is_cut.is_null()) parser.finish(is_cut.get<bool>());
  catch_up();
  Json parts = Json::array();
  for (const ReplyPart& part : seen) parts.push_back({static_cast<int>(part.kind), part.name, part.text});
  return parts;
}

// Whether the grammar of forced calls takes the text "forced", from its first call on.
bool allows_calls(const CallFormat& format, const Json& request) {
  std::vector<CallableTool> tools;
  for (const auto& [name, schema] : request["schemas"].get_ref<const Json::object_t&>())
    tools.push_back({name, &schema});
  const Tokenizer tokenizer = Tokenizer::from_checkpoint(request["tokenizer"].get<std::string>());
  const TokenId end = tokenizer.eos_token();
  const auto matcher =
      GrammarCompiler(tokenizer).compile(calls_pattern(format, tools, /*several=*/true))->start({&end, 1});
  const auto text = request["forced"].get<std::string>();
  std::vector<TokenId> tokens =
      tokenizer.encode(text.substr(text.find(format.opener)), /*add_special_tokens=*/false);
  tokens.push_back(end);
  return std::ranges::all_of(tokens, [&](TokenId token) { return matcher->advance(token); });
}

Json answer(const Json& request) {
  ReplyRules rules{.format = ReplyFormat::of_template(request["template"].get<std::string>())};
  if (request.contains("forced")) return allows_calls(*rules.format.calls, request);
  rules.starts_in_reasoning = rules.format.starts_in_reasoning(request["prompt"].get<std::string>());
  for (const auto& [name, schema] : request["schemas"].items())
    rules.tools[name] = std::make_shared<Json>(schema);
  Json results = Json::array();
  for (const Json& pieces : request["splits"])
    results.push_back(parse_pieces(rules, pieces, request["is_cut"]));
  return results;
}

}  // namespace
}  // namespace krait

int main() try {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << krait::answer(krait::parse_json(line, "the request")).dump() << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
