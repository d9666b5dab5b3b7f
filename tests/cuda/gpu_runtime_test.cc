#include <functional>

#include "backend/cuda/cuda_device.h"
#include "base/error.h"
#include "ops/device_fixture.h"

namespace krait {
namespace {

std::string refusal_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(GpuRuntime, SaysThatMemoryRanOutAndGoesOn) {
  const auto device = make_cuda_device({});
  EXPECT_NE(refusal_of([&] { device->allocate(2 * open_gpu(0).total_bytes); }).find("is out of memory"),
            std::string::npos);
  EXPECT_EQ(values_of(*device, make_rows(*device, 1, 2, Values{1, 2})), (Values{1, 2}));
}

TEST(GpuRuntime, NamesAGpuThatIsNotThere) {
  EXPECT_TRUE(refusal_of([] { open_gpu(99); }).starts_with("there is no GPU 99"));
}

// The same launches in every step, which become a graph, over tables that change and that outgrow their room.
TEST(GpuRuntime, AGraphReadsTheTablesOfItsOwnStep) {
  const auto device = make_cuda_device({});
  const float* frequency = device->upload(Values{0.001F});
  const Rows angles = make_rows(*device, 1, 2);
  const Rows copy = make_rows(*device, 1, 2);
  const std::vector<int32_t> pages(400);
  for (int position = 0; position < 400 * kPageTokens; position += 397) {
    const TokenId token = 0;
    const SequenceStep sequence{position, 1, 0, false, pages};
    device->begin_step({{&token, 1}, {&sequence, 1}});
    device->rotary({frequency, 1, angles});
    for (int i = 0; i < 30; ++i) device->copy(angles, {}, copy);
    EXPECT_NEAR(values_of(*device, copy)[1], std::sin(0.001 * position), 1e-5);
  }
}

}  // namespace
}  // namespace krait
