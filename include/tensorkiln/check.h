#pragma once

#include <string>

#include "tensorkiln/tensor.h"

namespace tensorkiln::detail {

TENSORKILN_API std::string text_of(double value);
TENSORKILN_API std::string text_of(IntList values);
[[noreturn]] TENSORKILN_API void throw_failed_check(const char* condition, const char* file, int line,
                                                    const std::string& message);

template <typename T>
std::string message_part(const T& part) {
  if constexpr (std::is_same_v<T, DType>) {
    return std::string(dtype_name(part));
  } else if constexpr (std::is_same_v<T, char>) {
    return {part};
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(part);
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string(part);
  } else if constexpr (requires { part.str(); }) {
    return part.str();
  } else {
    return text_of(part);
  }
}

template <typename... Parts>
std::string join_message(const Parts&... parts) {
  std::string message;
  ((message += message_part(parts)), ...);
  return message;
}

}  // namespace tensorkiln::detail

/// Throws a tk::Error, in Python a ValueError, unless `condition` holds. The other arguments make the
/// message, and are evaluated only then: text, numbers, dtypes, devices and shapes.
#define TENSORKILN_CHECK(condition, ...)                                                       \
  ((condition) ? void()                                                                        \
               : ::tensorkiln::detail::throw_failed_check(#condition, __FILE_NAME__, __LINE__, \
                                                          ::tensorkiln::detail::join_message(__VA_ARGS__)))
