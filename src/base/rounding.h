// Rounding counts and sizes up. They are not negative, nor near the end of their type.
#pragma once

namespace tensorkiln {

constexpr auto divide_up(auto count, auto unit) { return (count + unit - 1) / unit; }
constexpr auto round_up(auto count, auto unit) { return divide_up(count, unit) * unit; }

}  // namespace tensorkiln
