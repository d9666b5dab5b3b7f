// The emulator must catch the mistakes that a GPU would often forgive.
#include <gtest/gtest.h>

#include <numeric>

#include "backend/cuda/kernel.h"

namespace krait::cuda {
namespace {

enum class Fault : uint8_t {
  kNone,
  kNoBarrierAfterWriting,
  kNoBarrierAfterReading,
  kNoWaitForCopy,
  kGlobalIndex,
  kSharedIndex,
  kMisaligned,
  kDivergentShuffle
};

// Reverses each of two rows through shared memory.
struct Reverse {
  static constexpr int kThreads = 64;
  Fault fault;
  const float* input;
  float* output;

  KRAIT_DEVICE void run() const {
    const int own = thread_index();
    auto* row = shared_memory<Float4>();
    for (int first = 0; first < 2 * kThreads; first += kThreads) {
      copy_async(row + own, input + 4 * (first + own) + (fault == Fault::kMisaligned && first == 0));
      commit_copies();
      if (fault != Fault::kNoWaitForCopy) wait_for_copies<0>();
      if (fault != Fault::kNoBarrierAfterWriting) sync_block();
      const float value = row[kThreads - own - (fault != Fault::kSharedIndex)][0];
      if (fault == Fault::kDivergentShuffle && own % 2 == 0) shuffle(value, 0);
      output[first + own + (fault == Fault::kGlobalIndex)] = value;
      if (fault != Fault::kNoBarrierAfterReading) sync_block();
    }
  }
};

bool gives_right_answer(Fault fault) {
  Context context({});
  std::vector<float> values(8 * Reverse::kThreads);
  std::iota(values.begin(), values.end(), 0);
  auto* input = context.scratch<float>("input", values.size());
  auto* output = context.scratch<float>("output", 2 * Reverse::kThreads);
  driver::upload(values.data(), input, sizeof(float) * values.size());
  launch(context, Reverse{fault, input, output}, {}, sizeof(Float4) * Reverse::kThreads);
  values.resize(2 * Reverse::kThreads);
  context.download(output, std::span(values));
  for (int i = 0; i < std::ssize(values); ++i) {
    if (values[i] != static_cast<float>(4 * (i ^ (Reverse::kThreads - 1)))) return false;
  }
  return true;
}

TEST(PlantedFaults, MissingBarriersGiveWrongAnswers) {
  for (int order = 0; order < 2; ++order) EXPECT_TRUE(gives_right_answer(Fault::kNone));
  for (const Fault fault :
       {Fault::kNoBarrierAfterWriting, Fault::kNoBarrierAfterReading, Fault::kNoWaitForCopy}) {
    for (int order = 0; order < 2; ++order) EXPECT_FALSE(gives_right_answer(fault));
  }
}

TEST(PlantedFaults, BadIndicesAndDivergenceEndTheProgram) {
  EXPECT_DEATH(gives_right_answer(Fault::kGlobalIndex), "AddressSanitizer");
  EXPECT_DEATH(gives_right_answer(Fault::kSharedIndex), "AddressSanitizer");
  EXPECT_DEATH(gives_right_answer(Fault::kMisaligned), "misaligned");
  EXPECT_DEATH(gives_right_answer(Fault::kDivergentShuffle), "others never reach");
}

}  // namespace
}  // namespace krait::cuda
