// The process's one pool of worker threads.
#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "tensorkiln/threads.h"

namespace tensorkiln {

inline constexpr int max_threads = 256;

/// Does chunks [first, last). `worker` is below the call's thread limit, and no two threads of one call
/// share it, so it can pick a scratch buffer.
using ChunkFunction = FunctionRef<void(std::int64_t first, std::int64_t last, int worker)>;

/// Covers chunks [0, count) on at most `thread_limit` threads, the caller among them, and allocates nothing.
///
/// Each thread starts on its own contiguous share, so neighbouring chunks meet in one cache, and then takes
/// from the far end of the others' shares. A call made while the pool is busy, from a chunk or from another
/// thread, runs on its caller. The first exception cancels the chunks not yet started and is rethrown.
/// Every chunk starts in the default floating-point mode, whatever the caller's is.
///
/// `function` gets at most `most_at_once` chunks, and if that is not all of them, cancellation is polled in
/// between. It may also poll for itself, on any thread.
void run_chunks(std::int64_t count, int thread_limit, ChunkFunction function,
                std::int64_t most_at_once = INT64_MAX);

/// What debuggers and `top` show, in at most 15 characters.
void name_this_thread(const char* name) noexcept;

/// While one lives, `parallel_for` and copies on this thread use at most that many threads.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

  static int current();

 private:
  int outer_;
};

}  // namespace tensorkiln
