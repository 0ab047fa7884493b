// The fields of a float32 or a float64, for formulas that work on its bits.
#pragma once

#include "expr/build.h"

namespace tensorkiln::expr {

struct FloatLayout {
  explicit FloatLayout(DType of)
      : dtype(of),
        bits(of == DType::float64 ? DType::int64 : DType::int32),
        bias(of == DType::float64 ? 1023 : 127),
        mantissa_bits(of == DType::float64 ? 52 : 23) {}

  /// 2^n, for an integer within the range of normal numbers.
  PrimExpr power_of_two(const PrimExpr& n) const { return bitcast(dtype, (n + bias) << mantissa_bits); }
  /// Adding this to a small number rounds it to an integer, which is left in the low bits of the sum.
  double rounder() const { return static_cast<double>(std::int64_t{3} << (mantissa_bits - 1)); }

  DType dtype, bits;
  int bias, mantissa_bits;
};

}  // namespace tensorkiln::expr
