// Writing at indices that are themselves a tensor. An expression can only read, so each place searches the
// updates for those that name it.
#include "ops/views.h"
#include "ops/window.h"

namespace tensorkiln::ops {
namespace {

constexpr std::string_view search_limit = "Time is places × updates that could reach each";

struct Updates {
  /// How many could reach one element.
  Dim count;
  /// The leading axes of the data, which decide whether an update reaches an element.
  int key_rank;
  FunctionRef<PrimExpr(Dims key, const Dim& update)> reaches;
  FunctionRef<PrimExpr(Dims element, const PrimExpr& update)> value;
};

expr::Tensor apply_updates(const expr::Tensor& x, const Updates& updates, std::string_view reduction) {
  const auto key_of = [&](Dims i) { return i.first(updates.key_rank); };
  const Shape keys = joined(key_of(x.shape()), {});
  const Dim u = expr::reduce_axis(updates.count);
  if (reduction == "none") {
    const expr::Tensor last = expr::compute(
        keys, [&](const Indices& key) { return reduce_max(select(updates.reaches(key, u), u, -1), {u}); },
        "last_update");
    const auto element = [&](const Indices& i) {
      const PrimExpr update = last(key_of(i));
      return only_where(ge(update, 0), [&] { return updates.value(i, update); }, x(i));
    };
    return expr::compute(x.shape(), element, "scattered");
  }

  const bool is_bool = x.dtype() == DType::bool_, adds = reduction == "add" || reduction == "mean";
  const Op op = reduction == "max" || (is_bool && adds) ? Op::max
                : reduction == "min" || is_bool         ? Op::min
                : adds                                  ? Op::add
                                                        : Op::mul;
  // A mean is divided before it is narrowed, so that its sum does not wrap.
  const DType dtype = reduction == "mean" && is_integer(x.dtype()) && itemsize(x.dtype()) < 8
                          ? DType::int64
                          : widen(x.dtype());
  const PrimExpr identity = op == Op::max   ? expr::lowest_value(dtype)
                            : op == Op::min ? expr::highest_value(dtype)
                                            : expr::make_constant(dtype, adds ? 0 : 1);
  const auto fold = [&](const Indices& i) {
    const PrimExpr term =
        only_where(updates.reaches(key_of(i), u), [&] { return cast(dtype, updates.value(i, u)); }, identity);
    return expr::reduce({term}, {u}, {identity},
                        [&](const Exprs& a, const Exprs& b) { return Exprs{apply(op, {a[0], b[0]})}; })[0];
  };
  const expr::Tensor folded = expr::compute(x.shape(), fold, "folded");
  expr::Tensor counts;
  if (reduction == "mean") {
    counts = expr::compute(
        keys, [&](const Indices& key) { return sum(cast(DType::int64, updates.reaches(key, u)), {u}); },
        "counts");
  }
  const auto element = [&](const Indices& i) {
    const PrimExpr total = apply(op, {cast(dtype, x(i)), folded(i)});
    if (!counts.defined()) return cast(x.dtype(), total);
    return cast(x.dtype(),
                apply(is_float(dtype) ? Op::div : Op::floordiv, {total, cast(dtype, counts(key_of(i)) + 1)}));
  };
  return expr::compute(x.shape(), element, "scattered");
}

std::string_view reduction_of(const Call& call) {
  if (call.input(0).dtype() != call.input(2).dtype())
    fail(ErrorKind::type, "data and updates must have the same dtype");
  return call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

expr::Tensor scatter_elements(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = input_of_rank(call, 1, x.rank());
  const expr::Tensor& updates = input_of_shape(call, 2, indices.shape());
  const int axis = to_axis(call.integer("axis", 0), x.rank());
  for (int k = 0; k < x.rank(); ++k) {
    if (k != axis) call.sizes.require_le(indices.shape()[k], x.shape()[k], "indices is larger than data");
  }
  const std::string what = fmt::format("axis {} of data", axis);
  const expr::Tensor places =
      embed(map(
                indices, [&](const PrimExpr& index) { return wrapped_index(index, x.shape()[axis], what); },
                "places"),
            with(x.shape(), axis, indices.shape()[axis]), Shape(x.rank()), -1);
  const auto reaches = [&](Dims key, const Dim& u) {
    return eq(places(with_index(key, axis, u)), key[axis]);
  };
  const auto value = [&](Dims i, const PrimExpr& u) { return updates(with_index(i, axis, u)); };
  return apply_updates(x, {indices.shape()[axis], x.rank(), reaches, value}, reduction_of(call));
}

/// Update `u` goes to the row-major position `places[u]` in the first `key_rank` axes of `x`.
expr::Tensor scatter_rows(const expr::Tensor& x, int key_rank, const expr::Tensor& places,
                          const expr::Tensor& rows, std::string_view reduction) {
  const auto reaches = [&](Dims key, const Dim& u) {
    return eq(places(u), flatten_index(key, Dims(x.shape()).first(key_rank)));
  };
  const auto value = [&](Dims i, const PrimExpr& u) {
    return rows(with_index(joined(Shape{0}, i.subspan(key_rank)), 0, u));
  };
  return apply_updates(x, {places.shape()[0], key_rank, reaches, value}, reduction);
}

expr::Tensor scatter_nd(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = integer_input(call, 1, 1);
  const Dim depth = call.sizes.simplify(indices.shape().back());
  if (!depth.is_constant() || depth.value() > x.rank()) {
    fail(ErrorKind::value, "the last size of indices must be a constant that fits the rank of data");
  }
  const int key_rank = static_cast<int>(depth.value());
  const Dims outer = Dims(indices.shape()).first(indices.rank() - 1), row = Dims(x.shape()).subspan(key_rank);
  const expr::Tensor rows =
      reshape(call, input_of_shape(call, 2, joined(outer, row)), joined(Shape{product(outer)}, row));
  const expr::Tensor tuples = reshape(call, indices, {product(outer), depth});
  const auto place = [&](const Indices& u) {
    PrimExpr position = 0;
    for (int k = 0; k < key_rank; ++k) {
      position = position * x.shape()[k] +
                 wrapped_index(tuples(u[0], k), x.shape()[k], fmt::format("axis {} of data", k));
    }
    return position;
  };
  return scatter_rows(x, key_rank, expr::compute({product(outer)}, place, "places"), rows,
                      reduction_of(call));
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
  for (Dim& size : shape) size = as_size(call, size, "the output would have a negative size");
  const Shape count = {product(x.shape())};
  const expr::Tensor places = map(
      reshape(call, offsets, count),
      [&](const PrimExpr& at) { return checked_index(at, product(shape), "the output"); }, "places");
  return scatter_rows(filled(shape, expr::make_constant(x.dtype(), 0)), static_cast<int>(shape.size()),
                      places, reshape(call, x, count), "none");
}

expr::Tensor tensor_scatter(Call& call) {
  shared_dtype(call, 0, 2);
  const expr::Tensor& cache = input_of_least_rank(call, 0, 2);
  const int axis = to_axis(call.integer("axis", -2), cache.rank());
  if (axis == 0) fail(ErrorKind::value, "axis must not be the batch's");
  const Dim capacity = cache.shape()[axis], length = input_of_rank(call, 1, cache.rank()).shape()[axis];
  const expr::Tensor& update = input_of_shape(call, 1, with(cache.shape(), axis, length));
  call.sizes.require_le(length, capacity, "update is longer than past_cache");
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
  table.add({"Scatter", 9, ports, "axis", search_limit}, scatter_elements);
  table.add({"ScatterElements", 11, ports, "axis reduction", search_limit}, scatter_elements);
  table.add({"ScatterND", 11, ports, "reduction", search_limit}, scatter_nd);
  table.add({"MaxUnpool", 9, "X I output_shape? -> output", "kernel_shape pads strides", search_limit},
            max_unpool);
  table.add({"TensorScatter", 24, "past_cache update write_indices? -> present_cache", "axis mode"},
            tensor_scatter);
}

}  // namespace tensorkiln::ops
