#pragma once

#include <cstdint>

#include "cache/radix_tree.h"

namespace krait {

// For so many requests after its last use, a snapshot where a sequence is expected to resume outranks all
// others.
inline constexpr int64_t kProtectedRequests = 256;

// The snapshot that is worth the least, or null. Time is counted in requests.
RadixTree::Node* cheapest_snapshot(RadixTree& tree, int64_t now, bool spare_protected);

// For a model without state: the leaf that has gone unused the longest, or null.
RadixTree::Node* stalest_leaf(RadixTree& tree);

}  // namespace krait
