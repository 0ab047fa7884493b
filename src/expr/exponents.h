// Taking the exponent out of a float32, a float64 or a complex number, and putting it back.
#pragma once

#include "expr/build.h"
#include "expr/complex.h"
#include "expr/float_layout.h"

namespace tensorkiln::expr {

/// `x` times 2 to the power of an integer, with no overflow on the way.
inline PrimExpr scaled(const PrimExpr& x, const PrimExpr& exponent) {
  if (is_complex(x.dtype()))
    return make_complex(scaled(real_part(x), exponent), scaled(imag_part(x), exponent));
  const FloatLayout layout(x.dtype());
  const PrimExpr whole = cast(layout.bits, minimum(maximum(exponent, 2 - 2 * layout.bias), 2 * layout.bias)),
                 half = whole >> 1;
  return x * layout.power_of_two(half) * layout.power_of_two(whole - half);
}

/// A number is its mantissa times 2 to its exponent. The mantissa's magnitude, or that of its larger part, is
/// from 1 to 2, but 0, an infinity or a NaN is its own mantissa.
struct Normalised {
  PrimExpr mantissa, exponent;
};

inline Normalised normalise(const PrimExpr& x) {
  const bool has_parts = is_complex(x.dtype());
  const auto times = [&](const PrimExpr& z, const PrimExpr& factor) {
    return has_parts ? make_complex(real_part(z) * factor, imag_part(z) * factor) : z * factor;
  };
  const PrimExpr size = has_parts ? maximum(abs(real_part(x)), abs(imag_part(x))) : abs(x);
  const FloatLayout layout(size.dtype());
  // A first step towards 1 leaves a normal number whose inverse is normal too.
  const PrimExpr step = select(lt(size, 1), make_constant(layout.bits, layout.mantissa_bits), -1),
                 first = layout.power_of_two(step);
  const PrimExpr field =
      minimum(bitcast(layout.bits, size * first) >> layout.mantissa_bits, 2 * layout.bias - 1);
  return {times(times(x, first), layout.power_of_two(layout.bias - field)), field - layout.bias - step};
}

/// An int64 exponent as an int32, with room for more to be added. Far out of range is as good as further.
inline PrimExpr narrow_exponent(const PrimExpr& exponent) {
  constexpr std::int64_t far = 1 << 30;
  return cast(DType::int32, minimum(maximum(exponent, -far), far));
}

/// The product of so many mantissas is in range. It is a whole number of vectors.
inline std::int64_t most_mantissas(DType dtype) {
  const bool is_wide = dtype == DType::float64 || dtype == DType::complex128;
  return (is_complex(dtype) ? 80 : 112) * (is_wide ? 8L : 1L);
}

}  // namespace tensorkiln::expr
