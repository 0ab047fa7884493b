// NumPy's indexing, with bounds that may be symbolic.
#pragma once

#include <optional>

#include "frontends/array/operands.h"
#include "tensor/subscript.h"

namespace tensorkiln::array {

struct Selector {
  Subscript::Kind kind = Subscript::Kind::slice;
  std::optional<Dim> start{};  ///< Also the index.
  std::optional<Dim> stop{};
  std::int64_t step = 1;
  Operand array{};  ///< Indices or a mask. If it is defined, the rest is ignored.
};

/// `x[items]`. It is traced if any part is. Otherwise it is a view, or with an array among the items a copy.
TENSORKILN_API Operand subscript(const Operand& x, std::span<const Selector> items);
/// `x[items] = value`, where nothing is traced. An element that is selected twice takes the later value.
TENSORKILN_API void assign(const Tensor& x, std::span<const Selector> items, const Tensor& value);

/// `subscript`, where no item is an array.
Operand basic_subscript(const Operand& x, std::span<const Selector> items);
/// `x[:, :, start:stop]`, on that axis.
Operand slice_along(const Operand& x, int axis, std::optional<Dim> start, std::optional<Dim> stop);

}  // namespace tensorkiln::array
