#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/busy.h"
#include "grammar/library.h"
#include "grammar/patterns.h"
#include "grammar/sandbox.h"

namespace krait {

struct GrammarLimits {
  // Of compiling one.
  int cpu_seconds = 5;
  size_t memory_bytes = size_t{512} << 20;
  size_t compiled_bytes = size_t{64} << 20;

  int compiling = 4;                       // at once
  int pending = 64;                        // those, and the ones that wait for their turn
  size_t cache_bytes = size_t{256} << 20;  // with the grammars in use
};

// Compiles the grammars of requests, and keeps the latest. Any thread may call it.
class GrammarCompiler {
 public:
  // Make it before the weights are loaded; see Sandbox.
  explicit GrammarCompiler(const Tokenizer& tokenizer, GrammarLimits limits = {});

  // Waits until it is compiled. Throws an Error that names the grammar's fault, or Busy.
  std::shared_ptr<const Grammar> compile(const Pattern& pattern);

  // The tokens that a grammar takes for their text even if they are special: those that mark reasoning and
  // calls.
  const std::vector<TokenId>& marks() const { return marks_; }

 private:
  // A refusal is kept too, since it may have taken long.
  struct Entry {
    std::shared_ptr<const Grammar> grammar;
    std::string fault;
    size_t bytes = 0;  // 0 while it is pending
    uint64_t last_use = 0;
  };
  using Entries = std::map<std::string, Entry>;  // by source

  Entries::iterator add(const std::string& source, std::unique_lock<std::mutex>& lock);
  Entry build(const std::string& source) const;
  bool make_room(size_t bytes);

  const GrammarLimits limits_;
  const std::vector<TokenId> marks_;
  const std::unique_ptr<GrammarLibrary> library_;
  std::optional<Sandbox> sandbox_;

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  Entries entries_;
  size_t bytes_ = 0;
  uint64_t uses_ = 0;
  int pending_ = 0;
  int compiling_ = 0;
};

}  // namespace krait
