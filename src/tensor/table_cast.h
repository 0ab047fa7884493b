// Casts of the one-byte dtypes that have no C++ type, by looking up what `cast_element` gives.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

class TableCast {
 public:
  TableCast() = default;
  /// From such a dtype to its `arithmetic_type`; or to it, from uint8, float32 or float64.
  TableCast(DType from, DType to);

  void operator()(std::byte* target, const std::byte* source, std::int64_t count) const {
    loop_(target, source, count, table_);
  }

 private:
  void (*loop_)(std::byte* target, const std::byte* source, std::int64_t count,
                const std::byte* table) = nullptr;
  const std::byte* table_ = nullptr;
};

}  // namespace tensorkiln
