// libFuzzer's entry to the parser that KRAIT_FUZZ_TARGET names. Any input may give an Error, and nothing
// worse.

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "launch/check/check.h"
#include "models/blueprint.h"
#include "text/jinja/from_json.h"
#include "text/jinja/template.h"
#include "text/reply/reply_parser.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

void require(bool holds, const char* what) {
  if (holds) return;
  fmt::print(stderr, "it does not hold that {}\n", what);
  std::abort();
}

// An input's parts are separated by NULs.
std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

struct Folder {
  Folder() { fs::create_directory(path); }
  Folder(const Folder&) = delete;
  ~Folder() { fs::remove_all(path); }

  fs::path write(std::string_view name, std::string_view bytes) const {
    std::ofstream(path / name, std::ios::binary) << bytes;
    return path / name;
  }

  const fs::path path = fs::temp_directory_path() / fmt::format("krait-fuzz-{}", getpid());
};

// The source, and its variables as JSON.
void fuzz_template(std::string_view input) {
  const jinja::Template parsed(take_part(input), "fuzz");
  const Json variables = parse_json(input, "the variables");
  if (variables.is_object()) parsed.render(jinja::from_request(variables).dict(), /*max_steps=*/20'000);
}

// tokenizer.json, tokenizer_config.json, and a text.
void fuzz_tokenizer(std::string_view input) {
  const Folder folder;
  folder.write("tokenizer.json", take_part(input));
  folder.write("tokenizer_config.json", take_part(input));
  const Tokenizer tokenizer = Tokenizer::from_checkpoint(folder.path);
  std::vector<TokenId> ids = tokenizer.encode(input, /*add_special_tokens=*/true);
  tokenizer.encode(Prompt{std::string(input), {{0, input.size() / 2}}});
  ids.append_range(input);
  std::erase_if(ids, [](TokenId id) { return id < 0; });
  const std::string text = tokenizer.decode(ids, /*skip_special=*/false);
  require(valid_utf8_size(text) == text.size(), "decoded text is UTF-8");
}

// config.json, and the header of a safetensors file if there is to be one. Its tensors are zeros.
void fuzz_checkpoint(std::string_view input) {
  const Folder folder;
  folder.write("config.json", take_part(input));
  if (const uint64_t size = input.size(); size > 0) {
    const std::string length(reinterpret_cast<const char*>(&size), sizeof size);
    fs::resize_file(folder.write("model.safetensors", length + std::string(input)), 16 << 20);
  }
  Blueprint({.checkpoint = folder.path}, Blueprint::Weights::kIfPresent).footprint();
}

// The header of a GGUF file. Its tensors are zeros.
void fuzz_gguf(std::string_view input) {
  const Folder folder;
  const fs::path file = folder.write("model.gguf", input);
  fs::resize_file(file, 16 << 20);
  Blueprint({.checkpoint = file}, Blueprint::Weights::kRequired).footprint();
  const Tokenizer tokenizer = Tokenizer::from_checkpoint(file);
  tokenizer.decode(tokenizer.encode("a b é", /*add_special_tokens=*/true), /*skip_special=*/false);
}

// The file's suffix, and its text.
void fuzz_launch(std::string_view input) {
  const std::string_view suffix = take_part(input);
  // A launch may name more files to read. Those must be the fuzzer's own.
  if (input.contains("dev/") || input.contains("proc/")) return;
  const Folder folder;
  const char* name = suffix == "yaml" ? "launch.yaml" : (suffix == "docker" ? "Dockerfile" : "launch.sh");
  const launch::CheckOptions options{
      .targets = {launch::parse_target("h100")}, .cuda = {{12, 8}}, .finds_fix = false};
  for (const launch::Launch& each : launch::find_launches(folder.write(name, input)))
    launch::format_text(launch::check_for_sglang(each, options));
}

// The parser's name, one byte of options, and the reply.
void fuzz_reply(std::string_view input) {
  static const auto schema = std::make_shared<const Json>(parse_json(
      R"({"properties": {"text": {"type": "string"}, "count": {"type": "integer"}, "level": {"enum": ["a", "ab"]},
                         "point": {"type": "object"}, "note": {"type": ["string", "null"]}}})",
      "the schema"));
  ReplyRules rules{.format = {.thinking = Thinking::kWhenOpened}, .tools = {{"f", schema}}};
  if (!rules.format.choose_calls(take_part(input)) || input.empty()) return;
  const char options = input[0];
  rules.starts_in_reasoning = (options & 1) != 0;
  rules.keeps_first_call_only = (options & 2) != 0;
  input = input.substr(1, valid_utf8_size(input.substr(1)));

  ReplyParser whole(rules);
  ReplyParser streamed(rules);
  whole.feed(input);
  for (size_t size = 0; !input.empty(); input.remove_prefix(size))
    streamed.feed(input.substr(0, size = first_character(input).size));
  for (ReplyParser* parser : {&whole, &streamed}) parser->finish(/*is_cut=*/(options & 4) != 0);
  const auto summary = [](const ReplyPart& part) {
    return std::tie(part.kind, part.name, part.text, part.is_whole_call);
  };
  require(std::ranges::equal(whole.parts(), streamed.parts(), {}, summary, summary),
          "a stream gives the same parts");
  for (const ReplyPart& part : whole.parts())
    require(!part.is_whole_call || (part.text.starts_with('{') && Json::accept(part.text)),
            "a whole call is an object");
}

auto chosen_target() {
  spdlog::set_level(spdlog::level::off);
  const std::map<std::string, void (*)(std::string_view)> targets = {
      {"template", fuzz_template}, {"tokenizer", fuzz_tokenizer}, {"checkpoint", fuzz_checkpoint},
      {"gguf", fuzz_gguf},         {"launch", fuzz_launch},       {"reply", fuzz_reply}};
  const char* name = std::getenv("KRAIT_FUZZ_TARGET");
  require(name != nullptr && targets.contains(name), "KRAIT_FUZZ_TARGET names a target");
  return targets.at(name);
}

}  // namespace
}  // namespace krait

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto target = krait::chosen_target();
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const krait::Error&) {
    return 0;
  }
  return 0;
}
