#include "support/cancellation.h"

#include <gtest/gtest.h>

#include <atomic>

#include "os/thread_pool.h"
#include "support/errors.h"
#include "support/pool.h"
#include "tensorkiln/parallel.h"

namespace tensorkiln {
namespace {

using namespace support;

using Cancellation = support::WithPoolOf<3>;

TEST_F(Cancellation, OutlastsAHandlerThatSwallowsItButNotItsScope) {
  EXPECT_TRUE(is_cancelled([] {
    EXPECT_THROW(poll_for_long(), Cancelled);
    {
      const CancellationScope cannot_be_cancelled;
      EXPECT_NO_THROW(poll_cancellation());
    }
    poll_cancellation();
  }));
  EXPECT_NO_THROW(poll_cancellation());
}

TEST_F(Cancellation, ShortWorkNeverCallsTheHook) {
  EXPECT_FALSE(is_cancelled([] { poll_cancellation(); }));
}

TEST_F(Cancellation, TheHookRunsOnItsOwnThreadAlone) {
  static std::atomic<int> calls;
  static const std::thread::id caller = std::this_thread::get_id();
  calls = 0;
  const CancellationScope scope([] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    ++calls;
  });
  run_chunks(3, 3, [](auto, auto, int) { idle_until([] { return poll_cancellation(), calls >= 2; }); });
  EXPECT_GE(calls, 2);
}

TEST_F(Cancellation, ReachesWorkersAfterTheCallerHasRunOutOfChunks) {
  std::atomic<int> arrived = 0;
  const auto chunk = [&](std::int64_t, std::int64_t, int worker) {
    ++arrived;
    worker == 0 ? idle_until([&] { return arrived == 3; }) : poll_for_long();
  };
  EXPECT_TRUE(is_cancelled([&] { run_chunks(3, 3, chunk); }));

  std::atomic<std::int64_t> total = 0;
  parallel_for(0, 1000, 1, [&](auto first, auto last) { total += last - first; });
  EXPECT_EQ(total, 1000);
}

TEST_F(Cancellation, StopsAParallelForBetweenItsRanges) {
  for (const int threads : {1, 3}) {
    const ThreadLimit limit(threads);
    std::atomic<std::int64_t> done = 0;
    const auto sleep = [&](std::int64_t first, std::int64_t last) {
      std::this_thread::sleep_for((last - first) * std::chrono::milliseconds(1));
      done += last - first;
    };
    EXPECT_TRUE(is_cancelled([&] { parallel_for(0, 10'000, 1, sleep); }));
    EXPECT_LT(done, 5000);
  }
}

TEST_F(Cancellation, EndsAWait) {
  EXPECT_TRUE(is_cancelled([] { poll_until([] { return false; }); }));
}

TEST_F(Cancellation, WorkThatCannotPollIsWaitedFor) {
  bool has_seen_the_flag = false;
  const auto work = [&] {
    const std::atomic<bool>& flag = CancellationScope::current()->flag();
    idle_until([&] { return flag.load(); });
    has_seen_the_flag = flag;
  };
  EXPECT_TRUE(is_cancelled([&] { run_while_polling(work); }));
  EXPECT_TRUE(has_seen_the_flag);

  const CancellationScope scope([] {});
  EXPECT_THAT([] { run_while_polling([] { throw Error(ErrorKind::index, "its own"); }); },
              Fails(ErrorKind::index, "its own"));
}

TEST_F(Cancellation, WorkThatCannotBeStoppedIsLeftToFinish) {
  enum Stage { running, may_end, ended };
  const auto stage = std::make_shared<std::atomic<Stage>>(running);
  const auto work = [stage] {
    idle_until([&] { return *stage == may_end; });
    *stage = ended;
  };
  EXPECT_TRUE(is_cancelled([&] { run_or_abandon(work); }));
  EXPECT_EQ(stage->exchange(may_end), running);
  idle_until([&] { return *stage == ended; });
  EXPECT_EQ(*stage, ended);
}

}  // namespace
}  // namespace tensorkiln
