// Shapes and lists of indices, with one item more, fewer or changed.
#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "tensorkiln/dim.h"

namespace tensorkiln {

template <typename T>
std::vector<T> prefixed(const std::type_identity_t<T>& first, std::vector<T> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

/// All but the first.
inline std::vector<Dim> tail(std::span<const Dim> list) { return {list.begin() + 1, list.end()}; }

/// `list` with another value at one position.
template <typename T>
std::vector<T> with(std::vector<T> list, std::size_t position, const std::type_identity_t<T>& value) {
  list[position] = value;
  return list;
}

}  // namespace tensorkiln
