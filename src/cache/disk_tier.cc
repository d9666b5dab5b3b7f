#include "cache/disk_tier.h"

#include <spdlog/spdlog.h>

#include <ranges>
#include <utility>

#include "base/digest.h"
#include "base/units.h"

namespace krait {
namespace {

constexpr size_t kTagDigits = 8;
constexpr size_t kNameDigits = 40;

}  // namespace

// Names the files of a prefix's starts, from the shortest on.
class DiskTier::Namer {
 public:
  Namer(const DiskTier& tier, const Prefix& prefix) : tier_(tier), tokens_(prefix.tokens) {
    digest_.add(tier.identity_).add(Digest().add(prefix.salt).hex());
  }

  // Appends the blocks that are new since the last call, and returns the end.
  Piece advance(int length, std::vector<Piece>& blocks) {
    const MemoryShape& shape = tier_.shape_;
    for (int end = round_up(hashed_ + 1, kBlockTokens); shape.has_kv && end <= length; end += kBlockTokens)
      blocks.push_back(
          {name("block", end), shape.pages_for(end - kBlockTokens), shape.pages_for(end), false, end});
    return {name("end", length), shape.pages_for(length / kBlockTokens * kBlockTokens),
            shape.pages_for(length), shape.snapshot_pages > 0, length};
  }

 private:
  std::string name(std::string_view kind, int length) {
    digest_.add(std::as_bytes(tokens_.subspan(hashed_, length - hashed_)));
    hashed_ = length;
    return tier_.name_start(kind, length) + digest_.hex().substr(0, kNameDigits);
  }

  const DiskTier& tier_;
  std::span<const TokenId> tokens_;
  Digest digest_;
  int hashed_ = 0;
};

DiskTier::DiskTier(const MemoryShape& shape, SequenceMemory& memory, const DiskOptions& options)
    : shape_(shape),
      memory_(memory),
      identity_(Digest().add(fmt::format("{} {}", kCacheFileVersion, options.identity)).hex()),
      model_tag_(identity_.substr(0, kTagDigits) + "-"),
      files_(options.folder, options.max_bytes) {
  const size_t own = files_.count(model_tag_);
  spdlog::info("disk cache: {} files for this model; {} of {} in use", own,
               format_bytes(files_.stats().bytes), format_bytes(options.max_bytes));
  if (const size_t foreign = files_.count("") - own; foreign > 0)
    spdlog::warn("disk cache miss: {} files are for other weights or types, and go as room is needed",
                 foreign);
}

void DiskTier::store(const Prefix& prefix, bool with_end, int slot, std::span<const int32_t> pages) {
  std::vector<Piece> pieces;
  pieces.push_back(Namer(*this, prefix).advance(prefix.length(), pieces));
  if (const size_t fitting = count_fitting(pieces); fitting < pieces.size()) {
    if (!std::exchange(has_told_of_size_, true))
      spdlog::warn("a prefix of {} tokens exceeds --disk-cache-size; longer ones are not stored whole",
                   prefix.length());
    // Without its end, a state's blocks would only push out the earlier places to resume.
    pieces.resize(shape_.snapshot_pages > 0 ? 0 : fitting);
  } else if (!with_end) {
    pieces.pop_back();
  }
  // Later pieces are of no use without the earlier, so those are written first and touched last.
  std::vector<Piece> missing;
  for (Piece& piece : pieces | std::views::reverse) {
    if (!files_.touch(piece.name)) missing.push_back(std::move(piece));
  }
  // One file is enough to learn whether a full disk has room again.
  for (Piece& piece :
       missing | std::views::reverse | std::views::take(files_.is_failing() ? 1 : std::ssize(missing))) {
    if (files_.is_behind()) return;
    std::vector<std::byte> bytes(size_of(piece));
    std::span rest(bytes);
    for (int page = piece.first_page; page < piece.end_page; ++page, rest = rest.subspan(shape_.page_bytes))
      memory_.read_page(pages[page], rest.first(shape_.page_bytes));
    if (piece.has_slot) memory_.read_slot(slot, rest);
    files_.put(std::move(piece.name), std::move(bytes));
  }
}

int DiskTier::load(const Prefix& prefix, int held, int slot, std::span<const int32_t> pages) {
  Namer namer(*this, prefix);
  std::vector<Piece> blocks;
  std::vector<Piece> ends;
  for (int length = held + 1; length <= prefix.length(); ++length) {
    if (!files_.has(name_start("end", length))) continue;
    if (Piece end = namer.advance(length, blocks); files_.has(end.name)) ends.push_back(std::move(end));
  }
  // Without a state, a block is a place to resume too.
  const bool has_state = shape_.snapshot_pages > 0;
  if (!has_state) namer.advance(prefix.length(), blocks);
  const int wanted = has_state ? (ends.empty() ? 0 : ends.back().length) : prefix.length();

  // What is read is right for this prefix even if a later file fails, and the slot comes last.
  const int first_page = held / kPageTokens;
  int reached = held / kBlockTokens * kBlockTokens;
  for (const Piece& block : blocks) {
    if (block.length <= held) continue;
    if (block.length > wanted || !files_.has(block.name) || !read(block, first_page, slot, pages)) break;
    reached = block.length;
  }
  for (const Piece& end : ends | std::views::reverse) {
    const bool follows = end.first_page <= shape_.pages_for(reached) && (has_state || end.length > reached);
    if (follows && read(end, first_page, slot, pages)) return end.length;
  }
  return has_state ? held : std::max(held, reached);
}

size_t DiskTier::size_of(const Piece& piece) const {
  return (piece.end_page - piece.first_page) * shape_.page_bytes + (piece.has_slot ? shape_.slot_bytes : 0);
}

// More than these would push out their own start, and be written again at every snapshot.
size_t DiskTier::count_fitting(std::span<const Piece> pieces) const {
  size_t bytes = 0;
  size_t count = 0;
  while (count < pieces.size() && files_.can_hold(count + 1, bytes += size_of(pieces[count]))) ++count;
  return count;
}

std::string DiskTier::name_start(std::string_view kind, int length) const {
  return fmt::format("{}{}-{}-", model_tag_, kind, length);
}

bool DiskTier::read(const Piece& piece, int first_page, int slot, std::span<const int32_t> pages) {
  const std::optional<std::vector<std::byte>> bytes = files_.get(piece.name, size_of(piece));
  if (!bytes) return false;
  files_.touch(piece.name);
  std::span rest(*bytes);
  for (int page = piece.first_page; page < piece.end_page; ++page, rest = rest.subspan(shape_.page_bytes)) {
    if (page >= first_page) memory_.write_page(rest.first(shape_.page_bytes), pages[page]);
  }
  if (piece.has_slot) memory_.write_slot(rest, slot);
  return true;
}

}  // namespace krait
