#include "os/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <latch>
#include <thread>

#include "base/function_ref.h"
#include "os/exit.h"
#include "support/errors.h"

namespace tensorkiln {
namespace {

/// Whether `check` holds in a child, and does not hang there.
bool in_a_child(FunctionRef<bool()> check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// Tells the test to fork, and gives it time to.
void dawdle(std::latch& begun) {
  begun.count_down();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

TEST(Fork, WaitsForAnObjectThatIsBeingMade) {
  std::latch begun(1);
  const auto get = [&] {
    return lazy([&] {
      dawdle(begun);
      return new pid_t(getpid());
    });
  };
  const std::jthread first_user(get);
  begun.wait();
  EXPECT_TRUE(in_a_child([&] { return get() == getppid(); }));
}

TEST(Fork, WaitsForAMutexAndForTheCompiler) {
  std::latch begun(2);
  ForkSafeMutex mutex;
  std::atomic<int> finished = 0;
  const std::jthread locking([&] {
    const std::scoped_lock lock(mutex);
    dawdle(begun);
    ++finished;
  });
  const std::jthread compiling([&] {
    const CompilerCall call;
    dawdle(begun);
    ++finished;
  });
  begun.wait();
  EXPECT_TRUE(in_a_child([&] {
    const CompilerCall call;
    const std::scoped_lock lock(mutex);
    return finished == 2;
  }));
}

TEST(Fork, DoesNotWaitForAHookThatWaitsForIt) {
  std::latch begun(1), forked(1);
  const std::jthread compiling([&] {
    const CompilerCall call;
    CompilerCall::step_outside([&] {
      begun.count_down();
      forked.wait();
    });
  });
  begun.wait();
  EXPECT_TRUE(in_a_child([] { return ForkGuard::depth() == 0; }));
  forked.count_down();
}

TEST(Fork, ALongHeldMutexIsAnErrorInTheChild) {
  ForkAwareMutex held, free;
  std::latch begun(1), forked(1);
  const std::jthread holder([&] {
    const std::scoped_lock lock(held);
    begun.count_down();
    forked.wait();
  });
  begun.wait();
  EXPECT_TRUE(in_a_child([&] {
    const std::scoped_lock lock(free);
    return ::testing::Value([&] { held.lock(); },
                            support::Fails(ErrorKind::runtime, "when the process forked"));
  }));
  forked.count_down();
}

}  // namespace
}  // namespace tensorkiln
