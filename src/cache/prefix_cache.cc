#include "cache/prefix_cache.h"

#include <utility>

#include "cache/eviction.h"

namespace krait {

using enum PagePool::Holder;
using enum SnapshotRole;

namespace {

using Node = RadixTree::Node;

constexpr int kLandmarkSlack = 4;  // tokens
constexpr int kSnapshotsAhead = 3;

}  // namespace

PrefixCache::PrefixCache(const MemoryShape& shape, SequenceMemory& memory, const CacheOptions& options)
    : shape_(shape), memory_(memory), options_(options), pages_(shape.pages), tree_(shape, pages_) {
  if (options.enabled && options.disk) disk_ = std::make_unique<DiskTier>(shape, memory, *options.disk);
}

CacheStats PrefixCache::stats() const {
  CacheStats stats = counts_;
  stats.pages = pages_.used() - pages_.held_by_sequences();
  stats.snapshots = tree_.snapshots();
  return stats;
}

CacheHit PrefixCache::find(const Prefix& prefix, int most) {
  CacheHit hit{.path = tree_.match(prefix)};
  most = std::min(most, hit.path.matched);
  if (!has_state()) hit.length = most;
  for (const Node* node : hit.path.nodes) {
    if (node->has_snapshot() && node->end() <= most) hit.length = node->end();
  }
  hit.pages = tree_.pages_of(hit.path, hit.length);
  return hit;
}

int PrefixCache::pages_to_start(const CacheHit& hit, int length) const {
  const auto shared = std::span(hit.pages).first(shape_.has_kv ? hit.length / kPageTokens : 0);
  return shape_.pages_for(length) - static_cast<int>(std::ranges::count_if(shared, [&](int32_t page) {
           return pages_.is_held_by_sequence(page);
         }));
}

int PrefixCache::start(const Prefix& prefix, int most, const CacheHit& hit,
                       std::span<const Landmark> landmarks, int slot, std::vector<int32_t>& pages) {
  ++now_;
  ++running_;
  for (Node* node : hit.path.nodes) {
    if (node->start >= hit.length || (has_state() && node->end() != hit.length)) continue;
    node->last_use = now_;
    if (has_state()) memory_.restore_snapshot(node->snapshot, slot);
  }
  if (has_state()) renew_roles(hit, prefix.length(), landmarks);

  // The sequence writes on in the page where the hit ends, so it gets a copy. Making room may free the
  // original, but nothing is written to it before the copy is made.
  pages.assign(hit.pages.begin(), hit.pages.begin() + (shape_.has_kv ? hit.length / kPageTokens : 0));
  pages_.hold(pages, kSequence);
  const size_t shared = pages.size();
  grow(pages, prefix.length());
  if (shared < hit.pages.size() && pages[shared] != hit.pages[shared])
    memory_.copy_page(hit.pages[shared], pages[shared]);
  while (has_state() && tree_.snapshots() > options_.max_states - running_ && evict(0, false)) {
  }

  const int length = disk_ ? disk_->load(prefix.first(most), hit.length, slot, pages) : hit.length;
  if (length > hit.length) keep(prefix.first(length), kInterval, slot, pages);
  return length;
}

void PrefixCache::grow(std::vector<int32_t>& pages, int positions) {
  const int missing = shape_.pages_for(positions) - static_cast<int>(pages.size());
  while (pages_.free() < missing && evict(missing, false)) {
  }
  for (int i = 0; i < missing; ++i) pages.push_back(pages_.take(kSequence));
}

void PrefixCache::keep(const Prefix& prefix, SnapshotRole role, int slot, std::span<const int32_t> pages) {
  if (!options_.enabled || prefix.length() == 0) return;
  if (disk_) disk_->store(prefix, role != kInterval, slot, pages);
  if (!has_state()) return touch(tree_.insert(prefix, pages), kInterval);

  const RadixTree::Path path = tree_.match(prefix);
  if (path.matched == prefix.length() && path.nodes.back()->end() == path.matched &&
      path.nodes.back()->has_snapshot()) {
    return touch(*path.nodes.back(), role);
  }
  if (!make_room_for_snapshot(role)) {
    ++counts_.skipped_snapshots;
    return;
  }
  std::vector<int32_t> snapshot(shape_.snapshot_pages);
  for (int32_t& page : snapshot) page = pages_.take(kTree);
  memory_.save_snapshot(slot, snapshot);
  Node& node = tree_.insert(prefix, pages);
  tree_.set_snapshot(node, std::move(snapshot));
  touch(node, role);
  limit_path(node);
}

void PrefixCache::release(std::vector<int32_t>& pages) {
  pages_.drop(pages, kSequence);
  pages.clear();
}

void PrefixCache::flush() {
  tree_.clear();
  if (disk_) disk_->flush();
}

bool PrefixCache::commit_ahead() {
  committed_pages_ = std::max(committed_pages_, pages_.ever_used());
  const int wanted = std::min(shape_.pages, pages_.ever_used() + kSnapshotsAhead * shape_.snapshot_pages);
  if (!options_.enabled || shape_.is_committed || committed_pages_ >= wanted) return false;
  memory_.copy_page(0, committed_pages_++);
  return true;
}

// Returns whether there was anything to evict.
bool PrefixCache::evict(int pages_wanted, bool spare_protected) {
  Node* victim = has_state() ? cheapest_snapshot(tree_, now_, spare_protected) : stalest_leaf(tree_);
  if (victim == nullptr) return false;
  if (has_state()) {
    tree_.drop_snapshot(*victim);
    ++counts_.evicted_snapshots;
  } else {
    const int64_t kept_pages = shape_.pages_for(victim->end()) - (pages_wanted - pages_.free());
    tree_.shorten_leaf(*victim, static_cast<int>(std::max<int64_t>(kept_pages, 0) * kPageTokens));
  }
  return true;
}

bool PrefixCache::make_room_for_snapshot(SnapshotRole role) {
  if (pages_.obtainable() < shape_.snapshot_pages || running_ >= options_.max_states) return false;
  while (pages_.free() < shape_.snapshot_pages || tree_.snapshots() >= options_.max_states - running_) {
    if (!evict(shape_.snapshot_pages, /*spare_protected=*/role == kInterval)) return false;
  }
  return true;
}

// A sequence that goes on from a turn's snapshot is that conversation's next turn. The earlier places to
// resume are then ordinary snapshots, as are those of a reply that the history has dropped or changed.
void PrefixCache::renew_roles(const CacheHit& hit, int length, std::span<const Landmark> landmarks) {
  std::vector<Node*> passed;
  for (Node* node : hit.path.nodes) {
    if (node->end() > hit.length || node->role != kTurn || hit.path.matched == length) continue;
    node->role = kInterval;
    if (node->end() == hit.length) passed.push_back(node);
  }
  while (!passed.empty()) {
    Node* node = passed.back();
    passed.pop_back();
    if (node->role == kShared) continue;
    node->role = kInterval;
    for (const auto& [token, child] : node->children) passed.push_back(child);
  }
  // A landmark may have moved by a few tokens since its snapshot was taken.
  for (const Landmark& landmark : landmarks) {
    Node* nearest = nullptr;
    for (Node* node : hit.path.nodes) {
      if (node->has_snapshot() && node->end() <= std::min(landmark.position, hit.path.matched))
        nearest = node;
    }
    if (nearest != nullptr && landmark.position - nearest->end() <= kLandmarkSlack)
      touch(*nearest, landmark.role);
  }
}

// The shallowest snapshots go first. Those where sequences part stay, so the limit is soft.
void PrefixCache::limit_path(const Node& tail) {
  int count = 1;
  for (Node* node = tail.parent; node != nullptr; node = node->parent) {
    if (!node->has_snapshot() || ++count <= options_.max_states_per_path || node->children.size() > 1)
      continue;
    tree_.drop_snapshot(*node);
    ++counts_.evicted_snapshots;
  }
}

void PrefixCache::touch(Node& node, SnapshotRole role) const {
  node.last_use = now_;
  node.role = std::max(node.role, role);
}

}  // namespace krait
