// What the definitions of many array functions need.
#pragma once

#include "frontends/array/request.h"

namespace tensorkiln::array {

// For bodies

/// The first result of another function.
Operand invoke(std::string_view name, Operands operands, const Attributes& options = {},
               std::span<const Dim> sizes = {});
Operand reshaped(const Operand& x, const Shape& shape);
Operand flattened(const Operand& x);
/// Shares no elements with `x`, unless that is traced.
Operand copy_of(const Operand& x);
/// `x` with data as [the axes before `axis`, that one, those after], so that one kernel serves every rank.
Tensor around_axis(const Tensor& x, int axis);
/// The request's formula on operands of which it changes only one axis of the first, given to it as "axis".
Operand along_axis(const Request& request, Operands operands, int axis, Attributes attributes = {});
/// Throws unless each is known.
Ints integers_of(std::span<const Dim> sizes);
/// A size as an int64 operand, which a kernel takes at run time. It is traced if the size is symbolic.
Operand size_operand(const Dim& size);
/// `x`, which then relies on these conditions. One that is known to fail is an error now.
Operand guarded(const Operand& x, std::vector<Guard> guards);
/// Widens `shape` so that `other` broadcasts to it too. False if no shape would do.
bool broadcast_into(Ints& shape, IntList other);

// For formulas

/// An input that must be one integer, such as a size or an offset.
PrimExpr integer_scalar(const Call& call, std::size_t i);
/// The same for the number of a diagonal, limited so that sums of it do not overflow.
PrimExpr diagonal_offset(const Call& call, std::size_t i);
/// `x`, repeated to a shape that it must broadcast to.
expr::Tensor stretched(Call& call, const expr::Tensor& x, const Shape& shape, std::string_view name);

}  // namespace tensorkiln::array
