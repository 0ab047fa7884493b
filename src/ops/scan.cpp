// Prefix sums and products, as a blocked scan. The blocks are independent, so threads share them, and
// rounding errors grow with the logarithm of the length. A device takes about 64 n steps for each level, and
// a CPU n.
#include <functional>

#include "expr/build.h"
#include "expr/complex.h"
#include "expr/products.h"
#include "ops/reduction.h"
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

/// Elements that are not stored.
using Formula = std::function<PrimExpr(const Indices&)>;

/// The steps of one level of a scan along an axis.
struct Blocks {
  /// The prefixes within each block or, if `is_whole`, along the whole axis.
  Formula within(const Formula& terms, bool exclusive, const Monoid& monoid, bool is_whole) const {
    return [=, *this](const Indices& i) {
      const Dim k = expr::reduce_axis(is_whole ? shape[axis] : min(shape[axis], block)),
                at = is_whole ? k : floordiv(i[axis], block) * block + k;
      const auto term = [&] { return terms(with(i, axis, at)); };
      return monoid.fold(only_where(expr::lt(at, i[axis] + (exclusive ? 0 : 1)), term, monoid.identity), k);
    };
  }

  /// The last block's is not needed.
  expr::Tensor totals(const Formula& terms, const Monoid& monoid) const {
    const auto total = [&](const Indices& i) {
      const Dim k = expr::reduce_axis(block);
      return monoid.fold(terms(with(i, axis, i[axis] * block + k)), k);
    };
    return expr::compute(with(shape, axis, floordiv(max(shape[axis] - 1, 0), block)), total, "block_total");
  }

  /// Joins the prefixes `within` blocks to those of the totals.
  Formula after(const expr::Tensor& through, const Formula& within, const Monoid& monoid) const {
    return [=, *this](const Indices& i) {
      const Dim own = floordiv(i[axis], block);
      const auto before = [&] { return through(with(i, axis, own - 1)); };
      return monoid.combine(only_where(expr::lt(0, own), before, monoid.identity), within(i));
    };
  }

  Shape shape;
  int axis;
};

Formula prefix_formula(const Shape& shape, const Formula& terms, int axis, bool exclusive,
                       const Monoid& monoid, int levels = most_levels) {
  const Blocks blocks{shape, axis};
  const bool is_whole = levels == 1 || provably_le(shape[axis], 2 * block);
  Formula within = blocks.within(terms, exclusive, monoid, is_whole);
  if (is_whole) return within;
  const expr::Tensor totals = blocks.totals(terms, monoid);
  const expr::Tensor through = expr::compute(
      totals.shape(), prefix_formula(totals.shape(), totals, axis, false, monoid, levels - 1), "prefix");
  return blocks.after(through, within, monoid);
}

expr::Tensor prefixes(const Shape& shape, const Formula& terms, int axis, bool exclusive,
                      const Monoid& monoid) {
  return expr::compute(shape, prefix_formula(shape, terms, axis, exclusive, monoid), "prefix");
}

Monoid addition(DType dtype) { return {expr::make_constant(dtype, 0), expr::operator+ }; }

Monoid multiplication(DType dtype) { return {expr::make_constant(dtype, 1), expr::operator* }; }

using Scan = expr::Tensor (*)(const expr::Tensor& x, int axis, bool exclusive);

// A scan joins terms that are no prefix, and those can leave the range where no prefix does. So sums and
// products scale their terms by powers of two.

expr::Tensor prefix_sums(const expr::Tensor& x, int axis, bool exclusive) {
  if (is_complex(x.dtype())) {
    const auto of_part = [&](auto part) { return prefix_sums(map(x, part, "part"), axis, exclusive); };
    const expr::Tensor real = of_part([](const PrimExpr& z) { return expr::real_part(z); }),
                       imaginary = of_part([](const PrimExpr& z) { return expr::imag_part(z); });
    return expr::compute(
        x.shape(), [&](const Indices& i) { return expr::make_complex(real(i), imaginary(i)); }, "prefix");
  }
  if (!is_float(x.dtype())) return prefixes(x.shape(), x, axis, exclusive, addition(x.dtype()));
  // A term, or a block's total, is the difference of two prefixes, and two blocks of them may meet in any
  // order.
  constexpr double room = 4 * block;
  const auto scan = [&](const Formula& terms) {
    return prefix_formula(x.shape(), terms, axis, exclusive, addition(x.dtype()));
  };
  const auto shrunk = [&](const Indices& i) { return x(i) * (1 / room); };
  // The least numbers lose their last bits that way, and those are summed apart.
  const auto lost = [&](const Indices& i) { return select(lt(abs(x(i)), 1), x(i) - shrunk(i) * room, 0); };
  const Formula high = scan(shrunk), low = scan(lost);
  const expr::Tensor sums =
      expr::compute(x.shape(), [&](const Indices& i) { return high(i) * room + low(i); }, "prefix");
  return expr::differentiated_as(sums, scan(x)(sums->axes()));
}

/// Each element is a mantissa of about 1, times 2 to an int64.
struct ScaledTensor {
  expr::Tensor mantissas, exponents;
};

/// The prefix products of `x` times 2 to the `scales`. Logarithms tell how to scale each factor to keep its
/// prefix near 1.
ScaledTensor centred_products(const expr::Tensor& x, const Formula& scales, int axis) {
  const auto finite_logarithm = [](const PrimExpr& value) {
    const PrimExpr logarithm = expr::log2(abs(value));
    return select(lt(abs(logarithm), 2048), logarithm, 0);  // Not of 0, ∞ or NaN.
  };
  const expr::Tensor octaves = map(x, finite_logarithm, "octaves");
  const expr::Tensor sums = prefixes(
      x.shape(),
      [&](const Indices& i) { return cast(DType::float64, octaves(i)) + cast(DType::float64, scales(i)); },
      axis, false, addition(DType::float64));
  const expr::Tensor through =
      map(sums, [](const PrimExpr& sum) { return cast(DType::int64, round(sum)); }, "exponent");
  const Formula before = [=](const Indices& i) {
    return only_where(expr::lt(0, i[axis]), [&] { return through(with(i, axis, i[axis] - 1)); }, Dim(0));
  };
  const expr::Tensor factors = expr::compute(
      x.shape(),
      [&](const Indices& i) { return scaled(x(i), cast(DType::int64, scales(i)) + before(i) - through(i)); },
      "factor");
  return {prefixes(x.shape(), factors, axis, false, multiplication(x.dtype())), through};
}

/// The prefix products, from the kernel whose gradients take linear time.
expr::Tensor differentiable_products(const expr::Tensor& x, int axis, bool exclusive) {
  const auto swapped = [&](Indices i) {
    std::swap(i[axis], i.back());
    return i;
  };
  const auto factor = [&](const Indices& i) {
    if (!exclusive) return x(swapped(i));
    const auto before = [&] { return x(with(swapped(i), axis, i.back() - 1)); };
    return only_where(expr::lt(0, i.back()), before, expr::make_constant(x.dtype(), 1));
  };
  const expr::Tensor products =
      expr::RunningProducts{expr::compute(swapped(x.shape()), factor, "factors")}.call();
  return expr::compute(x.shape(), [&](const Indices& i) { return products(swapped(i)); }, "prefix");
}

/// Within a block, the product of the mantissas stays in range, so only the totals need centring.
expr::Tensor prefix_products(const expr::Tensor& x, int axis, bool exclusive) {
  const Monoid product = multiplication(x.dtype());
  if (!is_inexact(x.dtype())) return prefixes(x.shape(), x, axis, exclusive, product);
  const Blocks blocks{x.shape(), axis};
  const Monoid sum = addition(DType::int32);
  const Formula mantissa = [&](const Indices& i) { return normalise(x(i)).mantissa; },
                exponent = [&](const Indices& i) { return cast(DType::int32, normalise(x(i)).exponent); };
  const bool is_whole = provably_le(x.shape()[axis], block);
  Formula products = blocks.within(mantissa, exclusive, product, is_whole),
          exponents = blocks.within(exponent, exclusive, sum, is_whole);
  if (!is_whole) {
    const ScaledTensor through =
        centred_products(blocks.totals(mantissa, product), blocks.totals(exponent, sum), axis);
    const auto narrowed = [](const PrimExpr& wide) { return narrow_exponent(wide); };
    products = blocks.after(through.mantissas, products, product);
    exponents = blocks.after(map(through.exponents, narrowed, "exponent"), exponents, sum);
  }
  const expr::Tensor result =
      expr::compute(x.shape(), [&](const Indices& i) { return scaled(products(i), exponents(i)); }, "prefix");
  return expr::differentiated_as(result, differentiable_products(x, axis, exclusive));
}

expr::Tensor prefix_log_sums(const expr::Tensor& x, int axis, bool exclusive) {
  const PrimExpr none = expr::make_constant(x.dtype(), -std::numeric_limits<double>::infinity());
  return prefixes(x.shape(), x, axis, exclusive, {none, expr::logaddexp});
}

expr::Tensor cumulate(Call& call, std::int64_t given_axis, Scan scan) {
  const expr::Tensor& x = call.input(0);
  const int axis = to_axis(given_axis, x.rank());
  const auto in_order = [&](const expr::Tensor& t) { return call.flag("reverse") ? reversed(t, axis) : t; };
  return cast_to(x.dtype(),
                 in_order(scan(in_order(cast_to(widen(x.dtype()), x)), axis, call.flag("exclusive"))));
}

}  // namespace

void define_scans(Table& table) {
  table.add({"CumSum", 11, "x axis -> y", "exclusive reverse"},
            [](Call& call) { return cumulate(call, call.constant(1), prefix_sums); });
  table.add({"CumProd", 26, "x axis -> y", "exclusive reverse"},
            [](Call& call) { return cumulate(call, call.constant(1), prefix_products); });
  table.add({"LogCumSumExp", 29, "X -> Y", "axis"}, [](Call& call) {
    float_input(call, 0);
    return cumulate(call, call.integer("axis", 0), prefix_log_sums);
  });
}

}  // namespace tensorkiln::ops
