#include <numeric>

#include "ops/mixer_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(RowMoves);

TEST_P(RowMoves, CopyNormalizesInPlace) {
  const Values input = normal(5 * 301);
  const Values norm = normal(301);
  const auto run = [&](Device& device) {
    const Rows rows = make_rows(device, 5, 301, input);
    device.copy(rows, {device.upload(norm), 0.1F}, rows);
    return values_of(device, rows);
  };
  EXPECT_LT(relative_error(run(*device_), run(*reference_)), 1e-5);
}

TEST_P(RowMoves, GatherTakesTheRowsOfItsQueries) {
  const TokenQuery queries[] = {{.row = 2}, {.row = 0}, {.row = 2}};
  const Rows output = make_rows(*device_, 3, 2);
  device_->gather(make_rows(*device_, 3, 2, Values{1, 2, 3, 4, 5, 6}), queries, output);
  EXPECT_EQ(values_of(*device_, output), (Values{5, 6, 1, 2, 5, 6}));
}

TEST_P(RowMoves, RecallGivesThePositionBefore) {
  const Bind bind = [](Device& device) -> Apply {
    DelayLine line{.width = 37, .rollback = 7};
    line.slots = allocate_each(device, line.slot_bytes(), kSlots);
    return [&, line](Rows input) {
      const Rows output = make_rows(device, input.count, input.width);
      device.recall(input, line, output);
      device.remember(input, line);
      return output;
    };
  };
  expect_agreement(*device_, *reference_, bind, 37, 1e-30);
}

TEST_P(RowMoves, BytesAreCopiedAtAnyAlignment) {
  std::vector<std::byte> expected(100000);
  std::ranges::generate(expected, [&] { return static_cast<std::byte>(random_()); });
  std::byte* memory = device_->allocate(expected.size());
  device_->write(expected, memory);
  const ByteCopy copies[] = {{memory, memory + 50000, 40007}, {memory + 3, memory + 95000, 1001}};
  device_->copy_bytes(copies);
  for (const auto& [from, to, bytes] : copies)
    std::copy_n(&expected[from - memory], bytes, &expected[to - memory]);
  std::vector<std::byte> actual(expected.size());
  device_->read(memory, actual);
  EXPECT_TRUE(actual == expected);
}

}  // namespace
}  // namespace krait
