#include "os/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "support/errors.h"
#include "support/pool.h"

namespace tensorkiln {
namespace {

using support::Fails;

using ThreadPool = support::WithPoolOf<4>;

/// Whether each chunk runs once, on a worker that is below the limit and is doing no other.
bool covers(std::int64_t count, int limit) {
  std::vector<std::atomic<int>> visits(count), active(std::min(limit, get_num_threads()));
  std::atomic<bool> right = true;
  run_chunks(count, limit, [&](std::int64_t first, std::int64_t last, int worker) {
    if (first >= last || active.at(worker)++ != 0) right = false;
    for (std::int64_t i = first; i < last; ++i) ++visits.at(i);
    --active[worker];
  });
  return right && std::ranges::all_of(visits, [](int times) { return times == 1; });
}

/// Runs a chunk on each of `threads` threads, all at once, and then `then` in it. False if they never meet.
bool meet(int threads, FunctionRef<void(int worker)> then = [](int) {}) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  run_chunks(threads, threads, [&](std::int64_t, std::int64_t, int worker) {
    ++arrived;
    while (arrived < threads && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    if (arrived < threads) met = false;
    then(worker);
  });
  return met;
}

TEST_F(ThreadPool, CoversEachChunkOnce) {
  for (const int limit : {1, 2, 3, 4, 100}) {
    for (const std::int64_t count : {0, 1, 2, 3, 5, 64, 1001, 20'000})
      EXPECT_TRUE(covers(count, limit)) << count << " chunks, " << limit << " threads";
  }
}

TEST_F(ThreadPool, CoversMoreChunksThan32BitsCount) {
  for (const std::int64_t count : {(1LL << 31) - 1, 1LL << 31, (1LL << 40) + 7, (1LL << 62) + 1}) {
    std::atomic<std::int64_t> total = 0;
    run_chunks(count, 4, [&](std::int64_t first, std::int64_t last, int) {
      EXPECT_TRUE(0 <= first && first < last && last <= count);
      total += last - first;
    });
    EXPECT_EQ(total, count);
  }
}

TEST_F(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  EXPECT_TRUE(meet(4));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_TRUE(meet(4));
}

TEST_F(ThreadPool, WaitsForASlowWorker) {
  std::atomic<int> finished = 0;
  EXPECT_TRUE(meet(2, [&](int worker) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20 * worker));
    ++finished;
  }));
  EXPECT_EQ(finished, 2);
}

TEST_F(ThreadPool, OneThreadIsTheCaller) {
  const auto caller = std::this_thread::get_id();
  run_chunks(100, 1, [&](std::int64_t, std::int64_t, int) { EXPECT_EQ(std::this_thread::get_id(), caller); });
}

TEST_F(ThreadPool, AnExceptionOnAnyThreadReachesTheCaller) {
  for (const int first_thrower : {0, 1, 3}) {
    const auto throw_there = [&](int worker) {
      if (worker >= first_thrower) throw Error(ErrorKind::index, "from a chunk");
    };
    EXPECT_THAT([&] { meet(4, throw_there); }, Fails(ErrorKind::index, "from a chunk"));
    EXPECT_TRUE(covers(100, 4));
  }
}

TEST_F(ThreadPool, NestedCallsRunOnTheirCaller) {
  EXPECT_TRUE(meet(3, [](int) {
    const auto caller = std::this_thread::get_id();
    run_chunks(50, 4,
               [&](std::int64_t, std::int64_t, int) { EXPECT_EQ(std::this_thread::get_id(), caller); });
    EXPECT_TRUE(covers(50, 4));
  }));
}

TEST_F(ThreadPool, ServesConcurrentCallersWhileItIsResized) {
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([] {
      for (int round = 0; round < 500; ++round) {
        std::atomic<std::int64_t> total = 0;
        set_num_threads(1 + round % 5);
        run_chunks(round, 8, [&](std::int64_t first, std::int64_t last, int) { total += last - first; });
        ASSERT_EQ(total, round);
      }
    });
  }
}

TEST_F(ThreadPool, GrowsAndShrinks) {
  for (const int threads : {2, 6, 1, 3}) {
    set_num_threads(threads);
    EXPECT_EQ(get_num_threads(), threads);
    EXPECT_TRUE(meet(threads));
    EXPECT_TRUE(covers(1000, 100));
  }
  for (const int threads : {0, -1, max_threads + 1})
    EXPECT_THAT([&] { set_num_threads(threads); }, Fails(ErrorKind::value, "from 1 to 256"));
}

TEST_F(ThreadPool, AChildForkedWhileThePoolIsBusyHasItsOwn) {
  int status = -1;
  EXPECT_TRUE(meet(2, [&](int worker) {
    if (worker != 0) return;
    const pid_t child = fork();
    if (child == 0) _exit(meet(3) && covers(1000, 4) ? 0 : 1);
    waitpid(child, &status, 0);
  }));
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tensorkiln
