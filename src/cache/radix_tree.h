#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "cache/page_pool.h"
#include "cache/prefix.h"
#include "cache/sequence_memory.h"

namespace krait {

// Token sequences by their common starts, with the pages that hold their keys, values and snapshots.
class RadixTree {
 public:
  struct Node {
    Node* parent = nullptr;  // null for the root of a salt, which has no tokens
    std::string salt;        // of a root
    int start = 0;
    std::vector<TokenId> tokens;
    // From the page of `start` on. That one is right from its own beginning, whatever the parent's holds
    // after `start`: a branch has a copy of its own.
    std::vector<int32_t> pages;
    std::map<TokenId, Node*> children;

    std::vector<int32_t> snapshot;  // the pages of the state at end(), if it is kept
    SnapshotRole role = SnapshotRole::kInterval;
    int64_t last_use = 0;
    std::list<Node>::iterator self;

    int end() const { return start + static_cast<int>(tokens.size()); }
    bool has_snapshot() const { return !snapshot.empty(); }
  };

  struct Path {
    std::vector<Node*> nodes;  // below the root; only the last may match in part
    int matched = 0;           // tokens
  };

  RadixTree(const MemoryShape& shape, PagePool& pages) : shape_(shape), pages_(pages) {}

  Path match(const Prefix& prefix);

  // The pages of the path's first `length` positions.
  std::vector<int32_t> pages_of(const Path& path, int length) const;

  // Returns the node that ends with the prefix, which is not empty. What is new gets a hold on its `pages`.
  Node& insert(const Prefix& prefix, std::span<const int32_t> pages);

  // Takes over the hold on the pages.
  void set_snapshot(Node& node, std::vector<int32_t> pages);
  // These two also remove whatever nodes are left without a use.
  void drop_snapshot(Node& node);
  void shorten_leaf(Node& node, int end);

  void clear();

  std::list<Node>& nodes() { return nodes_; }
  int snapshots() const { return snapshots_; }

 private:
  Node& add_node(Node* parent, int start);
  Node& split(Node& node, int position);
  void prune(Node* node);
  int first_page(const Node& node) const { return shape_.has_kv ? node.start / kPageTokens : 0; }

  MemoryShape shape_;
  PagePool& pages_;
  std::list<Node> nodes_;
  std::map<std::string, Node*, std::less<>> roots_;
  int snapshots_ = 0;
};

}  // namespace krait
