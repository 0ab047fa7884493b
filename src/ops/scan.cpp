// Prefix sums and products, as a blocked scan. The blocks are independent, so threads share them, and
// rounding errors grow with the logarithm of the length. A device takes about 64 n steps for each level, and
// a CPU n.
#include "expr/build.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

constexpr std::int64_t block = 64;
/// Enough for 64³ elements before the top level's work grows quadratically.
constexpr int most_levels = 3;

struct Monoid {
  PrimExpr identity;
  PrimExpr (*combine)(const PrimExpr& a, const PrimExpr& b);

  PrimExpr fold(const PrimExpr& source, const Dim& axis) const {
    return expr::reduce({source}, {axis}, {identity},
                        [&](const Exprs& a, const Exprs& b) { return Exprs{combine(a[0], b[0])}; })[0];
  }
};

expr::Tensor prefixes(const expr::Tensor& x, int axis, bool exclusive, const Monoid& monoid, int levels) {
  const Dim size = x.shape()[axis];
  const bool whole = levels == 1 || provably_le(size, 2 * block);
  /// The fold of the block from `first`, as far as `end`.
  const auto fold_run = [&](const Indices& i, const Dim& first, const Dim& end) {
    const Dim k = expr::reduce_axis(whole ? size : min(size, block));
    return monoid.fold(
        only_where(
            expr::lt(first + k, end), [&] { return x(with(i, axis, first + k)); }, monoid.identity),
        k);
  };
  const auto within_block = [&](const Indices& i) {
    return fold_run(i, whole ? Dim(0) : floordiv(i[axis], block) * block, i[axis] + (exclusive ? 0 : 1));
  };
  expr::Tensor local = expr::compute(x.shape(), within_block, "prefix");
  if (whole) return local;

  const expr::Tensor totals = expr::compute(
      with(x.shape(), axis, ceildiv(size, block)),
      [&](const Indices& i) { return fold_run(i, i[axis] * block, size); }, "block_total");
  const expr::Tensor before = prefixes(totals, axis, true, monoid, levels - 1);
  const auto element = [&](const Indices& i) {
    return monoid.combine(before(with(i, axis, floordiv(i[axis], block))), local(i));
  };
  return expr::compute(x.shape(), element, "prefix");
}

/// `x` times 2 to the power of an int64, with no overflow on the way.
PrimExpr scaled(const PrimExpr& x, const PrimExpr& exponent) {
  const bool is_double = x.dtype() == DType::float64;
  const DType bits = is_double ? DType::int64 : DType::int32;
  const std::int64_t bias = is_double ? 1023 : 127, mantissa_bits = is_double ? 52 : 23;
  const PrimExpr whole = cast(bits, minimum(maximum(exponent, 2 - 2 * bias), 2 * bias)), half = whole >> 1;
  const auto power = [&](const PrimExpr& n) { return bitcast(x.dtype(), (n + bias) << mantissa_bits); };
  return x * power(half) * power(whole - half);
}

/// A scan multiplies runs of factors that are no prefix, and those can overflow where no prefix does. So each
/// factor is scaled by the power of two that keeps its prefix near 1, which changes no digit.
expr::Tensor prefix_products(const expr::Tensor& x, int axis, bool exclusive, const Monoid& monoid) {
  const auto octaves = [](const PrimExpr& value) {
    const PrimExpr logarithm = expr::log2(abs(value));
    return cast(DType::float64, select(lt(abs(logarithm), 2048), logarithm, 0));  // Not of 0, ∞ or NaN.
  };
  const expr::Tensor sums = prefixes(map(x, octaves, "octaves"), axis, false,
                                     {expr::make_constant(DType::float64, 0), expr::operator+}, most_levels);
  const expr::Tensor through =
      map(sums, [](const PrimExpr& sum) { return cast(DType::int64, round(sum)); }, "exponent");
  const auto before = [&](const Indices& i) {
    return only_where(expr::lt(0, i[axis]), [&] { return through(with(i, axis, i[axis] - 1)); }, Dim(0));
  };
  const expr::Tensor factors = expr::compute(
      x.shape(), [&](const Indices& i) { return scaled(x(i), before(i) - through(i)); }, "factor");
  const expr::Tensor products = prefixes(factors, axis, exclusive, monoid, most_levels);
  return expr::compute(
      x.shape(), [&](const Indices& i) { return scaled(products(i), exclusive ? before(i) : through(i)); },
      "prefix");
}

expr::Tensor cumulate(Call& call, std::int64_t given_axis, double identity,
                      decltype(Monoid::combine) combine) {
  const expr::Tensor& x = call.input(0);
  const int axis = to_axis(given_axis, x.rank());
  const auto in_order = [&](const expr::Tensor& t) { return call.flag("reverse") ? reversed(t, axis) : t; };
  const DType wide = widen(x.dtype());
  const Monoid monoid{expr::make_constant(wide, identity), combine};
  const expr::Tensor terms = in_order(cast_to(wide, x));
  const bool exclusive = call.flag("exclusive");
  return cast_to(x.dtype(), in_order(is_float(wide) && identity == 1
                                         ? prefix_products(terms, axis, exclusive, monoid)
                                         : prefixes(terms, axis, exclusive, monoid, most_levels)));
}

}  // namespace

void define_scans(Table& table) {
  table.add({"CumSum", 11, "x axis -> y", "exclusive reverse"},
            [](Call& call) { return cumulate(call, call.constant(1), 0, expr::operator+); });
  table.add({"CumProd", 26, "x axis -> y", "exclusive reverse"},
            [](Call& call) { return cumulate(call, call.constant(1), 1, expr::operator*); });
  table.add({"LogCumSumExp", 29, "X -> Y", "axis"}, [](Call& call) {
    float_input(call, 0);
    return cumulate(call, call.integer("axis", 0), -std::numeric_limits<double>::infinity(), expr::logaddexp);
  });
}

}  // namespace tensorkiln::ops
