#include "backend/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/units.h"

namespace krait::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kArenaChunk = size_t{32} << 20;
constexpr size_t kCacheLine = 64;

}  // namespace

Mapping::Mapping(size_t bytes) {
  const size_t alignment = bytes >= kHugePage ? kHugePage : 1;
  const size_t length = round_up(bytes, alignment) + alignment;
  void* address =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED)
    throw Error("not enough memory: the system refused {} more", format_bytes(bytes));
  owner_ = {address, Unmap{length}};
  const auto start = reinterpret_cast<uintptr_t>(address);
  bytes_ = {static_cast<std::byte*>(address) + (round_up(start, alignment) - start), bytes};
  madvise(address, length, MADV_HUGEPAGE);
}

void Mapping::Unmap::operator()(void* address) const { munmap(address, length); }

std::byte* Arena::allocate(size_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (bytes > kArenaChunk / 4) return mappings_.emplace_back(bytes).bytes().data();
  if (bytes > free_.size()) free_ = mappings_.emplace_back(kArenaChunk).bytes();
  std::byte* piece = free_.data();
  free_ = free_.subspan(bytes);
  return piece;
}

}  // namespace krait::cpu
