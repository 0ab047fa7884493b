// Rounding floats to 8-bit codes.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

inline bool is_byte(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

/// `cast(dtype, round(scaled) + zero_point)`, which saturates, and gives 0 for a NaN.
struct Quantisation {
  DType dtype;          ///< A byte.
  PrimExpr scaled;      ///< A float32,
  PrimExpr zero_point;  ///< and another, whose value is one of the dtype's.

  static std::optional<Quantisation> of(const PrimExpr& e);

  /// As operators write it.
  PrimExpr formula() const;
  /// The same value in fewer instructions.
  PrimExpr expansion() const;
  /// That value less the zero point, as a float32.
  PrimExpr centred() const;
};

/// The nearest integer to a float32, plus an even offset, for a sum that is known to fit in the byte `dtype`.
PrimExpr round_to_byte(DType dtype, const PrimExpr& x, int offset = 0);

}  // namespace tensorkiln::expr
