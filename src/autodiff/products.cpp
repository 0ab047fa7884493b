// The derivatives of products. A quotient of the whole by one factor is quick, but can say nothing of the
// higher ones at zeros. Those are all left to the kernel of running products.
#include "expr/products.h"

#include "autodiff/parts.h"
#include "expr/reduce.h"
#include "expr/traverse.h"

namespace tensorkiln::autodiff {
namespace {

/// The kernel is holomorphic, so its adjoints are conjugated on the way in and out.
expr::Tensor conjugated(const expr::Tensor& x) {
  if (!is_complex(x.dtype())) return x;
  return expr::compute(x.shape(), [&](const Indices& i) { return expr::conj(x(i)); }, x->name);
}

}  // namespace

PrimExpr others_by_quotient(const PrimExpr& source, const PrimExpr& g, const Axes& outer,
                            const Axes& reduced) {
  Axes variables = outer;
  variables.insert(variables.end(), reduced.begin(), reduced.end());
  const auto stored = [&](const PrimExpr& e, const char* name) { return over(outer, e, name)(outer); };
  const PrimExpr factor = widen(source);
  const auto is_unbounded = [](const PrimExpr& x) { return is_inf(x) | is_nan(x); };
  // Nothing can be divided out again by 0, an infinity or a NaN, so those factors are kept apart.
  const PrimExpr is_zero = eq(factor, 0),
                 is_wild = is_unbounded(expr::real_part(factor)) | is_unbounded(expr::imag_part(factor)),
                 ordinary = select(is_zero | is_wild, 1, factor);
  const auto is_no_other = [&](const PrimExpr& holds) {
    const PrimExpr one = expr::cast(DType::float32, holds);
    return eq(stored(expr::sum(one, reduced), "count"), one);
  };
  // To multiply by an infinity once more takes its sign out.
  const PrimExpr own_wild = select(is_wild, factor, 1),
                 wild = select(is_no_other(is_wild), 1,
                               stored(expr::prod(own_wild, reduced), "wild") * own_wild);
  const expr::Normalised whole = expr::product_in_range(ordinary, variables, reduced),
                         own = expr::normalise(ordinary), scale = expr::normalise(widen(g));
  const PrimExpr mantissa =
      stored(stored(whole.mantissa, "mantissa") * expr::cast(factor.dtype(), scale.mantissa), "mantissa");
  const PrimExpr sum = stored(whole.exponent, "exponent") + expr::cast(DType::int64, scale.exponent),
                 exponent = stored(expr::narrow_exponent(sum), "exponent");
  const PrimExpr quotient =
      expr::scaled(mantissa / own.mantissa * wild, exponent - expr::cast(DType::int32, own.exponent));
  return expr::cast(source.dtype(), select(is_no_other(is_zero), quotient, 0));
}

PrimExpr others_by_kernel(const PrimExpr& source, const PrimExpr& g, const Axes& outer, const Axes& reduced) {
  const Shape extents = extents_of(reduced);
  const Dim k = make_variable("k", product(extents));
  const Indices at = unflatten_index(k, extents);
  const PrimExpr factor = expr::substitute(widen(source), reduced, Exprs(at.begin(), at.end()));
  const PrimExpr weight = select(expr::eq(k, extent_of(k) - 1), expr::cast(factor.dtype(), g), 0);
  Axes axes = outer;
  axes.push_back(k);
  const expr::RunningProducts products{.factors = over(axes, factor, "factors"),
                                       .weights = over(axes, weight, "weights")};
  axes.back() = flatten_index(reduced, extents);
  return expr::cast(source.dtype(), products.call()(axes));
}

Adjoints through_running_products(const expr::RunningProducts& products, const expr::Tensor& adjoint) {
  const expr::Tensor g = conjugated(adjoint);
  // The result is linear in the adjoint and in each direction, and those may change places.
  expr::RunningProducts whole = products;
  if (products.weights.defined()) {
    whole.directions.push_back(g);
  } else {
    whole.weights = g;
  }
  Adjoints adjoints{{products.factors, conjugated(whole.call())}};
  for (std::size_t k = 0; k < products.directions.size(); ++k) {
    expr::RunningProducts without = whole;
    without.directions.erase(without.directions.begin() + static_cast<std::ptrdiff_t>(k));
    adjoints.push_back({products.directions[k], conjugated(without.call())});
  }
  if (!products.weights.defined()) return adjoints;
  whole.weights = {};
  adjoints.push_back({products.weights, conjugated(whole.call())});
  return adjoints;
}

Adjoints through_scattered_product(const expr::Tensor& data, const expr::Tensor& updates,
                                   const expr::Tensor& targets, const expr::Tensor& adjoint) {
  // One line has the updates and then the data, so each element of the data ends its own group.
  const Dim count = product(updates.shape());
  const auto line = [&](FunctionRef<PrimExpr(const Indices&)> of_update,
                        FunctionRef<PrimExpr(const Indices&)> of_data, const char* name) {
    const auto element = [&](const Indices& k) {
      return expr::if_then_else(expr::lt(k[0], count), of_update(unflatten_index(k[0], updates.shape())),
                                of_data(unflatten_index(k[0] - count, data.shape())));
    };
    return expr::compute({count + product(data.shape())}, element, name);
  };
  if (count == 0 || product(data.shape()) == 0) return {{data, adjoint}};
  const auto position = [&](const Indices& i) { return PrimExpr(flatten_index(i, data.shape())); };
  const auto nothing = [&](const Indices&) { return expr::make_constant(data.dtype(), 0); };
  const expr::RunningProducts products{.factors = line(updates, data, "factors"),
                                       .weights = line(nothing, conjugated(adjoint), "weights"),
                                       .groups = line(targets, position, "groups")};
  const expr::Tensor slopes = conjugated(products.call());
  const auto part = [&](const expr::Tensor& x, const Dim& start, const char* name) {
    const auto element = [&](const Indices& i) {
      return slopes(Indices{start + flatten_index(i, x.shape())});
    };
    return Adjoint{x, expr::compute(x.shape(), element, name)};
  };
  return {part(data, count, "data.grad"), part(updates, 0, "updates.grad")};
}

}  // namespace tensorkiln::autodiff
