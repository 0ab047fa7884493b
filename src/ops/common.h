// What the definitions of most operators need.
#pragma once

#include <initializer_list>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "lower/call.h"
#include "ops/table.h"

namespace tensorkiln::ops {

using expr::Exprs;
using expr::Indices;
using expr::Op;
using expr::PrimExpr;
using graph::Call;
using graph::Tensors;

// Axes

using Axes = std::vector<int>;

/// A negative axis counts from the end.
int to_axis(std::int64_t axis, int rank);
/// The same for each, in the order given. None may repeat.
Axes to_axes(std::span<const std::int64_t> axes, int rank);
/// `first` to `end` - 1.
Axes axis_range(int first, int end);
bool contains(const Axes& axes, int axis);

// Lists of sizes or indices

using Dims = std::span<const Dim>;

std::vector<Dim> joined(Dims a, Dims b, Dims c = {});
/// Indices of which one may depend on data.
Exprs with_index(Dims indices, int position, const PrimExpr& index);
/// A `reduce_axis` for each extent.
std::vector<Dim> reduce_axes(Dims extents);

// Checks on inputs. Each returns the input.

const expr::Tensor& input_of_rank(const Call& call, std::size_t i, int rank);
const expr::Tensor& input_of_least_rank(const Call& call, std::size_t i, int rank);
const expr::Tensor& input_of_shape(Call& call, std::size_t i, Dims shape);
const expr::Tensor& float_input(const Call& call, std::size_t i, int least_rank = 0);
const expr::Tensor& integer_input(const Call& call, std::size_t i, int least_rank = 0);
/// Requires the inputs from `first` to `end` - 1 that are present to have one dtype, and returns it.
DType shared_dtype(const Call& call, std::size_t first = 0, std::size_t end = -1);

/// Whether an input is there and not empty. Some exporters write an empty tensor for one that is left out.
bool has_elements(const Call& call, std::size_t i);
/// The dtype that an attribute names. Absent or 0 gives `otherwise`.
DType dtype_attribute(const Call& call, std::string_view name, DType otherwise);
/// An attribute that must be at least 1.
std::int64_t positive_attribute(const Call& call, std::string_view name,
                                std::optional<std::int64_t> otherwise = {});
/// A value that must not be negative, to use as an extent.
Dim as_size(Call& call, const Dim& value, std::string_view what);
Shape as_shape(Call& call, Shape values, std::string_view what);

// Elements

using expr::widen;
PrimExpr zero_like(const PrimExpr& x);
/// `if_then_else(condition, inside(), outside)`, so the condition guards the reads that `inside` makes.
PrimExpr only_where(const PrimExpr& condition, FunctionRef<PrimExpr()> inside, const PrimExpr& outside);
PrimExpr truth(bool value);

// Tensors

expr::Tensor map(const expr::Tensor& x, FunctionRef<PrimExpr(const PrimExpr&)> function, std::string name);
expr::Tensor cast_to(DType dtype, const expr::Tensor& x);
using expr::filled;
/// The attribute `axis` of an operator whose input 1 has an index along it for some elements of input 0.
int indexed_axis(Call& call);
/// A constant with a copy of the values, cast to `dtype`.
template <std::ranges::contiguous_range Values, typename T = std::ranges::range_value_t<Values>>
expr::Tensor constant_of(const Values& values, IntList shape, std::string name, DType dtype = dtype_of<T>) {
  return expr::constant(
      from_blob(static_cast<const void*>(values.data()), shape, dtype_of<T>).to(dtype, {.copy = true}),
      std::move(name));
}

// NumPy's broadcasting, where a symbolic size may turn out to be 1

Shape broadcast_shapes(Call& call, Dims a, Dims b, std::string_view what = "the shapes do not broadcast");
/// Requires that `from`, the shape of `name`, broadcasts to `shape` without changing it.
void require_broadcasts(Call& call, Dims from, Dims shape, std::string_view name);
/// The same check for an input, which it returns.
const expr::Tensor& input_broadcast_to(Call& call, std::size_t i, Dims shape);

/// The indices into a tensor of shape `from`, for the element at `indices` of its broadcast to `to`.
Indices broadcast_indices(const Call& call, Dims from, Dims to, Dims indices);
PrimExpr read_broadcast(const Call& call, const expr::Tensor& x, Dims to, Dims indices);

/// `function` of the elements of the tensors, broadcast together.
expr::Tensor zip(Call& call, const Tensors& tensors, FunctionRef<PrimExpr(const Exprs&)> function,
                 std::string name);

// Decomposition: defining one operator in terms of others

/// The results of an operator of the default domain, in its newest meaning. An undefined input is left out.
Tensors delegate_all(Call& call, const std::string& type, Tensors inputs, Attributes attributes = {});

/// Its first result.
inline expr::Tensor delegate(Call& call, const std::string& type, Tensors inputs,
                             Attributes attributes = {}) {
  return delegate_all(call, type, std::move(inputs), std::move(attributes))[0];
}

/// The inputs at these positions, with an undefined tensor for one that is left out.
Tensors inputs_at(const Call& call, std::initializer_list<std::size_t> positions);

}  // namespace tensorkiln::ops
