// Operators that sort, or whose result has a size that depends on data. A precompiled kernel finds the
// positions, and expressions do the rest.
#include "ops/selection.h"

#include <algorithm>

#include "expr/complex.h"
#include "expr/operation.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

using expr::host_call;

expr::Tensor flattened(Call& call, const expr::Tensor& x) { return reshape(call, x, {product(x.shape())}); }

/// The only element of `count`, as a data-dependent size.
Dim counted(Call& call, const expr::Tensor& count) {
  return max(call.shape_env.value(count(Indices(count.shape().size()))), 0);
}

/// NonZero: the indices of the true elements, with the shape [rank, count].
expr::Tensor true_positions(Call& call, const expr::Tensor& mask) {
  const Over all(mask.shape(), axis_range(0, mask.rank()));
  const Dim count = counted(call, all.reduce(expr::sum, cast_to(DType::int64, mask), "count"));
  return host_call({"true_positions"}, {mask}, {{DType::int64, {mask.rank(), count}}})[0];
}

/// The slices of `x` along `axis` at `position(0)` to `position(count - 1)`.
expr::Tensor take(const expr::Tensor& x, int axis, const Dim& count,
                  FunctionRef<PrimExpr(const Dim&)> position) {
  const std::string what = fmt::format("axis {} of the input", axis);
  const auto element = [&](const Indices& i) {
    return x(with_index(i, axis, checked_index(position(i[axis]), x.shape()[axis], what)));
  };
  return expr::compute(with(x.shape(), axis, count), element, "taken");
}

expr::Tensor non_zero(Call& call) {
  // ONNX Runtime takes a scalar as a list of one.
  const expr::Tensor list = call.input(0).rank() == 0 ? flattened(call, call.input(0)) : call.input(0);
  return true_positions(call, map(list, [](const PrimExpr& x) { return ne(x, zero_like(x)); }, "mask"));
}

expr::Tensor compress(Call& call) {
  const expr::Tensor x = call.has("axis") ? call.input(0) : flattened(call, call.input(0));
  const int axis = to_axis(call.integer("axis", 0), x.rank());
  // ONNX Runtime ignores the part of a condition that is past the end of the axis.
  const expr::Tensor& given = input_of_rank(call, 1, 1);
  const expr::Tensor condition =
      slice_axis(given, 0, 0, call.shape_env.simplify(min(given.shape()[0], x.shape()[axis])));
  const expr::Tensor positions = true_positions(call, cast_to(DType::bool_, condition));
  return take(x, axis, positions.shape()[1], [&](const Dim& k) { return positions(0, k); });
}

/// In a type that kernels compare.
expr::Tensor comparable(const expr::Tensor& x) {
  if (is_complex(x.dtype())) fail(ErrorKind::type, "complex numbers have no order");
  return cast_to(arithmetic_type(x.dtype()), x);
}

Tensors top_k(Call& call) {
  const DType dtype = call.input(0).dtype();
  const expr::Tensor x = comparable(call.input(0));
  const int axis = to_axis(call.integer("axis", -1), x.rank());
  const Dim k = as_size(call, call.version() < 10 ? call.integer("k") : call.value(1), "K is negative");
  call.shape_env.require_le(k, x.shape()[axis], "K is larger than the axis");
  const Shape shape = with(x.shape(), axis, k);
  const Tensors best = host_call({"top_k", {{"axis", axis}, {"largest", call.flag("largest", true)}}}, {x},
                                 {{x.dtype(), shape}, {DType::int64, shape}});
  return {cast_to(dtype, best[0]), best[1]};
}

/// A matrix with a row for each slice of `x` along `axis`, in a type that kernels compare.
expr::Tensor slices_as_rows(Call& call, const expr::Tensor& x, int axis) {
  expr::Tensor rows = move_axis(x, axis, 0);
  if (is_complex(x.dtype())) {
    const auto part = [&](const Indices& i) {
      const PrimExpr z = rows(Dims(i).first(x.rank()));
      return select(expr::eq(i.back(), 0), expr::real_part(z), expr::imag_part(z));
    };
    rows = expr::compute(joined(rows.shape(), Shape{2}), part, "parts");
  }
  return reshape(call, cast_to(arithmetic_type(rows.dtype()), rows),
                 {rows.shape()[0], product(Dims(rows.shape()).subspan(1))});
}

Tensors unique_slices(Call& call) {
  const expr::Tensor x = call.has("axis") ? call.input(0) : flattened(call, call.input(0));
  return unique(call, x, to_axis(call.integer("axis", 0), x.rank()), {.sorted = call.flag("sorted", true)});
}

Tensors non_max_suppression(Call& call) {
  const expr::Tensor scores = cast_to(DType::float32, input_of_rank(call, 1, 3));
  const Shape& s = scores.shape();
  const expr::Tensor given = cast_to(DType::float32, input_of_shape(call, 0, Shape{s[0], s[2], 4}));
  const auto corner = [&](const Indices& i) {
    const PrimExpr a = given(i[0], i[1], mod(i[2], 2)), b = given(i[0], i[1], mod(i[2], 2) + 2);
    const PrimExpr is_low = expr::lt(i[2], 2);
    return call.flag("center_point_box") ? select(is_low, a - b / 2, a + b / 2)
                                         : select(is_low, minimum(a, b), maximum(a, b));
  };
  const auto setting = [&](std::size_t i, DType dtype) {
    return has_elements(call, i) ? cast(dtype, call.scalar(i)) : expr::make_constant(dtype, 0);
  };
  const Dim most = max(call.shape_env.value(minimum(maximum(setting(2, DType::int64), 0), s[2])), 0);
  Tensors operands = {expr::compute(given.shape(), corner, "corners"), scores, filled({}, most),
                      filled({}, setting(3, DType::float32))};
  if (has_elements(call, 4)) operands.push_back(filled({}, setting(4, DType::float32)));
  const Tensors kept =
      host_call({"suppress"}, operands, {{DType::int64, {}}, {DType::int64, {s[0] * s[1] * most, 3}}});
  return {slice_axis(kept[1], 0, 0, counted(call, kept[0]))};
}

}  // namespace

expr::Tensor sort(const expr::Tensor& x, int axis, bool descending) {
  const expr::Tensor wide = comparable(x);
  return cast_to(x.dtype(), host_call({"sort", {{"axis", axis}, {"descending", descending}}}, {wide},
                                      {{wide.dtype(), x.shape()}})[0]);
}

expr::Tensor argsort(const expr::Tensor& x, int axis, bool descending) {
  return host_call({"argsort", {{"axis", axis}, {"descending", descending}}}, {comparable(x)},
                   {{DType::int64, x.shape()}})[0];
}

expr::Tensor search_sorted(Call& call, const expr::Tensor& sorted, const expr::Tensor& values, bool right) {
  TK_ASSERT(sorted.dtype() == values.dtype() && sorted.rank() > 0);
  constexpr std::string_view unfit = "each sorted row needs its own row of values";
  if (sorted.rank() > 1 && values.rank() != sorted.rank()) fail(ErrorKind::value, "{}", unfit);
  for (int axis = 0; axis + 1 < sorted.rank(); ++axis)
    call.shape_env.require_equal(sorted.shape()[axis], values.shape()[axis], unfit);
  return host_call({"search_sorted", {{"right", right}}}, {comparable(sorted), comparable(values)},
                   {{DType::int64, values.shape()}})[0];
}

expr::Tensor is_in(const expr::Tensor& values, const expr::Tensor& list) {
  TK_ASSERT(values.dtype() == list.dtype() && list.rank() == 1);
  const expr::Tensor wide = comparable(values);
  expr::Tensor found = host_call({"is_in"}, {wide, comparable(list)}, {{DType::bool_, values.shape()}})[0];
  if (!is_float(wide.dtype())) return found;
  return expr::compute(
      values.shape(), [&](const Indices& i) { return found(i) & ~is_nan(wide(i)); }, "found");
}

Tensors unique(Call& call, const expr::Tensor& x, int axis, const UniqueOptions& options) {
  Attributes attributes = {{"sorted", options.sorted}};
  if (options.nans_differ) attributes["nans_differ"] = true;
  const expr::TensorType list = {DType::int64, {x.shape()[axis]}};
  const Tensors found = host_call({"unique_rows", attributes}, {slices_as_rows(call, x, axis)},
                                  {{DType::int64, {}}, list, list, list});
  const Dim count = counted(call, found[0]);
  return {take(x, axis, count, [&](const Dim& k) { return found[1](k); }), slice_axis(found[1], 0, 0, count),
          found[2], slice_axis(found[3], 0, 0, count)};
}

Tensors unique_counts(Call& call, const expr::Tensor& x) {
  const expr::Tensor sorted = sort(x, 0, false);
  const Dim size = x.shape()[0];
  const auto differs = [&](const Indices& i) {
    return only_where(expr::lt(0, i[0]), [&] { return ne(sorted(i[0] - 1), sorted(i[0])); }, truth(true));
  };
  const expr::Tensor starts = true_positions(call, expr::compute({size}, differs, "is_first"));
  const Dim count = starts.shape()[1];
  const auto run_length = [&](const Indices& i) {
    return only_where(expr::lt(i[0] + 1, count), [&] { return starts(0, i[0] + 1); }, size) - starts(0, i[0]);
  };
  return {take(sorted, 0, count, [&](const Dim& k) { return starts(0, k); }),
          expr::compute({count}, run_length, "counts")};
}

expr::Tensor repeat(Call& call, const expr::Tensor& x, int axis, const expr::Tensor& counts) {
  const Over all(counts.shape(), {0});
  call.shape_env.require_le(
      0, call.shape_env.value(minimum(all.reduce(expr::reduce_min, counts, "least")(0), 0)),
      "a count of repeats is negative");
  // In float64, since an int64 sum that wrapped could be any size.
  const PrimExpr about = all.reduce(expr::sum, cast_to(DType::float64, counts), "total")(0);
  const Dim total = max(call.shape_env.value(minimum(about, 0x1p53)), 0);
  const expr::Tensor positions = host_call({"repeat_positions"}, {counts}, {{DType::int64, {total}}})[0];
  return take(x, axis, total, [&](const Dim& k) { return positions(k); });
}

void define_selections(Table& table) {
  table.add({"Compress", 9, "input condition -> output", "axis"}, compress);
  table.add({"NonMaxSuppression", 10,
             "boxes scores max_output_boxes_per_class? iou_threshold? score_threshold? -> selected_indices",
             "center_point_box"},
            non_max_suppression);
  table.add({"NonZero", 9, "X -> Y"}, non_zero);
  table.add({"TopK", 1, "X -> Values Indices", "axis k"}, top_k);
  table.add({"TopK", 10, "X K -> Values Indices", "axis largest sorted"}, top_k);
  table.add({"Unique", 11, "X -> Y indices? inverse_indices? counts?", "axis sorted"}, unique_slices);
}

}  // namespace tensorkiln::ops
