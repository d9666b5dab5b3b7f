#include "backend/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>

namespace krait::cpu {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceWithMoreThreadsThanCores) {
  ThreadPool pool(9);
  for (int job = 0; job < 2000; ++job) {
    std::vector<int> runs(job % 37);
    pool.run(job % 37, [&](int task, int /*thread*/) { ++runs[task]; });
    ASSERT_EQ(std::ranges::count(runs, 1), job % 37);
  }
}

TEST(ThreadPool, RethrowsAndCarriesOn) {
  ThreadPool pool(3);
  const auto fail_one = [](int task, int /*thread*/) {
    if (task == 17) throw std::runtime_error("failed");
  };
  EXPECT_THROW(pool.run(20, fail_one), std::runtime_error);
  EXPECT_NO_THROW(pool.run(17, fail_one));
}

}  // namespace
}  // namespace krait::cpu
