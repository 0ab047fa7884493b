// Scatter and its relatives. Expressions check the indices and turn them into offsets, and a precompiled
// kernel applies the updates in order.
#include "expr/operation.h"
#include "ops/views.h"
#include "ops/window.h"

namespace tensorkiln::ops {
namespace {

/// Up to this many updates, a scatter is lowered to selects on each element. That fuses, and lets shape
/// computations be partially evaluated.
constexpr std::int64_t few_updates = 4;

/// Where updates go: `places` has a row-major position in the data's first `key_rank` axes for each.
struct Targets {
  expr::Tensor places;
  int key_rank;
};

/// `reduction` is "none", "add", "mul", "max" or "min". The updates' shape is that of the places, and then
/// that of the data's other axes.
expr::Tensor combine(const expr::Tensor& x, const Targets& to, const expr::Tensor& updates,
                     std::string_view reduction) {
  const Dim count = product(to.places.shape());
  if (!count.is_constant() || count.value() > few_updates) {
    return expr::host_call({reduction == "none" ? "scatter" : fmt::format("scatter_{}", reduction)},
                           {x, to.places, updates}, {{x.dtype(), x.shape()}})[0];
  }
  const Op op = reduction == "add"   ? Op::add
                : reduction == "mul" ? Op::mul
                : reduction == "max" ? Op::max
                                     : Op::min;
  const auto element = [&](const Indices& i) {
    const Dim place = flatten_index(Dims(i).first(to.key_rank), Dims(x.shape()).first(to.key_rank));
    PrimExpr value = x(i);
    for (std::int64_t u = 0; u < count.value(); ++u) {
      const Indices at = unflatten_index(u, to.places.shape());
      const PrimExpr update = updates(joined(at, Dims(i).subspan(to.key_rank)));
      value =
          select(eq(to.places(at), place), reduction == "none" ? update : apply(op, {value, update}), value);
    }
    return value;
  };
  return expr::compute(x.shape(), element, "scattered");
}

expr::Tensor mean_of(const expr::Tensor& x, const Targets& to, const expr::Tensor& updates) {
  // The sum is wide, so that it neither wraps nor overflows where the mean would not.
  const DType wide = is_float(x.dtype())       ? DType::float64
                     : itemsize(x.dtype()) < 8 ? DType::int64
                                               : x.dtype();
  const PrimExpr one = expr::make_constant(wide, 1);
  const expr::Tensor sums = combine(cast_to(wide, x), to, cast_to(wide, updates), "add");
  const expr::Tensor counts = combine(filled(joined(Dims(x.shape()).first(to.key_rank), {}), one), to,
                                      filled(to.places.shape(), one), "add");
  const auto element = [&](const Indices& i) {
    return cast(x.dtype(), apply(is_float(wide) ? Op::div : Op::floordiv,
                                 {sums(i), counts(Dims(i).first(to.key_rank))}));
  };
  return expr::compute(x.shape(), element, "mean");
}

expr::Tensor apply_updates(const Call& call, const Targets& to) {
  const expr::Tensor &x = call.input(0), &updates = call.input(2);
  if (x.dtype() != updates.dtype()) fail(ErrorKind::type, "data and updates must have the same dtype");
  std::string_view reduction = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "none") return combine(x, to, updates, reduction);
  if (is_complex(x.dtype()) ? reduction != "add" && reduction != "mul"
                            : x.dtype() == DType::bool_ && reduction == "mean") {
    fail(ErrorKind::type, "the reduction '{}' is not defined for {}", reduction, dtype_name(x.dtype()));
  }
  if (reduction == "mean") return mean_of(x, to, updates);
  if (x.dtype() == DType::bool_) reduction = reduction == "add" || reduction == "max" ? "max" : "min";
  const DType wide = arithmetic_type(x.dtype());
  return cast_to(x.dtype(), combine(cast_to(wide, x), to, cast_to(wide, updates), reduction));
}

PrimExpr index_on(const expr::Tensor& x, int axis, const PrimExpr& index) {
  return wrapped_index(index, x.shape()[axis], fmt::format("axis {} of data", axis));
}

expr::Tensor scatter_elements(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = input_of_rank(call, 1, x.rank());
  input_of_shape(call, 2, integer_input(call, 1).shape());
  const int axis = indexed_axis(call);
  const auto place = [&](const Indices& i) {
    return index_on(x, axis, indices(i)) * row_major_strides(x.shape())[axis] +
           flatten_index(with(i, axis, 0), x.shape());
  };
  return apply_updates(call, {expr::compute(indices.shape(), place, "places"), x.rank()});
}

expr::Tensor scatter_nd(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = integer_input(call, 1, 1);
  const Dim depth = call.shape_env.simplify(indices.shape().back());
  // The rank of the updates says what the length of an index must be.
  const int key_rank = depth.is_constant()
                           ? static_cast<int>(std::min<std::int64_t>(depth.value(), x.rank() + 1))
                           : indices.rank() - 1 + x.rank() - call.input(2).rank();
  constexpr std::string_view unfit = "the last size of indices does not fit the ranks of data and updates";
  if (key_rank < 0 || key_rank > x.rank()) fail(ErrorKind::value, "{}", unfit);
  call.shape_env.require_equal(depth, key_rank, unfit);
  const Shape outer(indices.shape().begin(), indices.shape().end() - 1);
  input_of_shape(call, 2, joined(outer, Dims(x.shape()).subspan(key_rank)));
  const auto place = [&](const Indices& u) {
    PrimExpr position = 0;
    for (int k = 0; k < key_rank; ++k)
      position = position * x.shape()[k] + index_on(x, k, indices(joined(u, Shape{k})));
    return position;
  };
  return apply_updates(call, {expr::compute(outer, place, "places"), key_rank});
}

expr::Tensor max_unpool(Call& call) {
  const expr::Tensor &x = input_of_least_rank(call, 0, 3), &offsets = input_of_shape(call, 1, x.shape());
  const std::vector<std::int64_t> kernel = axis_attribute(call, "kernel_shape", x.rank() - 2, 1);
  Shape shape = x.shape();
  int axis = 2;
  for (const Slide& s : read_slides(call, Shape(kernel.begin(), kernel.end()))) {
    shape[axis] = (shape[axis] - 1) * s.stride + s.span() - s.before - s.after;
    ++axis;
  }
  if (call.has_input(2)) shape = call.values(2);
  shape = as_shape(call, shape, "the output would have a negative size");
  const expr::Tensor places = map(
      offsets, [&](const PrimExpr& at) { return checked_index(at, product(shape), "the output"); }, "places");
  return combine(filled(shape, expr::make_constant(x.dtype(), 0)), {places, static_cast<int>(shape.size())},
                 x, "none");
}

expr::Tensor tensor_scatter(Call& call) {
  shared_dtype(call, 0, 2);
  const expr::Tensor& cache = input_of_least_rank(call, 0, 2);
  const int axis = to_axis(call.integer("axis", -2), cache.rank());
  if (axis == 0) fail(ErrorKind::value, "axis must not be the batch's");
  const Dim capacity = cache.shape()[axis], length = input_of_rank(call, 1, cache.rank()).shape()[axis];
  const expr::Tensor& update = input_of_shape(call, 1, with(cache.shape(), axis, length));
  call.shape_env.require_le(length, capacity, "update is longer than past_cache");
  const bool circular = call.choice("mode", {"linear", "circular"}) == "circular";
  const auto element = [&](const Indices& i) {
    const PrimExpr start =
        call.has_input(2) ? input_of_shape(call, 2, Shape{cache.shape()[0]})(i[0]) : PrimExpr(0);
    const PrimExpr at =
        circular ? apply(Op::floormod, {i[axis] - cast(DType::int64, start), capacity})
                 : i[axis] - checked_index(start, capacity - length + 1, "the places where update fits");
    return only_where(in_range(at, 0, length), [&] { return update(with_index(i, axis, at)); }, cache(i));
  };
  return expr::compute(cache.shape(), element, "cache");
}

}  // namespace

void define_scatters(Table& table) {
  constexpr std::string_view ports = "data indices updates -> output";
  table.add({"Scatter", 9, ports, "axis"}, scatter_elements);
  table.add({"ScatterElements", 11, ports, "axis reduction"}, scatter_elements);
  table.add({"ScatterND", 11, ports, "reduction"}, scatter_nd);
  table.add({"MaxUnpool", 9, "X I output_shape? -> output", "kernel_shape pads strides"}, max_unpool);
  table.add({"TensorScatter", 24, "past_cache update write_indices? -> present_cache", "axis mode"},
            tensor_scatter);
}

}  // namespace tensorkiln::ops
