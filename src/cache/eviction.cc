#include "cache/eviction.h"

#include <limits>
#include <utility>

namespace krait {
namespace {

using Node = RadixTree::Node;

// Tokens saved for each page, by how likely it is to be wanted.
//
// An interval snapshot saves the way from the snapshot before it, so they are thinned evenly. Those may all
// go, so a place to resume is credited with the way from where its sequence parted from others.
double worth(const Node& node, int64_t age) {
  const Node* earlier = node.parent;
  const auto counts = [&](const Node& other) {
    return other.has_snapshot() &&
           (node.role == SnapshotRole::kInterval || other.role == SnapshotRole::kShared);
  };
  while (earlier->parent != nullptr && !counts(*earlier)) earlier = earlier->parent;

  size_t freed = node.snapshot.size();
  if (node.children.empty()) {
    freed += node.pages.size();
    for (const Node* above = node.parent;
         above != nullptr && above->children.size() == 1 && !above->has_snapshot(); above = above->parent) {
      freed += above->pages.size();
    }
  }
  return (node.end() - earlier->end()) / (static_cast<double>(freed) * static_cast<double>(age + 1));
}

}  // namespace

Node* cheapest_snapshot(RadixTree& tree, int64_t now, bool spare_protected) {
  Node* cheapest = nullptr;
  std::pair least(true, std::numeric_limits<double>::infinity());
  for (Node& node : tree.nodes()) {
    if (!node.has_snapshot()) continue;
    const int64_t age = now - node.last_use;
    const bool is_protected = node.role != SnapshotRole::kInterval && age < kProtectedRequests;
    if (is_protected && (spare_protected || !least.first)) continue;
    if (const std::pair rank(is_protected, worth(node, age)); rank < least) {
      least = rank;
      cheapest = &node;
    }
  }
  return cheapest;
}

Node* stalest_leaf(RadixTree& tree) {
  Node* stalest = nullptr;
  for (Node& node : tree.nodes()) {
    if (node.children.empty() && (stalest == nullptr || node.last_use < stalest->last_use)) stalest = &node;
  }
  return stalest;
}

}  // namespace krait
