#include "engine/speculation/drafter.h"

#include "engine/speculation/model_drafter.h"
#include "engine/speculation/ngram_drafter.h"

namespace krait {

std::unique_ptr<Drafter> make_drafter(SpeculationAlgorithm algorithm, Runner& runner) {
  using enum SpeculationAlgorithm;
  if (algorithm == kNone) return nullptr;
  if (algorithm == kNgram) return std::make_unique<NgramDrafter>();
  return std::make_unique<ModelDrafter>(runner, /*follows_steps=*/algorithm == kMtp);
}

}  // namespace krait
