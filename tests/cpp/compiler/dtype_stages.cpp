// Random passages through the dtypes that the other stages do not compute with.
#include "expr/complex.h"
#include "generator.h"

namespace tensorkiln::support {
namespace {

/// A second place to read a tensor at, which keeps it from being fused away.
Indices mirrored(Indices at, const Shape& shape) {
  if (!at.empty()) at.back() = shape.back() - 1 - at.back();
  return at;
}

}  // namespace

Value add_small_dtype(Generator& g, const Value& whole) {
  if (whole.error > 0) return whole;
  const Value x = g.small_real(whole);
  const DType dtype = g.random.pick(small_dtypes);
  const expr::Tensor narrow =
      expr::compute(x.shape(), [&](const Indices& i) { return cast(dtype, x(i)); }, "narrow");
  return g.stage(x.shape(), 16, 0, [&](const Indices& i) {
    return floor(cast(DType::float32, maximum(narrow(i), narrow(mirrored(i, x.shape())))));
  });
}

Value add_complex(Generator& g, const Value& whole) {
  if (whole.error > 0 || whole.rank() == 0) return whole;
  const Value x = g.small_real(whole), y = g.operand(x.shape(), x.dtype());
  const expr::Tensor z =
      expr::compute(x.shape(), [&](const Indices& i) { return expr::make_complex(x(i), y(i)); }, "z");
  const bool sums = g.random.one_in(2);
  const Dim k = expr::reduce_axis(x.shape().back());
  const double terms = sums ? static_cast<double>(g.range(extent_of(k)).high) : 1;
  if (terms > 4096) return whole;
  return g.stage(x.shape(), terms * (x.bound + y.bound) * (x.bound + y.bound), 0, [&](const Indices& i) {
    const Indices at = sums ? with(i, i.size() - 1, k) : i;
    const PrimExpr term = z(i) * conj(z(mirrored(at, x.shape())));
    const PrimExpr value = sums ? sum(term, {k}) : term;
    return real_part(value) - imag_part(value);
  });
}

}  // namespace tensorkiln::support
