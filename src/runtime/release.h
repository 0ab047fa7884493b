// Which sources this library was built from. cmake/release.cmake generates the definition.
#pragma once

#include <string_view>

namespace tensorkiln {

/// As in "0.1.0+3f9c2a7be014". Saved code runs only in the release that compiled it.
std::string_view release();

}  // namespace tensorkiln
