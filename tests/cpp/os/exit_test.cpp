#include "os/exit.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "os/task_queue.h"

namespace tensorkiln {
namespace {

using namespace std::chrono_literals;

class Exit : public ::testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

std::atomic<bool> is_compiling = false;
std::atomic<int> tasks_done = 0;

/// As the destructor of a static object that LLVM makes in the middle of a call.
void expect_no_call() {
  for (int i = 0; i < 20; ++i) {
    if (is_compiling) _exit(1);
    std::this_thread::sleep_for(1ms);
  }
}

[[noreturn]] void exit_during_calls() {
  std::thread([] {
    for (bool is_first = true;; is_first = false) {
      const CompilerCall call;
      if (is_first) (void)std::atexit(expect_no_call);
      is_compiling = true;
      std::this_thread::sleep_for(20ms);
      is_compiling = false;
    }
  }).detach();
  while (!is_compiling) std::this_thread::yield();
  std::exit(0);
}

TEST_F(Exit, WaitsForTheCompilerAndHoldsBackLaterCalls) {
  EXPECT_EXIT(exit_during_calls(), ::testing::ExitedWithCode(0), "");
}

void submit_for_ever() {
  run_in_background(submit_for_ever);
  std::this_thread::sleep_for(1ms);
}

[[noreturn]] void exit_during_tasks() {
  alarm(30);
  for (int i = 0; i < 5; ++i) {
    run_in_background([] {
      std::this_thread::sleep_for(5ms);
      const CompilerCall call;
      ++tasks_done;
    });
  }
  submit_for_ever();
  (void)std::atexit([] { _exit(tasks_done); });
  std::exit(0);
}

TEST_F(Exit, FinishesTheTasksSoFarWhichMayCompile) {
  EXPECT_EXIT(exit_during_tasks(), ::testing::ExitedWithCode(5), "");
}

}  // namespace
}  // namespace tensorkiln
