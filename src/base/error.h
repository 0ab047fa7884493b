// Throwing errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include "tensorkiln/error.h"

namespace tensorkiln {

[[noreturn]] TENSORKILN_API void throw_formatted(ErrorKind kind, fmt::string_view format,
                                                 fmt::format_args args);
[[noreturn]] TENSORKILN_API void throw_broken_invariant(const char* condition, const char* file, int line);

/// Throws an Error. The message says what, where and with which values.
template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> format, const Args&... args) {
  throw_formatted(kind, format, fmt::make_format_args(args...));
}

}  // namespace tensorkiln

/// Checks an invariant of ours, in every build. A user's mistake gets `fail` instead.
#define TK_ASSERT(condition) \
  ((condition) ? void() : ::tensorkiln::throw_broken_invariant(#condition, __FILE_NAME__, __LINE__))
