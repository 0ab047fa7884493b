#include "ops/views.h"

#include <algorithm>

#include "expr/compute.h"
#include "expr/operation.h"

namespace tensorkiln::ops {
namespace {

/// Runs of axes, before and after a reshape, that hold the same elements.
struct Group {
  Dims from, to;
};

/// Takes the shortest runs with equal products off one end of `rest`.
std::optional<Group> take_group(Group& rest, bool from_front) {
  const auto end_of = [&](Dims dims, std::size_t count) {
    return from_front ? dims.first(count) : dims.last(count);
  };
  const auto without = [&](Dims dims, std::size_t count) {
    return from_front ? dims.subspan(count) : dims.first(dims.size() - count);
  };
  for (std::size_t m = 1; m <= rest.from.size(); ++m) {
    const Dim count = product(end_of(rest.from, m));
    for (std::size_t n = 1; n <= rest.to.size(); ++n) {
      if (count != product(end_of(rest.to, n))) continue;
      const Group group{end_of(rest.from, m), end_of(rest.to, n)};
      rest = {without(rest.from, m), without(rest.to, n)};
      return group;
    }
  }
  return std::nullopt;
}

/// The sizes that are not 1, in their simplest form, and the axes that have them.
std::pair<Shape, Axes> long_axes(const Call& call, const Shape& shape) {
  std::pair<Shape, Axes> result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim size = call.shape_env.simplify(shape[axis]);
    if (size == 1) continue;
    result.first.push_back(size);
    result.second.push_back(static_cast<int>(axis));
  }
  return result;
}

/// Tries to assume that no part is empty with mismatched other sizes, so that any mismatch is an error.
bool assume_no_empty_misfit(Call& call, const Tensors& parts, int axis) {
  const Shape& first = parts[0].shape();
  for (const expr::Tensor& part : std::span(parts).subspan(1)) {
    const Shape& shape = part.shape();
    for (int k = 0; k < part.rank(); ++k) {
      if (k == axis || call.shape_env.known_equal(first[k], shape[k])) continue;
      const Dim both_count = is_less_equal(1, first[axis]) * is_less_equal(1, shape[axis]);
      if (!call.shape_env.assume(max(is_equal(first[k], shape[k]), both_count),
                                 "an empty part differs from the others in shape"))
        return false;
    }
  }
  return true;
}

/// The size on axis `k` of the parts whose length is not 0, or of the first if there are none.
Dim size_of_filled_parts(Call& call, const Tensors& parts, int axis, int k) {
  const Dim& first = parts[0].shape()[k];
  if (std::ranges::all_of(parts, [&](const expr::Tensor& part) {
        return call.shape_env.known_equal(part.shape()[k], first);
      }))
    return first;
  const auto filled = std::ranges::find_if(
      parts, [&](const expr::Tensor& part) { return call.shape_env.known_le(1, part.shape()[axis]); });
  PrimExpr chosen = filled != parts.end() ? filled->shape()[k] : first;
  for (const expr::Tensor& part : parts) {
    if (filled == parts.end()) chosen = select(expr::lt(0, part.shape()[axis]), part.shape()[k], chosen);
  }
  // A formula with these selects in it would grow exponentially over a chain of Concats.
  const Dim size = chosen.op() == Op::index ? chosen->index : max(call.shape_env.read(chosen), 0);
  for (const expr::Tensor& part : parts) {
    call.shape_env.require(max(is_equal(part.shape()[axis], 0), is_equal(part.shape()[k], size)),
                           fmt::format("the parts differ on axis {}", k));
  }
  return size;
}

/// By halves, since adding formulas takes time for each of their terms.
Dim total_length(std::span<const expr::Tensor> parts, int axis) {
  if (parts.size() == 1) return parts[0].shape()[axis];
  const std::size_t half = parts.size() / 2;
  return total_length(parts.first(half), axis) + total_length(parts.subspan(half), axis);
}

}  // namespace

expr::Tensor view(const expr::Tensor& x, Shape shape, FunctionRef<Indices(const Indices&)> source,
                  std::string name) {
  return expr::compute(std::move(shape), [&](const Indices& i) { return x(source(i)); }, std::move(name));
}

expr::Tensor reshape(Call& call, const expr::Tensor& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  const bool is_data =
      std::ranges::any_of(shape, [&](const Dim& size) { return call.shape_env.depends_on_data(size); });
  const std::string what = fmt::format("cannot reshape to {}: the number of elements differs",
                                       is_data ? "the shape given" : to_string(shape));
  if (product(shape) == 0 || product(x.shape()) == 0) {
    call.shape_env.require_equal(product(shape), product(x.shape()), what);
    return filled(shape, expr::make_constant(x.dtype(), 0));
  }

  // Indices are divided only within a group, so an axis that is merely carried over keeps its plain index.
  const auto from = long_axes(call, x.shape()), to = long_axes(call, shape);
  std::vector<Group> groups;
  Group rest{from.first, to.first};
  for (const bool from_front : {true, false}) {
    while (const auto group = take_group(rest, from_front)) groups.push_back(*group);
  }
  call.shape_env.require_equal(product(rest.from), product(rest.to), what);
  if (!rest.from.empty()) groups.push_back(rest);

  const auto source = [&](const Indices& i) {
    Indices result(x.shape().size());
    for (const Group& group : groups) {
      Indices inner;
      for (const Dim& size : group.to) inner.push_back(i[to.second[&size - to.first.data()]]);
      const Indices outer = unflatten_index(flatten_index(inner, group.to), group.from);
      const std::size_t first = group.from.data() - from.first.data();
      for (std::size_t k = 0; k < outer.size(); ++k) result[from.second[first + k]] = outer[k];
    }
    return result;
  };
  return view(x, shape, source, "reshaped");
}

expr::Tensor unsqueeze(Call& call, const expr::Tensor& x, int axis) {
  return reshape(call, x, joined(Dims(x.shape()).first(axis), Shape{1}, Dims(x.shape()).subspan(axis)));
}

expr::Tensor transpose(const expr::Tensor& x, const Axes& order) {
  if (std::ranges::is_sorted(order)) return x;
  Shape shape;
  for (const int axis : order) shape.push_back(x.shape()[axis]);
  const auto source = [&](const Indices& i) {
    Indices result(i.size());
    for (std::size_t k = 0; k < i.size(); ++k) result[order[k]] = i[k];
    return result;
  };
  return view(x, shape, source, "transposed");
}

expr::Tensor move_axis(const expr::Tensor& x, int from, int to) {
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

expr::Tensor transpose_matrices(const expr::Tensor& x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

expr::Tensor reversed(const expr::Tensor& x, int axis) {
  const auto source = [&](const Indices& i) { return with(i, axis, x.shape()[axis] - 1 - i[axis]); };
  return view(x, x.shape(), source, "reversed");
}

expr::Tensor slice_axis(const expr::Tensor& x, int axis, const Dim& start, const Dim& length) {
  if (start == 0 && length == x.shape()[axis]) return x;
  return view(
      x, with(x.shape(), axis, length), [&](const Indices& i) { return with(i, axis, start + i[axis]); },
      "slice");
}

Tensors combine_runs(const Tensors& tensors, std::size_t longest,
                     FunctionRef<expr::Tensor(const Tensors&)> combine) {
  Tensors results;
  for (auto rest = std::span(tensors); !rest.empty();) {
    const auto run = rest.first(std::min(rest.size(), longest));
    results.push_back(combine({run.begin(), run.end()}));
    rest = rest.subspan(run.size());
  }
  return results;
}

expr::Tensor concat(Call& call, const Tensors& parts, int axis) {
  Shape shape = with(parts[0].shape(), axis, 0);
  Tensors filled_parts;
  for (const expr::Tensor& part : parts) {
    if (part.rank() != parts[0].rank()) fail(ErrorKind::value, "the parts differ in rank");
    for (int k = 0; k < part.rank(); ++k) {
      if (k == axis || shape[k] == part.shape()[k]) continue;
      shape[k] = call.shape_env.require_equal(shape[k], part.shape()[k],
                                              fmt::format("the parts differ on axis {}", k));
    }
    if (part.shape()[axis] != 0) filled_parts.push_back(part);
  }
  if (filled_parts.size() <= 1) return filled_parts.empty() ? parts[0] : filled_parts[0];
  shape[axis] = total_length(filled_parts, axis);
  // A kernel's compile time grows faster than its parts, and much faster if each has a size of its own.
  constexpr std::size_t most_parts = 32, most_ragged_parts = 8;
  if (std::min(filled_parts.size(), terms(shape[axis]).size()) > most_ragged_parts)
    return expr::host_call({"concat", {{"axis", axis}}}, filled_parts, {{parts[0].dtype(), shape}})[0];
  if (filled_parts.size() > most_parts) {
    const auto join = [&](const Tensors& run) { return concat(call, run, axis); };
    return join(combine_runs(filled_parts, most_parts, join));
  }
  std::vector<Dim> starts = {0};
  for (std::size_t k = 0; k + 1 < filled_parts.size(); ++k)
    starts.push_back(starts[k] + filled_parts[k].shape()[axis]);
  const auto element = [&](const Indices& i) {
    return expr::by_piece(i[axis], starts,
                          [&](std::size_t k) { return filled_parts[k](with(i, axis, i[axis] - starts[k])); });
  };
  return expr::compute(shape, element, "joined");
}

expr::Tensor concat_ignoring_empty(Call& call, Tensors parts, std::int64_t given_axis) {
  // PyTorch lets a tensor of shape [0] join any other.
  const expr::Tensor first = parts[0];
  std::erase_if(parts, [](const expr::Tensor& part) { return part.shape() == Shape{0}; });
  if (parts.empty()) parts = {first};
  const int rank = parts[0].rank(), axis = to_axis(given_axis, rank);
  if (std::ranges::any_of(parts, [&](const expr::Tensor& part) { return part.rank() != rank; }))
    fail(ErrorKind::value, "the parts differ in rank");
  const auto is_empty = [&](const expr::Tensor& part) { return part.shape()[axis] == 0; };
  if (std::ranges::all_of(parts, is_empty)) return parts[0];
  std::erase_if(parts, is_empty);
  if (assume_no_empty_misfit(call, parts, axis)) return concat(call, parts, axis);

  constexpr std::size_t most_choices = 32;
  if (parts.size() > most_choices) {
    const auto join = [&](const Tensors& run) { return concat_ignoring_empty(call, run, axis); };
    return join(combine_runs(parts, most_choices, join));
  }
  Shape shape(rank);
  for (int k = 0; k < rank; ++k) shape[k] = k == axis ? 0 : size_of_filled_parts(call, parts, axis, k);
  for (expr::Tensor& part : parts) {
    const Shape fitting = with(shape, axis, part.shape()[axis]);
    if (fitting != part.shape()) part = view(part, fitting, [](const Indices& i) { return i; }, "part");
  }
  return concat(call, parts, axis);
}

expr::Tensor stack(Call& call, Tensors parts, int axis) {
  for (expr::Tensor& part : parts) part = unsqueeze(call, part, axis);
  return concat(call, parts, axis);
}

expr::Tensor embed(const expr::Tensor& x, const Shape& shape, Dims offsets, const PrimExpr& fill) {
  if (shape == x.shape() && std::ranges::count(offsets, Dim(0)) == x.rank()) return x;
  const auto element = [&](const Indices& i) {
    Indices source = i;
    PrimExpr inside = truth(true);
    for (std::size_t axis = 0; axis < i.size(); ++axis) {
      if (offsets[axis] == 0 && shape[axis] == x.shape()[axis]) continue;
      source[axis] = i[axis] - offsets[axis];
      inside = inside & expr::in_range(source[axis], 0, x.shape()[axis]);
    }
    return only_where(inside, [&] { return x(source); }, cast(x.dtype(), fill));
  };
  return expr::compute(shape, element, "padded");
}

Dim divide_evenly(Call& call, const Dim& size, const Dim& parts, std::string_view what) {
  call.shape_env.require_le(1, parts, what);
  Dim part = floordiv(call.shape_env.simplify(size), parts);
  call.shape_env.require_equal(size, part * parts, what);
  return part;
}

}  // namespace tensorkiln::ops
