#pragma once

#include <functional>

#include "ops/device_fixture.h"

namespace krait {

inline constexpr int kSlots = 2;
inline constexpr int kPagesPerSlot = 10;
inline constexpr int kLengths[] = {300, 41, 1, 70};  // past one softmax segment; the last two reuse a slot

// A mixer bound to a device and its memory: maps one step's input rows to its output rows.
using Apply = std::function<Rows(Rows input)>;
using Bind = std::function<Apply(Device&)>;

// Feeds the sequences through two slots, `chunk()` tokens of each at a time. Returns all outputs, in order
// of sequence and position. With a `rollback`, each run has drafts too: some right, and the rest large
// garbage.
inline Values run_sequences(Device& device, const Bind& bind, const std::vector<Values>& inputs, int width,
                            const std::function<int()>& chunk, int rollback = 0) {
  std::mt19937 random(3);
  const Apply apply = bind(device);
  std::vector<int32_t> pages[kSlots];
  for (int page = kSlots * kPagesPerSlot - 1; page >= 0; --page) pages[page % kSlots].push_back(page);
  std::vector<Values> outputs(inputs.size());
  std::vector<int> positions(inputs.size());
  std::vector<size_t> queues[kSlots] = {{0}, {3, 2, 1}};
  while (!queues[0].empty() || !queues[1].empty()) {
    std::vector<SequenceStep> sequences;
    std::vector<int> kept;  // rows of each run
    Values input;
    for (int slot = 0; slot < kSlots; ++slot) {
      if (queues[slot].empty()) continue;
      const size_t index = queues[slot].back();
      const int position = positions[index];
      const int count = std::min(chunk(), kLengths[index] - position);
      const int right = std::min<int>(count - 1, random() % (rollback + 1));
      const int wrong = static_cast<int>(random() % (rollback - right + 1));
      sequences.push_back({position, count + wrong, slot, position == 0, pages[slot], right + wrong});
      kept.push_back(count);
      input.insert(input.end(), &inputs[index][position * width],
                   &inputs[index][position * width] + count * width);
      input.resize(input.size() + wrong * width, 30);
    }
    const std::vector<TokenId> tokens(input.size() / width);
    device.begin_step({tokens, sequences});
    Rows output = apply(make_rows(device, static_cast<int>(tokens.size()), width, input));
    for (size_t i = 0; const SequenceStep& sequence : sequences) {
      std::vector<size_t>& queue = queues[sequence.state_slot];
      output.count = kept[i++];
      outputs[queue.back()].append_range(values_of(device, output));
      output.data = output.row(sequence.token_count);
      positions[queue.back()] += output.count;
      if (positions[queue.back()] == kLengths[queue.back()]) queue.pop_back();
    }
  }
  Values all;
  for (const Values& output : outputs) all.append_range(output);
  return all;
}

// Close to the reference however the sequences are cut, whatever the threads, and whatever was taken back.
// An exact device gives the same bits each time.
inline void expect_agreement(Device& device, Device& reference, const Bind& bind, int width, double tolerance,
                             StateFormat format = {.rollback = 7}) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  std::vector<Values> inputs;
  for (const int length : kLengths)
    std::ranges::generate(inputs.emplace_back(length * width), [&] { return normal(random); });
  const auto whole = [] { return 1000; };
  const Values actual = run_sequences(device, bind, inputs, width, whole);
  const Values expected = run_sequences(reference, bind, inputs, width, whole);
  const bool worst = format.type == DType::kF32;
  EXPECT_LT(relative_error(actual, expected, worst), tolerance);
  const auto expect_the_same = [&](const char* cut, const Values& other) {
    if (DeviceTest::is_exact()) {
      EXPECT_TRUE(other == actual) << cut;
    } else {
      EXPECT_LT(relative_error(other, expected, worst), tolerance) << cut;
    }
  };
  const auto up_to = [&](int most) { return [&, most] { return static_cast<int>(1 + random() % most); }; };
  expect_the_same("token by token", run_sequences(device, bind, inputs, width, [] { return 1; }));
  expect_the_same("in pieces", run_sequences(*make_test_device(DeviceTest::GetParam(), 1), bind, inputs,
                                             width, up_to(45)));
  expect_the_same("with drafts", run_sequences(device, bind, inputs, width, up_to(9), format.rollback));
}

inline Strided allocate_each(Device& device, size_t bytes, int count) {
  return {allocate_poisoned(device, sizeof(float) + bytes * count), bytes};
}

}  // namespace krait
