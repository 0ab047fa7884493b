// The compiled halves of the templates that extensions use.
#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "os/thread_pool.h"
#include "tensor/tensor_impl.h"
#include "tensorkiln/check.h"
#include "tensorkiln/dispatch.h"
#include "tensorkiln/parallel.h"

namespace tensorkiln::detail {

void parallel_for(std::int64_t begin, std::int64_t end, std::int64_t grain, RangeFunction function,
                  void* context) {
  if (grain < 0) fail(ErrorKind::value, "parallel_for: the grain is {}, but cannot be negative", grain);
  if (end <= begin) return;
  std::int64_t length = 0;
  if (__builtin_sub_overflow(end, begin, &length)) {
    fail(ErrorKind::overflow, "parallel_for: the length of [{}, {}) does not fit in int64", begin, end);
  }
  grain = std::max<std::int64_t>(grain, 1);
  const std::int64_t chunks = (length - 1) / grain + 1;
  const auto cover = [&](std::int64_t first, std::int64_t last, int /*worker*/) {
    function(context, begin + first * grain, last == chunks ? end : begin + last * grain);
  };
  // What a chunk costs is unknown, so cancellation is polled after a fixed share of them.
  run_chunks(chunks, ThreadLimit::current(), cover, chunks / 256 + 1);
}

void throw_unhandled_dtype(DType dtype, const DType* handled, int count) {
  const std::string names = join(std::span(handled, handled + count), ", ", dtype_name);
  fail(ErrorKind::type, "dispatch: got {}, but the dtypes handled here are {}", dtype_name(dtype), names);
}

std::string text_of(double value) { return fmt::format("{}", value); }
std::string text_of(IntList values) { return list_text(values); }

void throw_failed_check(const char* condition, const char* file, int line, const std::string& message) {
  fail(ErrorKind::value, "{}{}`{}` is false at {}:{}", message, message.empty() ? "" : ": ", condition, file,
       line);
}

}  // namespace tensorkiln::detail
