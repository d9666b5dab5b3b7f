#include "engine/speculation/draft_vocabulary.h"

#include <algorithm>
#include <numeric>

#include "ops/rows.h"

namespace krait {
namespace {

constexpr int kCommonPanels = 32768 / kPanelWidth;
constexpr int kRecentPanels = 12288 / kPanelWidth;

}  // namespace

DraftVocabulary::DraftVocabulary(int vocab_size)
    : vocab_size_(vocab_size), last_seen_(ceil_div(vocab_size, kPanelWidth)) {
  panels_.resize(std::min<size_t>(kCommonPanels, last_seen_.size()));
  std::iota(panels_.begin(), panels_.end(), 0);
}

void DraftVocabulary::see(std::span<const TokenId> tokens) {
  for (const TokenId token : tokens) {
    const int panel = token / kPanelWidth;
    if (panel < kCommonPanels || token >= vocab_size_) continue;
    if (last_seen_[panel] == 0) panels_.insert(std::ranges::lower_bound(panels_, panel), panel);
    last_seen_[panel] = ++now_;
    if (panels_.size() > kCommonPanels + kRecentPanels) {
      const auto stalest = std::ranges::min_element(panels_.begin() + kCommonPanels, panels_.end(), {},
                                                    [&](int32_t each) { return last_seen_[each]; });
      last_seen_[*stalest] = 0;
      panels_.erase(stalest);
    }
  }
}

int DraftVocabulary::size() const {
  const int missing = std::max(0, (panels_.back() + 1) * kPanelWidth - vocab_size_);
  return static_cast<int>(panels_.size()) * kPanelWidth - missing;
}

TokenId DraftVocabulary::token_at(int column) const {
  return panels_[column / kPanelWidth] * kPanelWidth + column % kPanelWidth;
}

}  // namespace krait
