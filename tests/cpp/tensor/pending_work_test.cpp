// non_blocking, and the device interface. An event that the test completes holds the queue, so nothing here
// depends on timing.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "support/errors.h"
#include "support/gate.h"
#include "support/tensors.h"
#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

using support::counting;
using support::Fails;
using support::Gate;
using support::values;
using ::testing::ElementsAre;

constexpr ToOptions queued = {.non_blocking = true};

bool is_pending(const Tensor& tensor) { return !impl_of(tensor).is_direct(); }

TEST(NonBlocking, ReturnsBeforeTheWorkAndChains) {
  const Tensor source = counting({3});
  const auto gate = Gate::before(source);
  const Tensor view = source.to(float16, queued).to(float32, queued).slice(0, 1, 3);
  EXPECT_TRUE(is_pending(view));
  gate->open();
  EXPECT_EQ(view[1].item<float>(), 2);
  EXPECT_FALSE(is_pending(view));
}

TEST(NonBlocking, WritingTheSourceWaitsAndReadingItDoesNot) {
  const Tensor blocker = counting({1}), source = counting({3});
  const auto gate = Gate::before(blocker);
  blocker.to(int8, queued);
  const Tensor result = source.to(float64, queued);
  EXPECT_EQ(source[2].item<float>(), 2);
  const std::jthread opener([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    gate->open();
  });
  source[2] = 7.0F;
  EXPECT_TRUE(gate->is_done());
  EXPECT_THAT(values(result.to(float32)), ElementsAre(0, 1, 2));
}

TEST(NonBlocking, AFailureIsRaisedAtEveryUse) {
  const Tensor source = counting({3});
  const auto gate = Gate::before(source);
  const Tensor result = source.to(int32, queued);
  gate->open(true);
  const auto lost = Fails(ErrorKind::runtime, "the device was lost");
  EXPECT_THAT([&] { result.synchronize(); }, lost);
  EXPECT_THAT([&] { result.data<int>(); }, lost);
  EXPECT_THAT([&] { result[0].item<int>(); }, lost);
  EXPECT_THAT([&] { result.clone(); }, lost);
}

TEST(NonBlocking, SharedMemoryIsReadAtOnce) {
  float foreign[] = {1, 2};
  EXPECT_FALSE(is_pending(from_blob(foreign, {2}, float32).to(int8, queued)));
  const Tensor source = counting({3});
  {
    const Loan loan(source[0]);
    EXPECT_FALSE(is_pending(source.to(int8, queued)));
  }
  EXPECT_TRUE(is_pending(source.to(int8, queued)));
}

TEST(NonBlocking, AForkedChildSeesTheResultAndCanQueueMore) {
  const Tensor result = ones({1 << 20}).to(int32, queued);
  const pid_t child = fork();
  if (child == 0) _exit(result.to(int8, queued)[-1].item<int>());
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 1) << status;
}

/// Host memory posing as another device's.
class PretendDevice final : public Backend {
 public:
  void* allocate(std::size_t bytes) override { return cpu_backend().allocate(bytes); }
  void free(void* data, std::size_t bytes) noexcept override { cpu_backend().free(data, bytes); }
  void empty_cache() override {}
  void copy(const Tensor& target, const Tensor& source) override {
    EXPECT_TRUE(target.device().is_cpu() || source.device().is_cpu() || target.device() == source.device());
    cpu_backend().copy(target, source);
  }
};

void use_two_pretend_devices() {
  const Device first = register_backend(DeviceType::opencl, std::make_unique<PretendDevice>());
  const Device second = register_backend(DeviceType::opencl, std::make_unique<PretendDevice>());
  EXPECT_EQ(Device("OpenCL"), first);
  EXPECT_EQ(second.str(), "opencl:1");
  EXPECT_THAT([] { return Device("opencl:2"); }, Fails(ErrorKind::value, "are cpu, opencl:0, opencl:1"));

  const Tensor remote = counting({3}).to(first, queued).to(second, int16);
  remote[0] = 5;
  EXPECT_EQ(remote[2].item<int>(), 2);
  EXPECT_EQ(remote.str(), "tensor([5, 1, 2], dtype=int16, device=opencl:1)");
  EXPECT_THAT([&] { remote.data<std::int16_t>(); }, Fails(ErrorKind::type, "are on opencl:1"));
  _exit(::testing::Test::HasFailure() ? 1 : 0);
}

// In a process of its own, since a device cannot be removed.
TEST(DevicesDeathTest, TensorsMoveThroughTheInterface) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(use_two_pretend_devices(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tensorkiln
