#include "base/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <vector>

namespace krait {

Digest::Digest(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit(context_.get(), kind == Kind::kSha1 ? EVP_sha1() : EVP_sha256());
}

Digest& Digest::add(std::span<const std::byte> bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

Digest& Digest::add(const File& file) {
  std::vector<std::byte> block(size_t{1} << 20);
  for (uint64_t offset = 0, size = file.size(); offset < size; offset += block.size()) {
    block.resize(std::min<uint64_t>(block.size(), size - offset));
    file.read_at(offset, block);
    add(block);
  }
  return *this;
}

std::string Digest::hex() const {
  const decltype(context_) copy(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_MD_CTX_copy(copy.get(), context_.get());
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(copy.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

}  // namespace krait
