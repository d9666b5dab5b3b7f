// Lets the Python tests call the tokenizer of a folder: one JSON request a line in, one answer a line out.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "text/chat_template.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {
namespace {

Json answer(const Tokenizer& tokenizer, const char* folder, const Json& request) {
  if (request.contains("messages")) {
    return tokenizer.encode(
        ChatTemplate::from_checkpoint(folder)->render({.messages = &request["messages"]}));
  }
  if (request.contains("quoted")) {
    Prompt prompt{request["text"]};
    for (const Json& range : request["quoted"]) prompt.quoted.push_back({range[0], range[1]});
    return tokenizer.encode(prompt);
  }
  if (request.contains("text")) return tokenizer.encode(request["text"].get<std::string>(), request["add"]);
  if (request.contains("bytes")) {
    const std::vector<uint8_t> bytes = request["bytes"];
    return tokenizer.encode(std::string(bytes.begin(), bytes.end()), false);
  }
  if (request.contains("ids")) {
    const std::vector<TokenId> ids = request["ids"];
    Detokenizer detokenizer(tokenizer, request["skip"]);
    std::vector<std::string> pieces;
    pieces.reserve(ids.size() + 1);
    for (const TokenId id : ids) pieces.push_back(detokenizer.push(id));
    pieces.push_back(detokenizer.finish());
    return {{"text", tokenizer.decode(ids, request["skip"])}, {"pieces", pieces}};
  }
  const TokenId id = tokenizer.find_token(request["token"].get<std::string>());
  const std::string_view bytes = tokenizer.token_bytes(id);
  return {{"id", id},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())},
          {"special", tokenizer.is_special(id)},
          {"eos", tokenizer.eos_token()},
          {"size", tokenizer.size()}};
}

}  // namespace
}  // namespace krait

int main(int /*argc*/, char** argv) try {
  const auto tokenizer = krait::Tokenizer::from_checkpoint(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << krait::answer(tokenizer, argv[1], krait::parse_json(line, "the request")) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
