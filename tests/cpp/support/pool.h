// A fixture for tests that need a pool of a certain size, whatever the machine has.
#pragma once

#include <gtest/gtest.h>

#include "tensorkiln/threads.h"

namespace tensorkiln::support {

template <int threads>
class WithPoolOf : public ::testing::Test {
 protected:
  void SetUp() override { set_num_threads(threads); }
  void TearDown() override { set_num_threads(usual_); }

 private:
  int usual_ = get_num_threads();
};

}  // namespace tensorkiln::support
