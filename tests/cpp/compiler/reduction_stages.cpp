// Random reductions, and the patterns of several stages that work a row at a time.
#include <algorithm>

#include "generator.h"

namespace tensorkiln::support {
namespace {

using expr::Exprs;

/// Some axes of a shape, to reduce over. The result keeps them with extent 1.
struct Rows {
  Rows(Generator& g, const Shape& whole) : shape(whole) {
    // Most often the last axis.
    std::vector<std::size_t> order = g.permutation(whole.size());
    if (!g.random.one_in(3)) std::ranges::sort(order, std::greater());
    order.resize(g.random.one_in(3) ? 1 + g.random.below(order.size()) : 1);
    Dim length = 1;
    for (const std::size_t position : order) {
      positions.push_back(position);
      axes.push_back(expr::reduce_axis(whole[position], "k" + std::to_string(position)));
      shape[position] = 1;
      length = length * whole[position];
    }
    count = length;
    most = static_cast<double>(g.range(length).high);
  }

  /// The indices of each element of the row that `at` is in.
  Indices along(Indices at) const {
    for (std::size_t i = 0; i < axes.size(); ++i) at[positions[i]] = axes[i];
    return at;
  }
  /// The indices of that row's result.
  Indices row(Indices at) const {
    for (const std::size_t position : positions) at[position] = 0;
    return at;
  }

  Shape shape;
  std::vector<std::size_t> positions;
  std::vector<Dim> axes;
  PrimExpr count;
  double most;  ///< The most elements that a row has in any run.
};

/// A row's result as a function of any indices in the row: from a stage, or now and then written in place.
/// As a near miss, it may be the result of the row at the other end.
std::function<PrimExpr(const Indices&)> per_row(Generator& g, const Rows& rows, bool may_miss,
                                                const std::function<PrimExpr(const Indices&)>& result) {
  if (g.random.one_in(8)) return result;
  // Nothing else may use this stage, whose empty rows are infinite or NaN.
  const expr::Tensor tensor = expr::compute(rows.shape, result, "row");
  const std::size_t mirrored = g.random.below(rows.shape.size());
  const bool misses = may_miss && g.random.one_in(4);
  return [=](const Indices& i) {
    const Indices at = rows.row(i);
    return tensor(misses ? with(at, mirrored, rows.shape[mirrored] - 1 - at[mirrored]) : at);
  };
}

Exprs arg_max(const PrimExpr& value, const Rows& rows) {
  Shape extents;
  for (const Dim& axis : rows.axes) extents.push_back(extent_of(axis));
  // Ties go to the lower position, so the order does not matter.
  const auto combine = [](const Exprs& a, const Exprs& b) {
    const PrimExpr second = gt(b[0], a[0]) | (eq(b[0], a[0]) & lt(b[1], a[1]));
    return Exprs{select(second, b[0], a[0]), select(second, b[1], a[1])};
  };
  return expr::reduce({select(is_nan(value), 0, value), flatten_index(rows.axes, extents)}, rows.axes,
                      {is_float(value.dtype()) ? PrimExpr(-8) : expr::lowest_value(value.dtype()), 1 << 30},
                      combine);
}

Value softmax(Generator& g, const Value& x, const Rows& rows) {
  const bool causal = g.random.one_in(4);
  const std::size_t other = g.random.below(x.rank());
  const auto score = [=](const Indices& i) {
    const bool masks = causal && rows.shape[other] == x.shape()[other];
    return masks ? select(expr::le(i[rows.positions[0]], i[other]), x(i), -HUGE_VAL) : x(i);
  };
  const auto top =
      per_row(g, rows, true, [=](const Indices& i) { return reduce_max(score(rows.along(i)), rows.axes); });
  const auto power = [&](const Indices& i) { return exp(score(i) - top(i)); };
  const expr::Tensor powers = expr::compute(x.shape(), power, "powers");
  const bool stored = !g.random.one_in(4);
  const auto total = per_row(g, rows, false, [&](const Indices& i) {
    return sum(stored ? powers(rows.along(i)) : power(rows.along(i)), rows.axes);
  });
  return g.stage(x.shape(), 1, 4 * x.error + (rows.most / 4 + 8) * rounding,
                 [&](const Indices& i) { return powers(i) / total(i); });
}

}  // namespace

Value add_reduction(Generator& g, const Value& whole) {
  if (whole.rank() == 0) return whole;
  const Rows rows(g, whole.shape());
  const Value x = g.small(whole);
  const bool keeps = g.random.one_in(2);
  std::vector<std::size_t> kept;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (keeps || std::ranges::count(rows.positions, axis) == 0) kept.push_back(axis);
  }
  const auto folding = [&](double bound, double error, FunctionRef<PrimExpr(const PrimExpr&)> fold) {
    return g.stage(take(rows.shape, kept), bound, error, [&](const Indices& i) {
      Indices at(x.rank());
      for (std::size_t k = 0; k < kept.size(); ++k) at[kept[k]] = i[k];
      return fold(x(rows.along(at)));
    });
  };
  const double total = 8 * rows.most, drift = x.error > 0 ? rows.most * (x.error + total * rounding / 4) : 0;
  const bool exact = x.error == 0, narrow = is_narrow_float(x.dtype());
  switch (g.random.below(9)) {
    // A row with no elements would give infinity.
    case 0:
      return folding(8, x.error, [&](const PrimExpr& e) {
        return maximum(reduce_max(e, rows.axes),
                       expr::make_constant(e.dtype(), is_float(e.dtype()) ? -8 : 0));
      });
    case 1:
      return folding(8, x.error, [&](const PrimExpr& e) { return minimum(reduce_min(e, rows.axes), 8); });
    case 2:
      if (!exact) return whole;
      return folding(1, 0, [&](const PrimExpr& e) {
        return g.random.one_in(2) ? reduce_max(eq(e, 3), rows.axes)
                                  : prod(cast(DType::int32, e) | 1, rows.axes);
      });
    case 3:
      if (!exact) return whole;
      folding(8, 0, [&](const PrimExpr& e) { return arg_max(e, rows)[0]; });
      return folding(0, 0, [&](const PrimExpr& e) { return arg_max(e, rows)[1]; });
    case 4:
      if (!exact || narrow) return whole;
      return folding(9 * total, 0, [&](const PrimExpr& e) {
        if (g.random.one_in(2)) return sum(e * e, rows.axes) - sum(e, rows.axes);
        const Exprs both = expr::reduce({e, e * e}, rows.axes, {0, 0}, [](const Exprs& a, const Exprs& b) {
          return Exprs{a[0] + b[0], a[1] + b[1]};
        });
        return both[1] - both[0];
      });
    case 5:
      if (!exact || narrow || rows.axes.size() < 2) return whole;
      return folding(total, 0, [&](const PrimExpr& e) {
        return sum(abs(sum(e, {rows.axes[0]})), {rows.axes.begin() + 1, rows.axes.end()});
      });
    default: return folding(total, drift, [&](const PrimExpr& e) { return sum(e, rows.axes); });
  }
}

Value add_softmax(Generator& g, const Value& x) {
  if (x.rank() == 0) return x;
  const Rows rows(g, x.shape());
  return softmax(g, g.small_real(x), rows);
}

Value add_normalisation(Generator& g, const Value& whole) {
  if (whole.rank() == 0) return whole;
  const Rows rows(g, whole.shape());
  const Value x = g.small_real(whole);
  if (x.error == 0 && g.random.one_in(3)) {
    // The same shape of program in exact arithmetic, which shows a single wrong term.
    const auto top =
        per_row(g, rows, true, [&](const Indices& i) { return reduce_max(x(rows.along(i)), rows.axes); });
    const Value centred = g.stage(x.shape(), 16, 0, [&](const Indices& i) { return x(i) - top(i); });
    const auto total =
        per_row(g, rows, true, [&](const Indices& i) { return sum(centred(rows.along(i)), rows.axes); });
    return g.stage(x.shape(), 256 * rows.most + 8, 0,
                   [&](const Indices& i) { return centred(i) * total(i) + x(i); });
  }
  const PrimExpr count = cast(x.dtype(), rows.count);
  const auto mean =
      per_row(g, rows, true, [&](const Indices& i) { return sum(x(rows.along(i)), rows.axes) / count; });
  const double drift = (rows.most / 4 + 2) * 8 * rounding;
  const Value centred =
      g.stage(x.shape(), 16, 2 * x.error + drift, [&](const Indices& i) { return x(i) - mean(i); });
  const auto spread = per_row(g, rows, true, [&](const Indices& i) {
    const PrimExpr e = centred(rows.along(i));
    return sqrt(sum(e * e, rows.axes) / count + 16);
  });
  return g.stage(x.shape(), 4, 2 * centred.error + drift,
                 [&](const Indices& i) { return centred(i) / spread(i); });
}

Value add_attention(Generator& g, const Value& x) {
  if (x.rank() < 2) return x;
  const Value q = g.small_real(x);
  const std::size_t last = q.rank() - 1;
  const Dim length = g.random.one_in(2) ? q.shape()[last - 1] : g.extent();
  const Shape keys_shape = with(q.shape(), last - 1, length);
  const Value keys = g.operand(keys_shape, q.dtype());
  const Value values =
      g.operand(g.random.one_in(3) ? with(keys_shape, last, g.size()) : keys_shape, q.dtype());

  const Dim d = expr::reduce_axis(q.shape()[last], "d"), j = expr::reduce_axis(length, "j");
  const Value products =
      sum_of_products(g, with(q.shape(), last, length), q, keys, {d}, [&](const Indices& i) {
        return q(with(i, last, d)) * keys(with(with(i, last - 1, i[last]), last, d));
      });
  const Value scores = g.small(products);
  const Value weights = g.random.one_in(4) ? scores : softmax(g, scores, Rows(g, scores.shape()));
  return sum_of_products(
      g, with(q.shape(), last, values.shape()[last]), weights, values, {j},
      [&](const Indices& i) { return weights(with(i, last, j)) * values(with(i, last - 1, j)); });
}

}  // namespace tensorkiln::support
