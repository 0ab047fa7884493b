// Taking parts of a tensor, and joining them.
#include <algorithm>
#include <limits>

#include "ops/views.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::ops {
namespace {

/// A bound at least this far out is an exporter's way to say "the end".
constexpr std::int64_t far = 1'000'000'000;
/// No axis is this long: its elements would not fit in an address space.
constexpr std::int64_t beyond_any_size = 1LL << 60;

/// A slice's bound as a position counted from the front. It may still be past either end, but not far.
Dim position_of(Call& call, const Dim& bound, const Dim& size) {
  if (bound.is_constant()) {
    const std::int64_t value = std::clamp(bound.value(), -beyond_any_size, beyond_any_size);
    if (size.is_constant() || std::abs(value) < far) return value < 0 ? size + value : Dim(value);
    if (std::abs(value) < beyond_any_size)
      call.shape_env.require_le(size, std::abs(value) - 1, "the axis is too long to slice");
    return value < 0 ? Dim(-1) : size;
  }
  if (call.shape_env.known_le(0, bound) && !call.shape_env.depends_on_data(bound)) return bound;
  // Data may hold the ends of int64, on which any arithmetic overflows.
  const Dim near = call.shape_env.depends_on_data(bound) ? clamp(bound, -size - 1, size) : bound;
  return call.shape_env.simplify(near + size * is_less_equal(near, -1));
}

/// As in ONNX Runtime, the greatest int32 or int64 means the end towards which the step leads.
Dim end_of(Call& call, const Dim& end, const Dim& step) {
  constexpr std::int64_t int32_max = std::numeric_limits<std::int32_t>::max();
  if (end.is_constant() ? end != int32_max && end != Interval().high
                        : call.shape_env.known_le(1, step) ||
                              (!call.shape_env.depends_on_data(end) && has_coefficients_below(end, far)))
    return end;
  // The simplifier assumes that no size reaches the limits of int64, so this compares the bits instead.
  const PrimExpr bits = expr::cast(DType::uint64, end),
                 is_open = eq(bits, int32_max) | eq(bits, Interval().high);
  const PrimExpr meant = select(is_open, select(expr::lt(step, 0), -beyond_any_size, beyond_any_size), end);
  return expr::as_constant(meant) ? meant->index : call.shape_env.read(meant);
}

struct Span {
  Dim start, length, step;
};

// The lengths are written as a cap on end - start, so that they are provably no more than that.

Span forward(const Dim& start, const Dim& end, const Dim& step, const Dim& size) {
  const Dim first = max(start, 0);
  return {first, ceildiv(max(min(end - first, size - first), 0), step), step};
}

Span backward(const Dim& start, const Dim& end, const Dim& step, const Dim& size) {
  const Dim first = min(max(start, 0), size - 1);
  return {first, ceildiv(max(min(first - end, first + 1), 0), -step), step};
}

Span span_of(Call& call, const Dim& start_bound, const Dim& end_bound, const Dim& given_step,
             const Dim& size) {
  const Dim start = position_of(call, start_bound, size),
            end = position_of(call, end_of(call, end_bound, given_step), size);
  // Any step longer than the axis takes one element, and a huge one would overflow an offset.
  const bool is_short = given_step.is_constant() && given_step.value() > -far && given_step.value() < far;
  const Dim step = is_short
                       ? given_step
                       : clamp(clamp(given_step, -beyond_any_size, beyond_any_size), -size - 1, size + 1);
  call.shape_env.require(1 - is_equal(clamp(given_step, -1, 1), 0), "a step is 0");
  if (call.shape_env.known_le(1, given_step)) return forward(start, end, step, size);
  if (call.shape_env.known_le(given_step, -1)) return backward(start, end, step, size);
  const Span up = forward(start, end, max(step, 1), size), down = backward(start, end, min(step, -1), size);
  const PrimExpr rises = expr::lt(0, step);
  const auto either = [&](const Dim& a, const Dim& b) { return call.shape_env.read(select(rises, a, b)); };
  return {either(up.start, down.start), max(either(up.length, down.length), 0), step};
}

expr::Tensor slice(Call& call) {
  const expr::Tensor& x = call.input(0);
  const std::vector<Dim> starts = call.values(1, "starts"), ends = call.values(2, "ends");
  const std::vector<Dim> steps = call.has_input(4) ? call.values(4) : std::vector<Dim>(starts.size(), 1);
  const Axes axes = call.has_input(3) || call.has("axes")
                        ? to_axes(call.constants(3, "axes"), x.rank())
                        : axis_range(0, std::min<int>(x.rank(), static_cast<int>(starts.size())));
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    fail(ErrorKind::value, "there are {} starts, {} ends and {} steps for {} axes", starts.size(),
         ends.size(), steps.size(), axes.size());
  }
  Shape shape = x.shape();
  std::vector<Span> spans;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    spans.push_back(span_of(call, starts[k], ends[k], steps[k], call.shape_env.simplify(shape[axes[k]])));
    shape[axes[k]] = call.shape_env.simplify(spans[k].length);
  }
  const auto source = [&](Indices i) {
    for (std::size_t k = 0; k < axes.size(); ++k) {
      i[axes[k]] = call.shape_env.simplify(spans[k].start) + i[axes[k]] * spans[k].step;
    }
    return i;
  };
  return view(x, shape, source, "slice");
}

Tensors split(Call& call) {
  const expr::Tensor& x = call.input(0);
  const int axis = to_axis(call.integer("axis", 0), x.rank());
  const Dim size = x.shape()[axis];
  const auto count = static_cast<std::int64_t>(call.output_count());
  if (call.integer("num_outputs", count) != count) {
    fail(ErrorKind::value, "num_outputs is {}, but there are {} outputs", call.integer("num_outputs"), count);
  }
  std::vector<Dim> lengths = call.values(1, "split");
  if (lengths.empty()) {
    lengths.assign(count, call.has("num_outputs")
                              ? ceildiv(size, count)
                              : divide_evenly(call, size, count, "the axis does not split evenly"));
    if (call.has("num_outputs")) lengths.back() = size - lengths[0] * (count - 1);
  }
  if (std::ssize(lengths) != count)
    fail(ErrorKind::value, "split has {} sizes for {} outputs", lengths.size(), count);
  Tensors parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(slice_axis(x, axis, start, as_size(call, length, "a part would have a negative size")));
    start = start + length;
  }
  call.shape_env.require_equal(size, start, "the sizes in split do not add up to the axis");
  return parts;
}

expr::Tensor concat_operator(Call& call) {
  shared_dtype(call);
  return concat_ignoring_empty(call, call.inputs_from(0), call.integer("axis"));
}

expr::Tensor trilu(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 2);
  const int last = x.rank() - 1;
  const PrimExpr diagonal = call.has_input(1) ? cast(DType::int64, call.scalar(1)) : PrimExpr(0);
  const bool upper = call.flag("upper", true);
  const auto element = [&](const Indices& i) {
    const PrimExpr offset = i[last] - i[last - 1];
    return select(upper ? ge(offset, diagonal) : le(offset, diagonal), x(i),
                  expr::make_constant(x.dtype(), 0));
  };
  return expr::compute(x.shape(), element, "triangle");
}

}  // namespace

void define_slices(Table& table) {
  table.add({"Slice", 1, "data -> output", "axes ends starts"}, slice);
  table.add({"Slice", 10, "data starts ends axes? steps? -> output"}, slice);
  table.add({.type = "DynamicSlice",
             .since = 1,
             .ports = "data starts ends axes? -> output",
             .is_experimental = true},
            slice);
  table.add({"Split", 2, "input split? -> outputs*", "axis num_outputs split"}, split);
  table.add({"Concat", 4, "inputs* -> concat_result", "axis"}, concat_operator);
  table.add({"Trilu", 14, "input k? -> output", "upper"}, trilu);
}

}  // namespace tensorkiln::ops
