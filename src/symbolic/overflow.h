// Attempts at symbolic arithmetic that may leave int64.
#pragma once

#include "tensorkiln/error.h"

namespace tensorkiln {

/// The attempt's result, or an empty one. A step of a proof that overflows is no mistake of the user's: the
/// proof has just failed.
template <typename Attempt>
auto unless_it_overflows(Attempt attempt) -> decltype(attempt()) {
  try {
    return attempt();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::overflow) throw;
    return {};
  }
}

}  // namespace tensorkiln
