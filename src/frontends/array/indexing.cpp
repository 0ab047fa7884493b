// Indexing by arrays of integers and by masks, with NumPy's rules.
#include <algorithm>

#include "frontends/array/common.h"
#include "frontends/array/scattered.h"
#include "frontends/array/subscript.h"
#include "ops/common.h"

namespace tensorkiln::array {
namespace {

using Kind = Subscript::Kind;

bool has_array(const Selector& item) { return item.array.defined(); }
bool is_mask(const Selector& item) { return has_array(item) && dtype_of_operand(item.array) == DType::bool_; }

/// How many axes of the source it indexes. An ellipsis has those that the others leave.
int axes_indexed(const Selector& item) {
  if (has_array(item)) return is_mask(item) ? rank_of(item.array) : 1;
  return item.kind == Kind::index || item.kind == Kind::slice ? 1 : 0;
}

/// The mask, which must have the sizes that `shape` has from `first` on.
Operand checked_mask(const Operand& mask, const Shape& shape, int first) {
  const Shape own = shape_of(mask);
  std::vector<Guard> guards;
  for (int k = 0; k < std::ssize(own); ++k) {
    const Dim& size = shape[first + k];
    if (own[k] == size) continue;
    guards.push_back({is_equal(own[k], size),
                      {"indexing: a mask has the size ", own[k],
                       fmt::format(" for axis {}, whose size is ", first + k), size},
                      ErrorKind::index});
  }
  return guarded(mask, std::move(guards));
}

/// A subscript, as the view that its integers and slices give, and then an array of integers for some axes.
struct Selection {
  Operands operands;  ///< The view, and then the arrays.
  ArrayAxes axes;
};

Selection resolve(const Operand& x, std::span<const Selector> items) {
  const Shape shape = shape_of(x);
  int spare = rank_of(x), ellipses = 0;
  for (const Selector& item : items) {
    spare -= axes_indexed(item);
    ellipses += !has_array(item) && item.kind == Kind::ellipsis ? 1 : 0;
  }
  if (spare < 0) {
    fail(ErrorKind::index, "too many indices: {} for a {}{} tensor", rank_of(x) - spare,
         short_name(dtype_of_operand(x)), to_string(shape));
  }
  if (ellipses > 1) fail(ErrorKind::index, "an index can have only one ellipsis");

  Selection selection{Operands(1), {}};
  std::vector<Selector> basic;
  int source = 0, axis = 0, runs = 0;
  const auto add_array = [&](const Operand& indices, Kind kind) {
    selection.operands.push_back(indices);
    selection.axes.of_view.push_back(axis++);
    selection.axes.of_source.push_back(kind == Kind::slice ? source++ : source);
    basic.push_back({kind});
  };
  bool is_in_run = false;
  for (const Selector& item : items) {
    // Beside an array, an integer counts as one.
    const bool was_in_run = std::exchange(is_in_run, has_array(item) || item.kind == Kind::index);
    if (is_in_run && !was_in_run) selection.axes.position = runs++ == 0 ? axis : 0;
    if (!has_array(item)) {
      const int width = item.kind == Kind::ellipsis ? spare : 1;
      source += item.kind == Kind::new_axis ? 0 : width;
      axis += item.kind == Kind::index ? 0 : width;
      basic.push_back(item);
    } else if (!is_mask(item)) {
      if (!is_integer(dtype_of_operand(item.array))) {
        fail(ErrorKind::index, "an array that is an index holds integers or bools, not {}",
             dtype_name(dtype_of_operand(item.array)));
      }
      add_array(item.array, Kind::slice);
    } else if (rank_of(item.array) == 0) {
      add_array(invoke("nonzero", {flattened(item.array)}), Kind::new_axis);
    } else {
      for (const Operand& indices :
           detail::call_function("nonzero", {checked_mask(item.array, shape, source)}))
        add_array(indices, Kind::slice);
    }
  }
  selection.operands[0] = basic_subscript(x, basic);
  return selection;
}

expr::Tensor gather(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Ints axes = call.integers("axes"), source_axes = call.integers("source_axes");
  const Tensors arrays = call.inputs_from(1);
  Shape picked, kept;
  try {
    for (const expr::Tensor& indices : arrays)
      picked = ops::broadcast_shapes(call, picked, indices.shape(), "the indices do not broadcast");
  } catch (const Error& error) {
    fail(error.kind() == ErrorKind::value ? ErrorKind::index : error.kind(), "{}", error.what());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(x.shape()[axis]);
  }
  const std::size_t position = call.integer("position");
  const auto element = [&](const expr::Indices& all) {
    const ops::Dims i = all;
    const expr::Indices others = ops::joined(i.first(position), i.subspan(position + picked.size()));
    Exprs source(others.begin(), others.end());
    for (std::size_t k = 0; k < arrays.size(); ++k) {
      const PrimExpr index = ops::read_broadcast(call, arrays[k], picked, i.subspan(position, picked.size()));
      source.insert(source.begin() + axes[k],
                    wrapped_index(index, x.shape()[axes[k]], fmt::format("axis {} of x", source_axes[k])));
    }
    return x(source);
  };
  return expr::compute(
      ops::joined(ops::Dims(kept).first(position), picked, ops::Dims(kept).subspan(position)), element,
      "gathered");
}

ScatteredElements elements_of(const Tensor& view, const Selection& selection) {
  std::vector<Tensor> arrays;
  for (const Operand& indices : std::span(selection.operands).subspan(1)) arrays.push_back(indices.tensor());
  return {view, arrays, selection.axes};
}

}  // namespace

Operand subscript(const Operand& x, std::span<const Selector> items) {
  if (std::ranges::none_of(items, has_array)) return basic_subscript(x, items);
  Selection selection = resolve(x, items);
  if (!any_traced(selection.operands)) {
    const Tensor view = selection.operands[0].tensor();
    // A kernel would first copy all of a view that is not contiguous, however little of it is wanted.
    if (view.device().is_cpu()) return elements_of(view, selection).read();
    for (Operand& operand : selection.operands) operand = operand.tensor().to(view.device());
  }
  const ArrayAxes& axes = selection.axes;
  return invoke("indexing", std::move(selection.operands),
                {{"axes", axes.of_view}, {"source_axes", axes.of_source}, {"position", axes.position}});
}

void assign(const Tensor& x, std::span<const Selector> items, const Tensor& value) {
  const Selection selection =
      std::ranges::any_of(items, has_array) ? resolve(x, items) : Selection{{basic_subscript(x, items)}, {}};
  if (any_traced(selection.operands))
    fail(ErrorKind::type,
         "a traced index cannot select elements to assign to; build a new tensor with where");
  const Tensor& view = selection.operands[0].tensor();
  if (selection.operands.size() == 1) return view.copy_from(value);
  const Tensor host = view.to(Device());
  elements_of(host, selection).write(value);
  if (!host.is_same(view)) view.copy_from(host);
}

void define_indexing(FunctionTable& table) {
  table.add(
      "indexing", "x indices*", [](Request& request) { return request.compute_all(1, request.options); },
      "axes position source_axes", gather);
}

}  // namespace tensorkiln::array
