// NumPy's basic indexing, with bounds that may be symbolic.
#pragma once

#include <optional>

#include "api/array/operands.h"
#include "core/subscript.h"

namespace tensorkiln::array {

struct Selector {
  Subscript::Kind kind = Subscript::Kind::slice;
  std::optional<Dim> start{};  ///< Also the index.
  std::optional<Dim> stop{};
  std::int64_t step = 1;
};

/// `x[items]`. For a tensor with data it is a view, and the bounds must be integers.
TENSORKILN_API Operand subscript(const Operand& x, std::span<const Selector> items);

}  // namespace tensorkiln::array
