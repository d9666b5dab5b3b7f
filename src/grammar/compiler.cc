#include "grammar/compiler.h"

#include <exception>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "text/reply/reply_format.h"

namespace krait {
namespace {

// What an entry counts for beyond its contents, which also bounds their number.
constexpr size_t kEntryBytes = size_t{64} << 10;

std::vector<TokenId> mark_tokens(const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  for (const std::string_view mark : ReplyFormat::marks_of_all())
    tokens.push_back(tokenizer.find_token(mark));
  std::erase(tokens, kNoToken);
  return tokens;
}

std::string source_of(const Pattern& pattern) {
  return R"({"type":"structural_tag","format":)" +
         pattern.dump(-1, ' ', false, Json::error_handler_t::replace) + '}';
}

}  // namespace

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, GrammarLimits limits)
    : limits_(limits), marks_(mark_tokens(tokenizer)), library_(make_grammar_library(tokenizer, marks_)) {
  if (!library_) return;
  const auto task = [&](const std::string& source) {
    const size_t bytes = library_->compile(source)->bytes();
    if (bytes > limits_.compiled_bytes)
      throw Error("it compiles to {}, and the limit is {}", format_bytes(bytes),
                  format_bytes(limits_.compiled_bytes));
  };
  // The rules of plain JSON are the slowest to compile, and every later grammar can reuse them.
  const auto prepare = [&] { library_->compile(source_of(json_pattern(any_object_schema()))); };
  sandbox_.emplace(prepare, task, limits.cpu_seconds, limits.memory_bytes);
}

std::shared_ptr<const Grammar> GrammarCompiler::compile(const Pattern& pattern) {
  if (!library_) {
    throw Error(
        "structured output, strict tools and forced tool calls need XGrammar, and this Krait was built "
        "without it");
  }
  const std::string source = source_of(pattern);
  check_grammar_size(source.size());

  std::unique_lock lock(mutex_);
  auto found = entries_.end();
  changed_.wait(lock, [&] {
    found = entries_.find(source);
    return found == entries_.end() || found->second.bytes > 0;
  });
  Entry& entry = (found == entries_.end() ? add(source, lock) : found)->second;
  entry.last_use = ++uses_;
  if (!entry.grammar) throw Error("the grammar cannot be compiled: {}", entry.fault);
  return entry.grammar;
}

GrammarCompiler::Entries::iterator GrammarCompiler::add(const std::string& source,
                                                        std::unique_lock<std::mutex>& lock) {
  if (pending_ == limits_.pending) throw Busy("{} grammars are being compiled; try again later", pending_);
  const auto place = entries_.try_emplace(source).first;
  ++pending_;
  changed_.wait(lock, [&] { return compiling_ < limits_.compiling; });
  ++compiling_;
  lock.unlock();
  Entry entry;
  std::exception_ptr failure;
  try {
    entry = build(source);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --compiling_;
  --pending_;
  changed_.notify_all();
  if (failure || !make_room(entry.bytes)) {
    entries_.erase(place);
    if (failure) std::rethrow_exception(failure);
    throw Busy("the requests in progress take all the room for grammars; try again later");
  }
  bytes_ += entry.bytes;
  place->second = std::move(entry);
  return place;
}

// The sandbox only proves that it is safe. Compiling again is far quicker than XGrammar's way to pass the
// result on.
GrammarCompiler::Entry GrammarCompiler::build(const std::string& source) const {
  Entry entry{.bytes = kEntryBytes + source.size()};
  try {
    sandbox_->run(source);
    entry.grammar = library_->compile(source);
    entry.bytes += entry.grammar->bytes();
  } catch (const Error& error) {
    entry.fault = error.what();
  }
  return entry;
}

// A grammar that a request holds stays, since dropping it would free nothing.
bool GrammarCompiler::make_room(size_t bytes) {
  while (bytes_ + bytes > limits_.cache_bytes) {
    auto oldest = entries_.end();
    for (auto each = entries_.begin(); each != entries_.end(); ++each) {
      const Entry& entry = each->second;
      if (entry.bytes == 0 || entry.grammar.use_count() > 1) continue;
      if (oldest == entries_.end() || entry.last_use < oldest->second.last_use) oldest = each;
    }
    if (oldest == entries_.end()) return false;
    bytes_ -= oldest->second.bytes;
    entries_.erase(oldest);
  }
  return true;
}

}  // namespace krait
