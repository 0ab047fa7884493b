// Single values, and the meaning of each arithmetic operation on them.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/dtype.h"
#include "expr/op.h"

namespace tensorkiln::expr {

/// One element of any real dtype.
struct Scalar {
  DType dtype = DType::int64;
  std::uint64_t bits = 0;  ///< As stored, zero-extended.

  /// The value cast to `dtype`.
  static Scalar from_double(DType dtype, double value);
  static Scalar from_int(DType dtype, std::int64_t value);
  static Scalar load(DType dtype, const void* address);

  void store(void* address) const;
  Scalar cast(DType to) const;
  double to_double() const;
  std::int64_t to_int() const;
  std::string str() const;

  bool operator==(const Scalar&) const = default;
};

/// Applies arithmetic, a comparison or a conversion. Only casts take or give narrow floats.
Scalar evaluate(Op op, DType result, std::span<const Scalar> operands);

}  // namespace tensorkiln::expr
