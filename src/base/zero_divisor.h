// How an integer division by zero is reported.
#pragma once

#include <cstdint>
#include <string>

namespace tensorkiln {

/// A kernel gives this in place of an axis's size, to say that the check that failed was of a divisor.
inline constexpr std::int64_t zero_divisor = -1;

/// `divisor` is the label of the check.
inline std::string zero_divisor_message(const std::string& divisor) {
  return "integer division by zero: there is a 0 in " + divisor;
}

}  // namespace tensorkiln
