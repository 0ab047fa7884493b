// Tensors and plans on the devices that are here, with no compiler.
#include <gmock/gmock.h>

#include <future>

#include "devices/mover.h"
#include "devices/nvrtc.h"
#include "runtime/executor.h"
#include "support/errors.h"
#include "support/gate.h"
#include "support/tensors.h"

namespace tensorkiln::drivers {
namespace {

using support::counting;
using support::Fails;
using support::Gate;
using support::values;
using ::testing::ElementsAre;

constexpr ToOptions queued = {.non_blocking = true};

class RealDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      device = Device(GetParam());
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  Device device;
};

INSTANTIATE_TEST_SUITE_P(, RealDevice, ::testing::Values("opencl", "cuda"),
                         [](const auto& test) { return test.param; });

/// Shows that `action` cannot end until the gate opens.
template <typename F>
auto expect_to_wait(Gate& gate, F action) {
  auto future = std::async(std::launch::async, action);
  EXPECT_EQ(future.wait_for(std::chrono::milliseconds(30)), std::future_status::timeout);
  gate.open();
  return future.get();
}

TEST_P(RealDevice, ANonBlockingCopyReturnsBeforeItIsDoneAndAReadWaits) {
  const Tensor source = counting({3});
  float* const elements = source.data<float>();
  const auto gate = Gate::before(source);
  const Tensor there = source.to(device, float16, queued), back = there.to(Device(), float32, queued);
  // Both calls have returned, and neither copy can have read this.
  elements[2] = 7;
  EXPECT_FALSE(impl_of(there).storage->writer()->is_done());
  EXPECT_EQ(expect_to_wait(*gate, [&] { return there[2].item<float>(); }), 7);
  EXPECT_THAT(values(back), ElementsAre(0, 1, 7));
}

TEST_P(RealDevice, WritingTheSourceOfACopyWaits) {
  const Tensor blocker = counting({1}), source = counting({3}).to(device);
  const auto gate = Gate::before(blocker);
  blocker.to(device, queued);
  const Tensor result = source.to(Device(), queued);
  expect_to_wait(*gate, [&] { source[1] = 9.0F; });
  EXPECT_THAT(values(result), ElementsAre(0, 1, 2));
  EXPECT_THAT(values(source.to(Device())), ElementsAre(0, 9, 2));
}

TEST_P(RealDevice, AFailedCopyIsRaisedWhereItsResultIsUsed) {
  const Tensor source = counting({3});
  const auto gate = Gate::before(source);
  const Tensor result = source.to(device, queued);
  gate->open(true);
  EXPECT_THAT([&] { result.synchronize(); }, Fails(ErrorKind::runtime, "the device was lost"));
  EXPECT_THAT([&] { result.clone(); }, Fails(ErrorKind::runtime, "the device was lost"));
}

TEST_P(RealDevice, PointersToItsElementsAreRefused) {
  const Tensor remote = ones({2, 2}, float32, device);
  const auto refused = Fails(ErrorKind::type, "copy it with .to(\"cpu\")");
  EXPECT_THAT([&] { (remote.accessor<float, 2>()); }, refused);
  EXPECT_THAT([&] { remote.data<float>(); }, refused);
  EXPECT_THAT([&] { remote.raw_data(); }, refused);
}

TEST_P(RealDevice, StridedCopiesAndCastsNeedNoCompiler) {
  const Tensor source = counting({30, 20, 10});
  const Tensor moved = source.to(device).permute({2, 0, 1}).slice(1, 1, 30, 3).to(int16);
  EXPECT_EQ(values(moved.to(Device(), float32)), values(source.permute({2, 0, 1}).slice(1, 1, 30, 3)));
}

TEST_P(RealDevice, APlanWaitsForAnInputThatIsOnItsWay) {
  using MemorySpace = runtime::Buffer::MemorySpace;
  const runtime::Executor executor(
      {.inputs = {{{.shape = {3}, .name = "x"}}},
       .outputs = {{.shape = {3}, .name = "y"}},
       .buffers = {{MemorySpace::input, 0, float32, {3}}, {MemorySpace::output, 0, float32, {3}}},
       .steps = {runtime::Allocate{MemorySpace::output, 0}, runtime::Copy{0, 1}},
       .device = device});
  const Tensor source = counting({3});
  const auto gate = Gate::before(source);
  const Tensor input = source.to(device, queued);
  const Tensor output = expect_to_wait(*gate, [&] { return executor.run(std::span(&input, 1))[0]; });
  EXPECT_EQ(output.device(), device);
  EXPECT_THAT(values(output.to(Device())), ElementsAre(0, 1, 2));
}

TEST(Nvrtc, CompilesWithNoGpu) {
  try {
    describe_nvrtc(80);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const CudaCode cubin = compile_cuda(mover_source, 80);
  EXPECT_TRUE(cubin.bytes.starts_with("\177ELF"));
  EXPECT_THAT(cubin.log, ::testing::HasSubstr("0 bytes spill stores"));
  EXPECT_THAT([] { compile_cuda("nonsense", 90); }, Fails(ErrorKind::internal, "kernels.cu(1): error"));
  EXPECT_THAT([] { compile_cuda("", 11); }, Fails(ErrorKind::unsupported, "cannot compile for sm_11"));
}

}  // namespace
}  // namespace tensorkiln::drivers
