#pragma once

#include <cstdint>

#include "tensorkiln/threads.h"

namespace tensorkiln {

namespace detail {
using RangeFunction = void (*)(void* context, std::int64_t first, std::int64_t last);
TENSORKILN_API void parallel_for(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                 RangeFunction function, void* context);
}  // namespace detail

/// Calls `function(first, last)` on the library's threads, for ranges that together cover [begin, end) once.
/// All but the last have at least `grain` indices. A nested call runs on its caller. The first exception
/// stops new ranges from starting, and is rethrown here.
template <typename F>
void parallel_for(std::int64_t begin, std::int64_t end, std::int64_t grain, F&& function) {
  auto call = [&](std::int64_t first, std::int64_t last) { function(first, last); };
  detail::parallel_for(
      begin, end, grain,
      [](void* context, std::int64_t first, std::int64_t last) {
        (*static_cast<decltype(call)*>(context))(first, last);
      },
      &call);
}

}  // namespace tensorkiln
