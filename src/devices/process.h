// No driver survives a fork, or the destructors that run at exit.
#pragma once

#include "os/fork.h"

namespace tensorkiln::drivers {

/// Call once a driver is loaded. `finish`, which must not throw, is called when the process exits.
void watch_process(void (*finish)());

/// Whether a driver may still be told to release what this process got from it.
class Lifetime {
 public:
  bool is_forked() const { return forks_ != fork_count(); }
  bool may_release() const;

 private:
  int forks_ = fork_count();
};

}  // namespace tensorkiln::drivers
