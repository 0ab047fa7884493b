// No driver survives a fork, or the destructors that run at exit.
#pragma once

namespace tensorkiln::drivers {

/// Call once a driver is loaded. `finish`, which must not throw, is called when the process exits.
void watch_process(void (*finish)());

/// Counts the forks between the first call of `watch_process` and this process.
int fork_depth();

/// Whether a driver may still be told to release what this process got from it.
class Lifetime {
 public:
  bool is_forked() const { return depth_ != fork_depth(); }
  bool may_release() const;

 private:
  int depth_ = fork_depth();
};

}  // namespace tensorkiln::drivers
