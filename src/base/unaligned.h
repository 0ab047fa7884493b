// Elements in memory that need not be aligned.
#pragma once

#include <cstdint>
#include <cstring>

namespace tensorkiln {

template <typename T>
T load_element(const void* array, std::int64_t index = 0) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(array) + index * std::int64_t{sizeof(T)},
              sizeof value);
  return value;
}

template <typename T>
void store_element(void* array, T value, std::int64_t index = 0) {
  std::memcpy(static_cast<char*>(array) + index * std::int64_t{sizeof(T)}, &value, sizeof value);
}

}  // namespace tensorkiln
