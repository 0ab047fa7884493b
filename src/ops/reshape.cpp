// Operators that change a shape and keep every element.
#include <algorithm>

#include "lower/specialisation.h"
#include "ops/common.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// The most atoms in a size that stays a formula. A longer one is read at run time.
constexpr int longest_formula = 24;

/// The size that -1 stands for. Equal sizes cancel first, which polynomial division might not see.
Dim remaining_size(Call& call, const Shape& whole, const Shape& known) {
  Shape dividend, divisor;
  for (const Dim& size : whole) dividend.push_back(call.shape_env.simplify(size));
  for (const Dim& size : known) {
    const auto same = std::ranges::find(dividend, call.shape_env.simplify(size));
    if (same != dividend.end() && *same != 0) {
      dividend.erase(same);
    } else {
      divisor.push_back(size);
    }
  }
  if (const auto exact = divide_exactly(product(dividend), product(divisor))) return *exact;
  call.shape_env.require_le(1, product(divisor), "the -1 in shape is ambiguous beside a size of 0");
  return floordiv(product(dividend), product(divisor));
}

/// Tries to assume that each symbolic entry is a real size: not -1, and not a 0 that means "copy".
bool assume_plain(Call& call, const Shape& from, const Shape& target, bool zero_copies) {
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    const Dim& size = target[axis];
    if (size.is_constant() || call.shape_env.known_le(1, size)) continue;
    if (!call.shape_env.known_le(0, size) &&
        !call.shape_env.assume(1 - is_equal(size, -1), "a size computed for shape is -1"))
      return false;
    if (!zero_copies || axis >= from.size() || call.shape_env.known_equal(size, from[axis])) continue;
    if (!call.shape_env.assume(max(1 - is_equal(size, 0), is_less_equal(from[axis], 0)),
                               "a size computed for shape is 0, which would copy another from data"))
      return false;
  }
  return true;
}

/// Resolves the constant 0s and -1 in a target whose entries are all formulas of sizes.
Shape resolve_now(Call& call, const Shape& from, Shape target, bool zero_copies) {
  Shape known;
  std::optional<std::size_t> inferred;
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    Dim& size = target[axis];
    if (size == -1) {
      if (inferred) fail(ErrorKind::value, "shape is {}, with more than one -1", to_string(target));
      inferred = axis;
      continue;
    }
    const bool has_source = axis < from.size();
    if (zero_copies && size == 0) {
      if (!has_source)
        fail(ErrorKind::value, "shape has a 0 on axis {}, where data has no size to copy", axis);
      size = from[axis];
    }
    size = as_size(call, size, "shape has a negative size");
    if (zero_copies && !has_source)
      call.shape_env.require_le(1, size, "shape has a 0 where data has no size to copy");
    known.push_back(size);
  }
  if (inferred) target[*inferred] = remaining_size(call, from, known);
  return target;
}

/// The same where any entry may turn out to be 0 or -1. That arithmetic is then a tensor expression too.
Shape resolve_when_run(Call& call, const Shape& from, Exprs target, bool zero_copies) {
  PrimExpr whole = product(from), known = 1, has_zero = truth(false);
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    PrimExpr& size = target[axis];
    if (zero_copies && axis < from.size()) size = select(eq(size, 0), from[axis], size);
    if (!zero_copies) has_zero = has_zero | eq(size, 0);
    known = known * select(zero_copies ? eq(size, -1) : le(size, 0), 1, size);
  }
  // Beside a size of 0, ONNX Runtime works out the -1 from the sizes that are not 0.
  Shape filled;
  for (const Dim& size : from) filled.push_back(max(size, 1));
  whole = select(has_zero, product(filled), whole);
  Shape shape;
  for (const PrimExpr& size : target) {
    const PrimExpr resolved = select(eq(size, -1), whole / known, size);
    // Formulas with these selects in them would grow exponentially over a chain of Reshapes.
    const auto formula = call.shape_env.try_value(resolved);
    const bool is_short = formula && graph::complexity(*formula, longest_formula) <= longest_formula;
    shape.push_back(
        as_size(call, is_short ? *formula : call.shape_env.read(resolved), "shape has a negative size"));
  }
  return shape;
}

expr::Tensor reshape_operator(Call& call) {
  const expr::Tensor& x = call.input(0);
  integer_input(call, 1);
  Exprs entries = call.elements(1);
  Shape target;
  for (PrimExpr& entry : entries) {
    const auto size = call.shape_env.try_value(entry);
    entry = size ? PrimExpr(*size) : cast(DType::int64, entry);
    if (size) target.push_back(*size);
  }
  if (entries.size() > expr::max_rank) fail(ErrorKind::value, "shape has more than {} sizes", expr::max_rank);
  const bool zero_copies = !call.flag("allowzero");
  const bool infers_beside_zero =
      !zero_copies && std::ranges::count(target, Dim(0)) > 0 && std::ranges::count(target, Dim(-1)) == 1;
  const bool is_plain = target.size() == entries.size() && !infers_beside_zero &&
                        assume_plain(call, x.shape(), target, zero_copies);
  return reshape(call, x,
                 is_plain ? resolve_now(call, x.shape(), target, zero_copies)
                          : resolve_when_run(call, x.shape(), entries, zero_copies));
}

expr::Tensor flatten(Call& call) {
  const expr::Tensor& x = call.input(0);
  const std::int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : to_axis(given, x.rank());
  return reshape(call, x, {product(Dims(x.shape()).first(axis)), product(Dims(x.shape()).subspan(axis))});
}

expr::Tensor squeeze(Call& call) {
  const expr::Tensor& x = call.input(0);
  // As in ONNX Runtime, an axis may be named twice, and an empty list is the same as none.
  Axes axes;
  for (const std::int64_t axis : call.constants(1, "axes")) axes.push_back(to_axis(axis, x.rank()));
  const bool all = axes.empty();
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = call.shape_env.simplify(x.shape()[axis]);
    const std::string question = fmt::format("whether axis {} has the size 1", axis);
    if (contains(axes, axis) ||
        (all && graph::specialise_or_require(call.shape_env, is_equal(size, 1), 0, question) != 0)) {
      call.shape_env.require_equal(size, 1, fmt::format("axis {} must have the size 1", axis));
      continue;
    }
    shape.push_back(size);
  }
  return reshape(call, x, shape);
}

expr::Tensor unsqueeze_operator(Call& call) {
  const expr::Tensor& x = call.input(0);
  const std::vector<std::int64_t> given = call.constants(1, "axes");
  if (!call.has_input(1) && !call.has("axes")) fail(ErrorKind::value, "axes is missing");
  if (given.size() > expr::max_rank) fail(ErrorKind::value, "there are more than {} axes", expr::max_rank);
  const int rank = x.rank() + static_cast<int>(given.size());
  const Axes axes = to_axes(given, rank);
  Shape shape;
  for (int axis = 0, next = 0; axis < rank; ++axis)
    shape.push_back(contains(axes, axis) ? Dim(1) : x.shape()[next++]);
  return reshape(call, x, shape);
}

expr::Tensor transpose_operator(Call& call) {
  const expr::Tensor& x = call.input(0);
  Axes order = to_axes(call.integers("perm"), x.rank());
  if (order.empty()) {
    order = axis_range(0, x.rank());
    std::ranges::reverse(order);
  }
  if (std::ssize(order) != x.rank())
    fail(ErrorKind::value, "perm has {} axes, expected {}", order.size(), x.rank());
  return transpose(x, order);
}

expr::Tensor expand(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Shape target = as_shape(call, call.values(1), "shape has a negative size");
  const Shape shape =
      broadcast_shapes(call, x.shape(), target, "input does not broadcast with " + to_string(target));
  if (shape == x.shape()) return x;
  return view(
      x, shape, [&](const Indices& i) { return broadcast_indices(call, x.shape(), shape, i); }, "expanded");
}

expr::Tensor tile(Call& call) {
  const expr::Tensor& x = call.input(0);
  const std::vector<Dim> repeats = call.values(1);
  if (std::ssize(repeats) != x.rank()) fail(ErrorKind::value, "repeats must have one count for each axis");
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = shape[axis] * as_size(call, repeats[axis], "repeats has a negative count");
  }
  const auto source = [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (repeats[axis] != 1) i[axis] = mod(i[axis], x.shape()[axis]);
    }
    return i;
  };
  return view(x, shape, source, "tiled");
}

bool blocks_are_major(const Call& call) { return call.choice("mode", {"DCR", "CRD"}) == "DCR"; }

expr::Tensor depth_to_space(Call& call) {
  const expr::Tensor& x = input_of_rank(call, 0, 4);
  const Shape& s = x.shape();
  const Dim block = positive_attribute(call, "blocksize"), area = block * block;
  const Dim channels = divide_evenly(call, s[1], area, "the channels do not divide into blocks");
  const bool major = blocks_are_major(call);
  const auto source = [&](const Indices& i) {
    const Dim cell = mod(i[2], block) * block + mod(i[3], block);
    return Indices{i[0], major ? cell * channels + i[1] : i[1] * area + cell, floordiv(i[2], block),
                   floordiv(i[3], block)};
  };
  return view(x, {s[0], channels, s[2] * block, s[3] * block}, source, "spread");
}

expr::Tensor space_to_depth(Call& call) {
  const expr::Tensor& x = input_of_rank(call, 0, 4);
  const Shape& s = x.shape();
  const Dim block = positive_attribute(call, "blocksize"), area = block * block;
  const auto blocks = [&](const Dim& size) {
    return divide_evenly(call, size, block, "the image does not divide into blocks");
  };
  const bool major = blocks_are_major(call);
  const auto source = [&](const Indices& i) {
    const Dim cell = major ? floordiv(i[1], s[1]) : mod(i[1], area);
    return Indices{i[0], major ? mod(i[1], s[1]) : floordiv(i[1], area), i[2] * block + floordiv(cell, block),
                   i[3] * block + mod(cell, block)};
  };
  return view(x, {s[0], s[1] * area, blocks(s[2]), blocks(s[3])}, source, "stacked");
}

}  // namespace

void define_reshapes(Table& table) {
  table.add({"Reshape", 5, "data shape -> reshaped", "allowzero"}, reshape_operator);
  table.add({"Flatten", 1, "input -> output", "axis"}, flatten);
  table.add({"Squeeze", 1, "data axes? -> squeezed", "axes"}, squeeze);
  table.add({"Unsqueeze", 1, "data axes? -> expanded", "axes"}, unsqueeze_operator);
  table.add({"Transpose", 1, "data -> transposed", "perm"}, transpose_operator);
  table.add({"Expand", 8, "input shape -> output"}, expand);
  table.add({"Tile", 6, "input repeats -> output"}, tile);
  table.add({"DepthToSpace", 1, "input -> output", "blocksize mode"}, depth_to_space);
  table.add({"SpaceToDepth", 1, "input -> output", "blocksize mode"}, space_to_depth);
}

}  // namespace tensorkiln::ops
