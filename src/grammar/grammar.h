#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/token.h"

namespace krait {

// One output's place in a grammar.
class Matcher {
 public:
  virtual ~Matcher() = default;

  // Sets bit t % 32 of word t / 32 if token t may come next, and clears every other bit.
  virtual void find_allowed(std::span<uint32_t> mask) = 0;

  // Returns false, and stays where it is, for a token that may not come next.
  virtual bool advance(TokenId token) = 0;
  virtual void go_back(int tokens) = 0;
};

// Compiled for one vocabulary. Any number of threads may use it at once.
class Grammar {
 public:
  virtual ~Grammar() = default;

  // A stop token may come only where the text is complete, and nothing may follow it.
  virtual std::unique_ptr<Matcher> start(std::span<const TokenId> stop_tokens) const = 0;

  virtual size_t bytes() const = 0;
};

}  // namespace krait
