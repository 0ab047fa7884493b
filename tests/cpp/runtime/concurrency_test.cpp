// One executor under many threads. These are written for ThreadSanitizer to watch: `./dev sanitize`.
#include <atomic>
#include <latch>
#include <thread>

#include "kernels/registry.h"
#include "os/host_memory.h"
#include "os/task_queue.h"
#include "runtime/executor.h"
#include "runtime/plans.h"
#include "support/cancellation.h"
#include "support/pool.h"
#include "tensorkiln/threads.h"

namespace tensorkiln::runtime {
namespace {

using namespace fixtures;
using ::testing::Each;

using ConcurrentRuns = support::WithPoolOf<4>;

/// Calls `body` with each number below `count`, on eight threads.
void on_eight_threads(int count, FunctionRef<void(int)> body) {
  std::latch start(8);
  std::vector<std::jthread> threads(8);
  for (int t = 0; t < 8; ++t) {
    threads[t] = std::jthread([&, t] {
      start.arrive_and_wait();
      for (int i = t; i < count; i += 8) body(i);
    });
  }
}

/// Some of the sizes are worth sharing out, and so contend for the pool.
void check_add_twice(const Executor& executor, int i, Tensor destination = {}) {
  const Tensor x =
      full({destination.defined() ? destination.size(0) : i * 37 % 400, 2}, static_cast<float>(i));
  executor.run(std::vector{x, x}, std::span(&destination, 1));
  EXPECT_EQ(destination.numel(), x.numel());
  EXPECT_EQ(std::ranges::count(values(destination), static_cast<float>(3 * i)), x.numel());
}

TEST_F(ConcurrentRuns, AreRightWhileMemoryIsReleasedAndThePoolResized) {
  const Executor executor(add_twice());
  on_eight_threads(2000, [&](int i) {
    check_add_twice(executor, i, i % 3 == 0 ? empty({2, i % 300}, float32).permute({1, 0}) : Tensor());
    if (i % 29 == 0) executor.release_memory();
    if (i % 31 == 0) set_num_threads(1 + i % 5);
  });
}

TEST_F(ConcurrentRuns, ShareTheCacheOfLargeBlocks) {
  const Executor executor(add_twice());
  on_eight_threads(24, [&](int i) {
    check_add_twice(executor, i, empty({40'000 + i % 2 * 1000, 2}, float32));
    if (i % 7 == 0) empty_host_cache();
  });
}

TEST_F(ConcurrentRuns, OneThatFailsDisturbsNoOther) {
  Plan plan = add_twice();
  plan.steps.insert(plan.steps.end() - 1, Check{{is_less_equal(Dim("n"), 399), {"too many rows"}}});
  const Executor executor(std::move(plan));
  const Tensor large = counting({400, 2});
  on_eight_threads(400, [&](int i) {
    EXPECT_THAT([&] { executor.run(std::vector(2, large)); }, Fails(ErrorKind::value, "too many rows"));
    check_add_twice(executor, i);
  });
}

TEST_F(ConcurrentRuns, KeepTheirOwnSymbolsInLoopsAndHostCalls) {
  // Adds 1 to each of n numbers, n times.
  kernels::define("test.increment", [](auto inputs, auto outputs, const Attributes&) {
    for (std::int64_t i = 0; i < inputs[0].shape[0]; ++i)
      static_cast<float*>(outputs[0].data)[i] = static_cast<const float*>(inputs[0].data)[i] + 1;
  });
  const Dim n("n");
  const Executor executor(
      {.inputs = {{port("x", {n})}},
       .outputs = {port("y", {n})},
       .buffers = {{MemorySpace::input, 0, float32, {n}}, {MemorySpace::output, 0, float32, {n}}},
       .steps = {Allocate{MemorySpace::output, 0}, Copy{0, 1},
                 Loop{Dim("i"), n, 1, {HostCall{"test.increment", {1}, {1}}}}}});
  on_eight_threads(800, [&](int i) {
    const int size = 1 + i % 13;
    const Tensor x = full({size}, static_cast<float>(i));
    EXPECT_THAT(values(executor.run(std::vector{x})[0]), Each(static_cast<float>(i + size)));
  });
}

TEST_F(ConcurrentRuns, WaitForAnInputThatIsStillBeingCopied) {
  const Executor executor(add_twice());
  on_eight_threads(200, [&](int i) {
    const Tensor x = full({50, 2}, i, DType::int32).to(float32, {.non_blocking = true});
    EXPECT_THAT(values(executor.run(std::vector{x, x})[0]), Each(static_cast<float>(3 * i)));
  });
}

TEST_F(ConcurrentRuns, InTheBackgroundKeepTheirExecutorAlive) {
  const auto finished = std::make_shared<std::latch>(200);
  on_eight_threads(20, [&](int) {
    const auto executor = std::make_shared<const Executor>(add_twice());
    for (int i = 0; i < 10; ++i) {
      run_in_background([=] {
        check_add_twice(*executor, i);
        finished->count_down();
      });
    }
  });
  finished->wait();
}

/// Its first argument says whether to go on until it is cancelled.
std::int32_t perhaps_endless(KernelContext* context, void* const*, const std::int64_t* dims, std::int64_t,
                             std::int64_t, void*) {
  idle_until([&] { return dims[0] == 0 || *context->is_cancelled; });
  return *context->is_cancelled ? -1 : 0;
}

TEST_F(ConcurrentRuns, CancellingOneLeavesTheOthers) {
  Plan plan = add_twice();
  plan.code = image_of({add, perhaps_endless});
  const Dim is_endless = is_less_equal(400, Dim("n"));
  plan.steps.emplace_back(
      Launch{.kernel = 1, .dims = {is_endless}, .chunks = 3, .cost = is_endless * (1LL << 40)});
  const Executor executor(std::move(plan));
  const Tensor large = counting({400, 2});
  on_eight_threads(400, [&](int i) {
    if (i >= 3) return check_add_twice(executor, i);
    EXPECT_TRUE(is_cancelled([&] { executor.run(std::vector(2, large)); }));
  });
}

}  // namespace
}  // namespace tensorkiln::runtime
