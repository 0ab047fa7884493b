// Taking the exponent out of a float32, a float64 or a complex number, and putting it back.
#pragma once

#include "expr/build.h"
#include "expr/complex.h"
#include "expr/float_layout.h"
#include "ops/common.h"

namespace tensorkiln::ops {

/// `x` times 2 to the power of an integer, with no overflow on the way.
inline PrimExpr scaled(const PrimExpr& x, const PrimExpr& exponent) {
  if (is_complex(x.dtype()))
    return expr::make_complex(scaled(expr::real_part(x), exponent), scaled(expr::imag_part(x), exponent));
  const expr::FloatLayout layout(x.dtype());
  const PrimExpr whole = cast(layout.bits, minimum(maximum(exponent, 2 - 2 * layout.bias), 2 * layout.bias)),
                 half = whole >> 1;
  return x * layout.power_of_two(half) * layout.power_of_two(whole - half);
}

/// A number of magnitude about 1 to 4, and the int64 exponent that scales it to `x`. A subnormal gives a
/// smaller number, and 0, an infinity or a NaN gives itself.
inline Exprs mantissa_and_exponent(const PrimExpr& x) {
  const bool has_parts = is_complex(x.dtype());
  const PrimExpr size = has_parts ? maximum(abs(expr::real_part(x)), abs(expr::imag_part(x))) : abs(x);
  const expr::FloatLayout layout(size.dtype());
  const PrimExpr field = minimum(bitcast(layout.bits, size) >> layout.mantissa_bits, 2 * layout.bias - 1);
  const PrimExpr inverse = bitcast(size.dtype(), (2 * layout.bias - field) << layout.mantissa_bits);
  return {has_parts ? expr::make_complex(expr::real_part(x) * inverse, expr::imag_part(x) * inverse)
                    : x * inverse,
          cast(DType::int64, field - layout.bias)};
}

}  // namespace tensorkiln::ops
