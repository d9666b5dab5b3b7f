#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/field.h"
#include "server/reply.h"

namespace krait {

inline constexpr int kMaxOpenAiTopLogprobs = 20;

// What the replies of OpenAI's chat and text completions share: the envelope, usage and finish reasons.
class OpenAiReply : public Reply {
 public:
  struct Names {
    std::string_view id_prefix;
    std::string_view object;
    std::string_view chunk_object;
  };

  OpenAiReply(const Names& names, const Service& service, const Field& body,
              std::span<const Request> requests);

  std::string id(size_t /*index*/) const final { return id_; }
  Json whole(std::span<const Output> outputs) final;
  void end_stream(std::span<const Output> outputs, Events& events) final;

 protected:
  // The choice that holds a finished output.
  virtual Json whole_choice(const Piece& piece) = 0;

  // `content` goes under `key`.
  static Json choice(const Piece& piece, const char* key, Json content, Json logprobs, bool finishes);

  void send_chunk(const Piece& piece, Json choice, Events& events) const;

  // A token that is only part of a character is spelled "bytes:\xe2\x80".
  std::string token_text(TokenId token) const;

  const Tokenizer& tokenizer() const { return service_.engine.tokenizer(); }
  size_t prompt_of(const Piece& piece) const { return piece.index / choices_; }

 private:
  Json envelope(std::string_view object, Json choices) const;
  Json total_usage(std::span<const Output> outputs) const;

  Names names_;
  const Service& service_;
  std::string id_;
  int64_t created_;
  size_t choices_;  // of each prompt
  std::vector<size_t> prompt_lengths_;
  bool ends_with_usage_;
  bool usage_in_each_chunk_;
};

int read_top_logprobs(const Field& field);

}  // namespace krait
