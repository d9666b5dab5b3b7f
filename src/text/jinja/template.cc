#include "text/jinja/template.h"

#include "base/error.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"
#include "text/jinja/scoping.h"

namespace krait::jinja {
namespace {

constexpr size_t kMaxCauseBytes = 1000;

// The cause may quote the template or the request, so it is made one line of bounded length.
[[noreturn]] void throw_at(std::string_view name, int line, std::string_view cause) {
  std::string words;
  for (size_t at = 0; at < cause.size() && at < kMaxCauseBytes;) {
    const Character character = character_at(cause, at);
    words += is_printable(character.code) ? encode_utf8(character.code) : " ";
    at = character.end;
  }
  throw Error("{}, line {}: {}", name, line, words);
}

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > kMaxSourceBytes)
    throw Error("{} is larger than the limit of {} bytes", name_, kMaxSourceBytes);
  int line = 1;
  try {
    const std::vector<Token> tokens = tokenize(source, line);
    root_ = parse(tokens, line);
    resolve_scopes(root_);
  } catch (const Error& error) {
    throw_at(name_, line, error.what());
  }
}

Text Template::render(const Dict& variables, int64_t max_steps) const {
  int line = 1;
  try {
    const Budget budget(max_steps);
    return Interpreter(variables, line).render(root_);
  } catch (const Error& error) {
    throw_at(name_, line, error.what());
  }
}

}  // namespace krait::jinja
