// Functions that repeat, rotate, mask or difference the elements of a tensor.
#include <algorithm>

#include "expr/compute.h"
#include "frontends/array/common.h"
#include "frontends/array/subscript.h"
#include "ops/common.h"
#include "ops/selection.h"
#include "ops/views.h"
#include "tensor/tensor_impl.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::array {
namespace {

Operand broadcast(const Operand& x, const Shape& shape) { return invoke("broadcast_to", {x}, {}, shape); }

Operands call_broadcast_arrays(Request& request) {
  for (Operand& x : request.operands) settle(std::span(&x, 1), dtype_of_operand(x));
  if (request.is_traced()) return request.compute_all(request.operands.size());
  Ints shape;
  for (const Operand& x : request.operands) {
    if (!broadcast_into(shape, x.tensor().shape())) fail(ErrorKind::value, "the shapes do not broadcast");
  }
  Operands results;
  for (const Operand& x : request.operands) results.emplace_back(x.tensor().broadcast_to(shape));
  return results;
}

Tensors broadcast_arrays(Call& call) {
  Shape shape;
  for (const expr::Tensor& x : call.inputs()) shape = ops::broadcast_shapes(call, shape, x.shape());
  Tensors results;
  for (const expr::Tensor& x : call.inputs()) results.push_back(stretched(call, x, shape, "an array"));
  return results;
}

Operands meshgrid(Request& request) {
  const auto indexing = request.get<std::string>("indexing", "xy");
  if (indexing != "xy" && indexing != "ij")
    fail(ErrorKind::value, "indexing is '{}', expected 'xy' or 'ij'", indexing);
  const int count = static_cast<int>(request.operands.size());
  Operands lines;
  for (const Operand& x : request.operands) {
    if (rank_of(x) > 1) fail(ErrorKind::value, "each array must have one axis");
    const int k = static_cast<int>(lines.size()), axis = indexing == "xy" && count > 1 && k < 2 ? 1 - k : k;
    lines.push_back(reshaped(x, with(Shape(count, 1), axis, product(shape_of(x)))));
  }
  Operands grids = detail::call_function("broadcast_arrays", std::move(lines));
  for (Operand& grid : grids) grid = copy_of(grid);
  return grids;
}

/// `x` with each axis `counts` times as long: by repeating it as a whole, or else each of its elements.
Operand lengthened(const Operand& x, const Shape& shape, const Shape& counts, bool as_whole) {
  Shape from, to, result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& count = counts[axis];
    if (provably_lt(count, 0)) fail(ErrorKind::value, "the count {} is negative", count.str());
    from.push_back(shape[axis]);
    to.push_back(shape[axis]);
    result.push_back(shape[axis] * count);
    if (count == 1) continue;
    from.insert(from.end() - (as_whole ? 1 : 0), 1);
    to.insert(to.end() - (as_whole ? 1 : 0), count);
  }
  return reshaped(copy_of(broadcast(reshaped(x, from), to)), result);
}

Operands tile(Request& request) {
  Shape shape = shape_of(request.operands[0]), counts(request.sizes.begin(), request.sizes.end());
  for (Shape* list : {&shape, &counts})
    list->insert(list->begin(), std::max(shape.size(), counts.size()) - list->size(), 1);
  return {lengthened(request.operands[0], shape, counts, true)};
}

/// A symbolic count is a size, and any other an operand.
Operands call_repeat(Request& request) {
  const Operand x = request.has("axis") ? request.operands[0] : flattened(request.operands[0]);
  const int axis = request.has("axis") ? request.axis(0) : 0;
  const Shape shape = shape_of(x);
  const auto uniformly = [&](const Dim& count) {
    return lengthened(x, shape, with(Shape(shape.size(), 1), axis, count), false);
  };
  if (!request.sizes.empty()) return {uniformly(request.sizes[0])};
  Operand counts = request.operands[1];
  if (!counts.defined()) fail(ErrorKind::type, "repeats is missing");
  if (const Tensor& one = counts.tensor();
      one.defined() && one.ndim() <= 1 && one.numel() == 1 && is_integer(one.dtype()))
    return {uniformly(one.item<std::int64_t>())};
  // An empty list has no dtype of its own.
  if (product(shape_of(counts)) == 0) counts = cast(counts, DType::int64);
  return {request.on({x, counts}).compute({{"axis", axis}})};
}

expr::Tensor repeat(Call& call) {
  const auto axis = static_cast<int>(call.integer("axis"));
  const expr::Tensor counts = ops::cast_to(DType::int64, ops::integer_input(call, 1));
  return ops::repeat(call, call.input(0), axis,
                     stretched(call, counts, {call.input(0).shape()[axis]}, "repeats"));
}

// Rotations

Operand rolled(const Request& request, const Operand& x, int axis, const Dim& shift) {
  const Dim size = shape_of(x)[axis], moved = mod(shift, max(size, 1)), cut = size - moved;
  // Joined slices would have a size that no proof shows to be the same.
  return request.on({x, size_operand(shift)}).trace([&](Call& call) {
    const expr::Tensor& source = call.input(0);
    const auto piecewise = [&](const expr::Indices& i) {
      return expr::by_piece(i[axis], Shape{0, moved}, [&](std::size_t piece) {
        return source(with(i, axis, piece == 0 ? i[axis] + cut : i[axis] - moved));
      });
    };
    return moved == 0 ? source : expr::compute(source.shape(), piecewise, "rolled");
  });
}

/// Copies each of the blocks that the shifts of `axis` and those after it cut the source into.
void copy_rolled(const Tensor& target, const Tensor& source, const Ints& shifts, int axis) {
  if (axis == source.ndim()) return target.copy_from(source);
  if (shifts[axis] == 0) return copy_rolled(target, source, shifts, axis + 1);
  const std::int64_t size = source.size(axis), moved = shifts[axis];
  copy_rolled(target.slice(axis, 0, moved), source.slice(axis, size - moved, size), shifts, axis + 1);
  copy_rolled(target.slice(axis, moved, size), source.slice(axis, 0, size - moved), shifts, axis + 1);
}

/// A shift for each axis. One that is named twice is shifted twice.
Operand rolled(const Request& request, Operand x, const Ints& axes, const Shape& shifts) {
  if (!x.is_traced() && std::ranges::all_of(shifts, &Dim::is_constant)) {
    const Tensor& source = x.tensor();
    Ints moved(source.ndim());
    for (std::size_t k = 0; k < axes.size(); ++k) {
      const int axis = ops::to_axis(axes[k], source.ndim());
      const std::int64_t size = source.numel() == 0 ? 1 : source.size(axis);
      moved[axis] = mod(mod(shifts[k], size) + moved[axis], size).value();
    }
    const Tensor result = empty_like(source);
    copy_rolled(result, source, moved, 0);
    return result;
  }
  for (std::size_t k = 0; k < axes.size(); ++k)
    x = rolled(request, x, ops::to_axis(axes[k], rank_of(x)), shifts[k]);
  return x;
}

Operands roll(Request& request) {
  const Operand& x = request.operands[0];
  Ints axes = request.integers("axis", {0});
  Shape shifts(request.sizes.begin(), request.sizes.end());
  if (shifts.size() == 1) shifts.resize(axes.size(), Dim(shifts[0]));
  if (axes.size() == 1) axes.resize(shifts.size(), std::int64_t{axes[0]});
  if (axes.size() != shifts.size())
    fail(ErrorKind::value, "there are {} shifts for {} axes", shifts.size(), axes.size());
  if (request.has("axis")) return {rolled(request, x, axes, shifts)};
  return {reshaped(rolled(request, flattened(x), axes, shifts), shape_of(x))};
}

/// Moves the zero frequency to the middle of each axis, or with a `direction` of -1 back.
Body centring(int direction) {
  return [direction](Request& request) -> Operands {
    const Shape shape = shape_of(request.operands[0]);
    const ops::Axes all = ops::axis_range(0, request.rank());
    const Ints axes = request.integers("axes", Ints(all.begin(), all.end()));
    Shape shifts;
    for (const std::int64_t axis : axes)
      shifts.push_back(direction * floordiv(shape[ops::to_axis(axis, request.rank())], 2));
    return {rolled(request, request.operands[0], axes, shifts)};
  };
}

// Triangles

Operands call_triangle(Request& request) {
  if (request.rank() < 2) fail(ErrorKind::value, "x must have at least 2 axes");
  if (request.is_traced()) return {request.compute()};
  const Tensor matrices = around_axis(request.tensor(), request.rank() - 2);
  return {reshaped(request.on({matrices, request.operands[1]}).compute(), shape_of(request.operands[0]))};
}

Formula triangle(bool is_upper) {
  return [is_upper](Call& call) {
    const expr::Tensor& x = call.input(0);
    const PrimExpr k = diagonal_offset(call, 1);
    const auto element = [&](const expr::Indices& i) {
      const auto is_kept = [&](const Dim& column) {
        const PrimExpr diagonal = column - i[i.size() - 2];
        return is_upper ? ge(diagonal, k) : le(diagonal, k);
      };
      // A row with nothing kept is not read.
      const PrimExpr zero = expr::make_constant(x.dtype(), 0);
      return ops::only_where(
          is_kept(is_upper ? x.shape().back() - 1 : 0), [&] { return select(is_kept(i.back()), x(i), zero); },
          zero);
    };
    return expr::compute(x.shape(), element, "triangle");
  };
}

// Differences

Operands diff(Request& request) {
  const int axis = request.axis(-1);
  const auto order = request.get<std::int64_t>("n", 1);
  if (order < 0) fail(ErrorKind::value, "n is {}, expected at least 0", order);
  if (order == 0) return {copy_of(request.operands[0])};
  settle(request.operands, promote(request.operands));
  Operand x = request.operands[0];
  Operands parts;
  for (const Operand& part : {request.operands[1], x, request.operands[2]}) {
    if (part.defined())
      parts.push_back(rank_of(part) > 0 ? part : broadcast(part, with(shape_of(x), axis, 1)));
  }
  if (parts.size() > 1) x = invoke("concat", std::move(parts), {{"axis", axis}});
  for (std::int64_t k = 0; k < order && (k == 0 || shape_of(x)[axis] != 0); ++k)
    x = along_axis(request, {x}, axis);
  return {x};
}

expr::Tensor first_difference(Call& call) {
  const expr::Tensor& x = call.input(0);
  const auto axis = static_cast<int>(call.integer("axis"));
  const Dim count = call.shape_env.simplify(max(x.shape()[axis] - 1, 0));
  return use_operator(call, x.dtype() == DType::bool_ ? "Xor" : "Sub",
                      {ops::slice_axis(x, axis, 1, count), ops::slice_axis(x, axis, 0, count)});
}

}  // namespace

void define_rearranging(FunctionTable& table) {
  table.add_several("broadcast_arrays", "arrays*", call_broadcast_arrays, broadcast_arrays);
  table.add("diff", "x prepend? append?", diff, "axis", first_difference);
  table.add("fftshift", "x shift?", centring(1));
  table.add("ifftshift", "x shift?", centring(-1));
  table.add("meshgrid", "arrays*", meshgrid);
  table.add("repeat", "x repeats?", call_repeat, "axis", repeat);
  table.add("roll", "x shift?", roll);
  table.add("tile", "x", tile);
  table.add("tril", "x k", call_triangle, "", triangle(false));
  table.add("triu", "x k", call_triangle, "", triangle(true));
}

}  // namespace tensorkiln::array

std::vector<std::int64_t> tensorkiln::broadcast_shapes(const std::vector<Integers>& shapes) {
  std::vector<std::int64_t> result;
  for (const Integers& shape : shapes) {
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }))
      fail(ErrorKind::value, "broadcast_shapes: {} has a negative size", list_text(shape));
    if (const std::vector so_far = result; !array::broadcast_into(result, shape))
      fail(ErrorKind::value, "broadcast_shapes: {} does not broadcast with {}", list_text(shape),
           list_text(so_far));
  }
  return result;
}
