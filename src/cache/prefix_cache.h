#pragma once

#include <climits>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "cache/disk_tier.h"
#include "cache/radix_tree.h"

namespace krait {

struct CacheOptions {
  bool enabled = true;
  int interval = 256;        // the most tokens between two snapshots of a sequence
  int max_states = INT_MAX;  // snapshots and running sequences together, if the model has a state
  int max_states_per_path = INT_MAX;
  std::optional<DiskOptions> disk;
};

struct CacheStats {
  int pages = 0;  // that only the cache holds
  int snapshots = 0;
  int64_t skipped_snapshots = 0;  // for want of room
  int64_t evicted_snapshots = 0;
};

// What the cache has of a prefix. It holds until the cache next changes.
struct CacheHit {
  RadixTree::Path path;
  int length = 0;              // tokens that need not be computed
  std::vector<int32_t> pages;  // of those
};

// Owns all pages. It lends them to sequences, keeps what those have computed in the ones that are left, and
// takes them back as they are needed.
class PrefixCache {
 public:
  PrefixCache(const MemoryShape& shape, SequenceMemory& memory, const CacheOptions& options);

  const CacheOptions& options() const { return options_; }
  const PagePool& pages() const { return pages_; }
  CacheStats stats() const;
  // Any thread may ask this.
  DiskStats disk_stats() const { return disk_ ? disk_->stats() : DiskStats(); }

  // A hit ends at `most` tokens or before.
  CacheHit find(const Prefix& prefix, int most);

  // Of the obtainable pages, those that a sequence of this length would take by starting from the hit.
  int pages_to_start(const CacheHit& hit, int length) const;

  // Starts a sequence: fills its slot, and `pages` for all of the prefix. Returns the tokens that they hold,
  // which the disk may make more than the hit's. The landmarks are the places that are still expected to be
  // resumed.
  int start(const Prefix& prefix, int most, const CacheHit& hit, std::span<const Landmark> landmarks,
            int slot, std::vector<int32_t>& pages);

  // Lengthens a sequence's pages. That many must be obtainable.
  void grow(std::vector<int32_t>& pages, int positions);

  // Keeps the prefix, if there is room. The slot must be able to resume at its end.
  void keep(const Prefix& prefix, SnapshotRole role, int slot, std::span<const int32_t> pages);

  // A sequence ends with these two, and may be kept a last time between them.
  void stop() { --running_; }
  void release(std::vector<int32_t>& pages);

  void flush();

  // For idle moments. Memory is slow to touch for the first time, most of all in a virtual machine, so this
  // commits one more page of the few snapshots that the next request will leave. Returns false once they are
  // ready.
  bool commit_ahead();

 private:
  bool has_state() const { return shape_.snapshot_pages > 0; }
  bool evict(int pages_wanted, bool spare_protected);
  bool make_room_for_snapshot(SnapshotRole role);
  void renew_roles(const CacheHit& hit, int length, std::span<const Landmark> landmarks);
  void limit_path(const RadixTree::Node& tail);
  void touch(RadixTree::Node& node, SnapshotRole role) const;

  MemoryShape shape_;
  SequenceMemory& memory_;
  CacheOptions options_;
  PagePool pages_;
  RadixTree tree_;
  std::unique_ptr<DiskTier> disk_;
  int running_ = 0;
  int64_t now_ = 0;  // sequences that have started
  int committed_pages_ = 1;
  CacheStats counts_;
};

}  // namespace krait
