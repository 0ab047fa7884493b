// Exiting while other threads work.
//
// `exit` destroys static objects while other threads run on. This library has none to destroy, nor has an
// LLVM that is linked into it. NVRTC and a shared LLVM do, so `exit` first waits for the calls into those,
// and holds back new ones.
#pragma once

#include "base/function_ref.h"
#include "tensorkiln/export.h"

namespace tensorkiln {

/// While one lives, this thread may use LLVM or NVRTC. It has a `ForkGuard`, whose rules apply. They do not
/// nest.
class CompilerCall {
 public:
  enum class Statics { kept, destroyed_at_exit };

  /// If the compiler's static objects are destroyed, `exit` waits for the call. Once the process is exiting,
  /// this then sleeps, and the process normally ends meanwhile. If it does not, something may be joining this
  /// thread, so this returns, or throws if it is too late.
  explicit CompilerCall(Statics statics = Statics::destroyed_at_exit);
  ~CompilerCall();
  CompilerCall(const CompilerCall&) = delete;
  CompilerCall& operator=(const CompilerCall&) = delete;

  /// Runs `work`, which may block or call Python, outside this thread's call if it has one. Under any other
  /// `ForkGuard` it does nothing.
  static void step_outside(FunctionRef<void()> work);
};

TENSORKILN_API bool is_main_thread() noexcept;

/// On the main thread, has `exit` wait before it destroys anything at all. Loading the library does this, so
/// it is needed only if another thread did that.
TENSORKILN_API void watch_for_exit() noexcept;

}  // namespace tensorkiln
