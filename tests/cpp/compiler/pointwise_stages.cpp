// Random stages with no reduction: arithmetic, and ways to move elements.
#include "expr/traverse.h"
#include "generator.h"

namespace tensorkiln::support {
namespace {

/// An operand whose shape is that of `x` with some extents 1, as a function of the indices of `x`.
std::function<PrimExpr(const Indices&)> broadcast_operand(Generator& g, const Value& x, DType dtype) {
  Shape shape = x.shape();
  const bool whole = g.random.one_in(2);
  for (Dim& extent : shape) extent = whole || g.random.one_in(2) ? extent : 1;
  const bool reversed = g.random.one_in(6);
  const Value other = g.operand(reversed ? Shape(shape.rbegin(), shape.rend()) : shape, dtype);
  return [=](Indices at) {
    for (std::size_t i = 0; i < at.size(); ++i) at[i] = shape[i] == 1 ? 0 : at[i];
    return other(reversed ? Indices(at.rbegin(), at.rend()) : at);
  };
}

}  // namespace

Value add_unary(Generator& g, const Value& x) {
  if (g.random.one_in(3)) return g.convert(x, g.random.pick(real_dtypes));
  if (g.random.one_in(2)) {
    // None is steeper than 1.2.
    const Op op = g.random.pick({Op::tanh, Op::erf, Op::sigmoid, Op::sin, Op::atan});
    const Value real = g.small_real(x);
    return g.stage(x.shape(), 2, 1.2 * real.error + rounding,
                   [&](const Indices& i) { return apply(op, {real(i)}); });
  }
  return g.view(x, x.shape(), [&](const Indices& i) {
    return x.dtype() == DType::bool_ ? ~x(i)
                                     : g.random.pick({-x(i), abs(x(i)), maximum(x(i), 0), maximum(x(i), 0)});
  });
}

Value add_binary(Generator& g, const Value& x) {
  const Value a = x.bound > 1e5 || is_narrow_float(x.dtype()) ? g.small(x) : x;
  const auto b = broadcast_operand(g, a, a.dtype());
  if (g.random.one_in(5)) {
    const auto flag = broadcast_operand(g, a, DType::bool_);
    return g.stage(a.shape(), a.bound + 8, a.error, [&](const Indices& i) {
      const PrimExpr condition = i.empty() || g.random.one_in(2) ? flag(i) : expr::le(i.back(), i.front());
      return g.random.one_in(2) ? select(condition, a(i), b(i)) : if_then_else(condition, b(i), a(i));
    });
  }
  std::vector ops = {Op::min, Op::max};
  if (a.dtype() != DType::bool_)
    ops.insert(ops.end(), {Op::add, Op::add, Op::add, Op::sub, Op::mul, Op::mul});
  if (!is_float(a.dtype())) ops.insert(ops.end(), {Op::bit_and, Op::bit_or, Op::bit_xor});
  if (is_integer(a.dtype())) ops.insert(ops.end(), {Op::div, Op::floormod, Op::shift_right});
  if (a.error == 0) ops.push_back(g.random.pick({Op::lt, Op::le, Op::eq, Op::ne}));
  const Op op = g.random.pick(ops);
  return g.stage(a.shape(), op == Op::mul ? 8 * a.bound : a.bound + 8, a.error * (op == Op::mul ? 8 : 1),
                 [&](const Indices& i) {
                   return g.random.one_in(2) ? apply(op, {a(i), b(i)}) : apply(op, {b(i), a(i)});
                 });
}

Value add_transpose(Generator& g, const Value& x) {
  const auto order = g.permutation(x.rank());
  return g.view(x, take(x.shape(), order), [&](const Indices& i) {
    Indices at(i.size());
    for (std::size_t axis = 0; axis < i.size(); ++axis) at[order[axis]] = i[axis];
    return x(at);
  });
}

Value add_reshape(Generator& g, const Value& x) {
  Shape factors, shape;
  for (const Dim& extent : x.shape()) {
    const Dim divisor = g.random.pick({2, 3, 4, 8, 16});
    const auto rest = divide_exactly(extent, divisor);
    factors.push_back(rest.value_or(extent));
    if (rest) factors.insert(factors.end() - g.random.between(0, 1), divisor);
  }
  if (g.random.one_in(4)) factors = take(factors, g.permutation(factors.size()));
  for (const Dim& factor : factors) {
    if (shape.empty() || (shape.size() < 5 && !g.random.one_in(3))) shape.emplace_back(1);
    shape.back() = shape.back() * factor;
  }
  return g.view(x, shape,
                [&](const Indices& i) { return x(unflatten_index(flatten_index(i, shape), x.shape())); });
}

Value add_broadcast(Generator& g, const Value& x) {
  if (x.rank() > 4) return x;
  const auto axis = static_cast<std::ptrdiff_t>(g.random.below(x.rank() + 1));
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis,
               x.rank() > 0 && g.random.one_in(4) ? g.random.pick(x.shape()) : g.size());
  return g.view(x, shape, [&](Indices at) {
    at.erase(at.begin() + axis);
    return x(at);
  });
}

Value add_slice(Generator& g, const Value& x) {
  if (x.rank() == 0) return x;
  const std::size_t axis = g.random.below(x.rank());
  const Dim& extent = x.shape()[axis];
  if (g.random.one_in(4)) {
    // Nearest-neighbour upsampling, or tiling.
    const std::int64_t times = g.random.between(2, 3);
    return g.view(x, with(x.shape(), axis, extent * times), [&](const Indices& i) {
      return x(with(i, axis, g.random.one_in(2) ? floordiv(i[axis], times) : mod(i[axis], extent)));
    });
  }
  if (g.random.one_in(5)) {
    const Dim count = g.size_from_data(extent);
    return g.view(x, with(x.shape(), axis, count), [&](const Indices& i) {
      return x(with(i, axis, i[axis] + (extent - count) * g.random.between(0, 1)));
    });
  }
  if (g.random.one_in(6)) {
    // A broadcast that only a run can tell of.
    const Dim steps = min(g.size_from_data(1), 1);
    return g.view(x, x.shape(), [&](const Indices& i) { return x(with(i, axis, i[axis] * max(steps, 0))); });
  }
  const Dim start = g.random.pick<Dim>({0, 0, 1, floordiv(extent, 2)}), step = g.random.pick({1, 1, 1, 2, 3});
  const Dim count = g.non_negative(ceildiv(extent - start - g.random.between(0, 1), step));
  if (g.range(count).high == 0) return x;
  return g.view(x, with(x.shape(), axis, count), [&](const Indices& i) {
    const Dim forward = start + i[axis] * step;
    return x(with(i, axis, g.random.one_in(4) ? extent - 1 - forward : forward));
  });
}

Value add_pad(Generator& g, const Value& x) {
  Shape shape = x.shape(), before(x.rank(), 0);
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (g.random.one_in(2)) continue;
    before[axis] = g.random.pick({0, 1, 1, 2, 9});
    shape[axis] = before[axis] + shape[axis] + g.random.pick({0, 1, 1, 3, 8});
  }
  const bool repeats_edge = g.range(product(x.shape())).low > 0 && g.random.one_in(4);
  return g.stage(shape, x.bound + 1, x.error, [&](Indices at) {
    PrimExpr inside = expr::make_constant(DType::bool_, true);
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      at[axis] = at[axis] - before[axis];
      if (repeats_edge && shape[axis] != x.shape()[axis]) at[axis] = clamp(at[axis], 0, x.shape()[axis] - 1);
      if (!repeats_edge) inside = inside & expr::in_range(at[axis], 0, x.shape()[axis]);
    }
    const PrimExpr filler = expr::make_constant(x.dtype(), g.random.between(0, 1));
    return g.random.one_in(4) ? if_then_else(~inside, filler, x(at)) : if_then_else(inside, x(at), filler);
  });
}

Value add_concat(Generator& g, const Value& x) {
  if (x.rank() == 0) return x;
  const std::size_t axis = g.random.below(x.rank());
  std::vector<Value> parts = {x};
  do {
    const Dim extent = g.random.one_in(2) ? x.shape()[axis] : g.extent();
    parts.push_back(g.operand(with(x.shape(), axis, extent), x.dtype()));
  } while (g.random.one_in(3));
  parts = take(parts, g.permutation(parts.size()));
  Dim total = 0;
  for (const Value& part : parts) total = total + part.shape()[axis];
  return g.stage(with(x.shape(), axis, total), std::max(x.bound, 8.0), x.error, [&](const Indices& i) {
    PrimExpr later;
    Dim end = total;
    for (std::size_t k = parts.size(); k-- > 0;) {
      const Dim start = end - parts[k].shape()[axis];
      const PrimExpr element = parts[k](with(i, axis, i[axis] - start));
      later = later.defined() ? if_then_else(expr::lt(i[axis], end), element, later) : element;
      end = start;
    }
    return later;
  });
}

Value add_gather(Generator& g, const Value& x) {
  if (x.rank() == 0) return x;
  const std::size_t axis = g.random.below(x.rank());
  const Dim& extent = x.shape()[axis];
  if (g.random.one_in(4)) {
    // Most of these indices are out of range, and must be neither used nor reported.
    const Value ids = g.operand(g.random.one_in(2) ? x.shape() : Shape{g.extent()}, DType::int32);
    const bool each = ids.shape() == x.shape();
    return g.view(x, each ? x.shape() : with(x.shape(), axis, ids.shape()[0]), [&](const Indices& i) {
      expr::Exprs at(i.begin(), i.end());
      at[axis] = cast(DType::int64, (each ? ids(i) : ids.tensor(i[axis])) >> 2);
      return if_then_else(in_range(at[axis], 0, extent), x.tensor(at), expr::make_constant(x.dtype(), 0));
    });
  }
  if (g.range(extent).low == 0) return x;
  const Shape shape = with(x.shape(), axis, g.extent());
  const bool each_element = g.random.one_in(3), from_end = g.random.one_in(2), computed = g.random.one_in(4);
  const Shape ids_shape = each_element ? shape : Shape{shape[axis]};
  const expr::Tensor ids =
      computed ? g.operand(ids_shape, DType::int64).tensor : g.indices(ids_shape, extent, from_end);
  return g.view(x, shape, [&](const Indices& i) {
    const PrimExpr id = each_element ? ids(i) : ids(i[axis]);
    expr::Exprs at(i.begin(), i.end());
    at[axis] = computed   ? apply(Op::floormod, {id, extent})
               : from_end ? wrapped_index(id, extent, "a table")
                          : id;
    return x.tensor(at);
  });
}

Value add_stencil(Generator& g, const Value& x) {
  if (x.rank() == 0) return x;
  const std::size_t axis = g.random.below(x.rank()), other = g.random.below(x.rank());
  const Dim& extent = x.shape()[axis];
  return g.view(x, x.shape(), [&](const Indices& i) {
    if (other != axis && x.shape()[other] == extent)
      return maximum(x(i), x(with(with(i, axis, i[other]), other, i[g.random.pick({axis, other})])));
    const Dim next = i[axis] + g.random.pick({-1, 1, 8});
    if (g.random.one_in(3)) return maximum(x(i), x(with(i, axis, mod(next, extent))));
    return if_then_else(expr::in_range(next, 0, extent), maximum(x(i), x(with(i, axis, next))), x(i));
  });
}

Value add_position(Generator& g, const Value& whole) {
  const Value x = g.small(whole);
  return g.stage(x.shape(), 16, x.error, [&](const Indices& i) {
    Dim position = g.random.between(-3, 3);
    for (const Dim& index : i) position = position + index * g.random.between(-2, 3);
    return x(i) + expr::cast(x.dtype(), mod(position, g.random.between(2, 9)));
  });
}

/// `x` with the formulas of its operands written in, which puts reductions under guards and inside others.
Value add_inlined(Generator& g, const Value& x) {
  if (!x.tensor->is_computed()) return x;
  const PrimExpr body = rewrite(x.tensor->body(), [](const PrimExpr& e) {
    return e.op() == Op::read && e->tensor->is_computed()
               ? substitute(e->tensor->body(), e->tensor->axes(), e->args)
               : e;
  });
  return g.view(x, x.shape(), [&](const Indices& i) {
    return substitute(body, x.tensor->axes(), expr::Exprs(i.begin(), i.end()));
  });
}

}  // namespace tensorkiln::support
