// Text for messages and names: lists, and UTF-8.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tensorkiln {

/// The text of each item, with a separator between them.
template <typename Range, typename Spell = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", Spell spell = {}) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += std::invoke(spell, item);
    first = false;
  }
  return text;
}

/// "'a', 'b'", or "none".
template <typename Range, typename Name = std::identity>
std::string quoted_list(const Range& items, Name name = {}) {
  if (std::empty(items)) return "none";
  return "'" + join(items, "', '", name) + "'";
}

/// The bytes in the UTF-8 character at the front of `text`, which is not empty, or 0 if they do not make one.
std::size_t character_length(std::string_view text);

/// Each byte that is not part of a character becomes "\xNN". Python, Graphviz and protobuf accept only UTF-8.
std::string valid_utf8(std::string_view bytes);

}  // namespace tensorkiln
