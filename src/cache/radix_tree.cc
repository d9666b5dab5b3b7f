#include "cache/radix_tree.h"

#include <utility>

namespace krait {

using enum PagePool::Holder;

RadixTree::Path RadixTree::match(const Prefix& prefix) {
  Path path;
  const auto root = roots_.find(prefix.salt);
  if (root == roots_.end()) return path;
  for (const Node* node = root->second; path.matched == node->end() && path.matched < prefix.length();) {
    const auto child = node->children.find(prefix.tokens[path.matched]);
    if (child == node->children.end()) break;
    node = path.nodes.emplace_back(child->second);
    path.matched += common_length(node->tokens, prefix.tokens.subspan(path.matched));
  }
  return path;
}

std::vector<int32_t> RadixTree::pages_of(const Path& path, int length) const {
  std::vector<int32_t> pages;
  for (const Node* node : path.nodes) {
    if (node->start >= length) break;
    pages.resize(first_page(*node));
    pages.append_range(node->pages);
  }
  pages.resize(shape_.pages_for(length));
  return pages;
}

RadixTree::Node& RadixTree::insert(const Prefix& prefix, std::span<const int32_t> pages) {
  const Path path = match(prefix);
  Node* last = nullptr;
  if (path.nodes.empty()) {
    Node*& root = roots_[std::string(prefix.salt)];
    if (root == nullptr) (root = &add_node(nullptr, 0))->salt = prefix.salt;
    last = root;
  } else {
    last = path.nodes.back();
    if (path.matched < last->end()) last = &split(*last, path.matched);
  }
  if (path.matched == prefix.length()) return *last;

  Node& leaf = add_node(last, path.matched);
  leaf.tokens.assign(prefix.tokens.begin() + leaf.start, prefix.tokens.end());
  leaf.pages.assign(pages.begin() + first_page(leaf), pages.begin() + shape_.pages_for(leaf.end()));
  pages_.hold(leaf.pages, kTree);
  last->children[leaf.tokens.front()] = &leaf;
  // The leaf's copy of the page where it starts serves the nodes before it too, so theirs can go.
  for (Node* above = last; !above->pages.empty() && shape_.pages_for(above->end()) == first_page(leaf) + 1;
       above = above->parent) {
    pages_.hold(std::span(leaf.pages).first(1), kTree);
    pages_.drop(std::span(above->pages).last(1), kTree);
    above->pages.back() = leaf.pages.front();
  }
  return leaf;
}

void RadixTree::set_snapshot(Node& node, std::vector<int32_t> pages) {
  node.snapshot = std::move(pages);
  ++snapshots_;
}

void RadixTree::drop_snapshot(Node& node) {
  pages_.drop(std::exchange(node.snapshot, {}), kTree);
  node.role = SnapshotRole::kInterval;
  --snapshots_;
  prune(&node);
}

void RadixTree::shorten_leaf(Node& node, int end) {
  if (end <= node.start) return prune(&node);
  node.tokens.resize(end - node.start);
  const size_t kept = shape_.pages_for(end) - first_page(node);
  pages_.drop(std::span(node.pages).subspan(kept), kTree);
  node.pages.resize(kept);
}

void RadixTree::clear() {
  for (const Node& node : nodes_) {
    pages_.drop(node.pages, kTree);
    pages_.drop(node.snapshot, kTree);
  }
  nodes_.clear();
  roots_.clear();
  snapshots_ = 0;
}

RadixTree::Node& RadixTree::add_node(Node* parent, int start) {
  Node& node = nodes_.emplace_back(Node{.parent = parent, .start = start});
  node.self = std::prev(nodes_.end());
  return node;
}

// The node keeps its later part, with its snapshot and children. Returns the new parent.
RadixTree::Node& RadixTree::split(Node& node, int position) {
  Node& upper = add_node(node.parent, node.start);
  upper.last_use = node.last_use;
  const auto cut = node.tokens.begin() + (position - node.start);
  upper.tokens.assign(node.tokens.begin(), cut);
  node.tokens = std::vector(cut, node.tokens.end());
  upper.pages.assign(node.pages.begin(),
                     node.pages.begin() + (shape_.pages_for(position) - first_page(upper)));
  pages_.hold(upper.pages, kTree);

  node.start = position;
  const size_t passed = first_page(node) - first_page(upper);
  pages_.drop(std::span(node.pages).first(passed), kTree);
  node.pages.erase(node.pages.begin(), node.pages.begin() + passed);

  node.parent->children[upper.tokens.front()] = &upper;
  node.parent = &upper;
  upper.children[node.tokens.front()] = &node;
  return upper;
}

// Where the model has a state, keys and values are of use only on the way to a snapshot.
void RadixTree::prune(Node* node) {
  while (node->children.empty() && !node->has_snapshot()) {
    Node* parent = node->parent;
    parent != nullptr ? parent->children.erase(node->tokens.front()) : roots_.erase(node->salt);
    pages_.drop(node->pages, kTree);
    nodes_.erase(node->self);
    if (parent == nullptr || (shape_.snapshot_pages == 0 && parent->parent != nullptr)) return;
    node = parent;
  }
}

}  // namespace krait
