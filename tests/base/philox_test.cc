#include "base/philox.h"

#include <gtest/gtest.h>

namespace krait {
namespace {

TEST(Philox, GivesRandom123sKnownAnswers) {
  EXPECT_EQ(philox({}, 0), (PhiloxWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822),
            (PhiloxWords{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

}  // namespace
}  // namespace krait
