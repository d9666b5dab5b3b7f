#include "engine/snapshot_plan.h"

#include <algorithm>
#include <functional>

namespace krait {
namespace {

// A prompt that comes again, perhaps with another timestamp at its end, resumes about this far before the
// end.
constexpr int kLeastTail = 16;
constexpr int kMostTail = 32;

}  // namespace

void plan_stops(Sequence& sequence, int matched) {
  using enum SnapshotRole;
  sequence.stops.clear();
  for (const Landmark& landmark : sequence.landmarks) add_stop(sequence, landmark);

  // The last token is always computed, for its logits.
  const int last = sequence.length() - 1;
  add_stop(sequence, {std::min(matched, last), kShared});

  const auto is_near_end = [&](const Landmark& stop) {
    return stop.position <= last && sequence.length() - stop.position <= kMostTail &&
           sequence.length() - stop.position >= kLeastTail;
  };
  if (sequence.pending() > kMostTail && matched < last && std::ranges::none_of(sequence.stops, is_near_end)) {
    // Without a template's word, this is the best guess at where a chat that drops its reasoning goes on.
    add_stop(sequence, {sequence.length() - kLeastTail, sequence.landmarks.empty() ? kTurn : kInterval});
  }
}

void add_stop(Sequence& sequence, Landmark stop) {
  if (stop.position <= sequence.computed) return;
  std::vector<Landmark>& stops = sequence.stops;
  const auto place = std::ranges::lower_bound(stops, stop.position, std::greater(), &Landmark::position);
  if (place != stops.end() && place->position == stop.position) {
    place->role = std::max(place->role, stop.role);
  } else {
    stops.insert(place, stop);
  }
}

}  // namespace krait
