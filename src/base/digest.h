#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

struct evp_md_ctx_st;

namespace krait {

// A cryptographic hash of all that has been added.
class Digest {
 public:
  enum class Kind : uint8_t { kSha1, kSha256 };

  explicit Digest(Kind kind = Kind::kSha256);

  Digest& add(std::span<const std::byte> bytes);
  Digest& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  Digest& add(const File& file);

  // More may be added afterwards.
  std::string hex() const;

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace krait
