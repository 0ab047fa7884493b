// Names as UTF-8, which Python, Graphviz and protobuf's strings all need.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tensorkiln {

/// The bytes in the character at the front of `text`, which is not empty, or 0 if they do not make one.
std::size_t character_length(std::string_view text);

/// Each byte that is not part of a character becomes "\xNN".
std::string valid_utf8(std::string_view bytes);

}  // namespace tensorkiln
