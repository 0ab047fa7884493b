#include "frontends/array/promotion.h"

#include <algorithm>

#include "base/error.h"
#include "expr/complex.h"
#include "tensor/scalar_cast.h"
#include "tensorkiln/ops.h"

namespace tensorkiln {
namespace {

enum class Kind { boolean, integer, real, complex };

Kind kind_of(DType dtype) {
  return is_complex(dtype)   ? Kind::complex
         : is_float(dtype)   ? Kind::real
         : is_integer(dtype) ? Kind::integer
                             : Kind::boolean;
}

DType wider(DType a, DType b) { return bit_width(a) < bit_width(b) ? b : a; }
DType complex_for(DType real) { return real == DType::float64 ? DType::complex128 : DType::complex64; }

DType promote_integers(DType a, DType b) {
  if (is_signed_integer(a) == is_signed_integer(b)) return wider(a, b);
  if (is_unsigned_integer(a)) std::swap(a, b);
  for (const DType candidate : {a, DType::int8, DType::int16, DType::int32, DType::int64}) {
    if (bit_width(candidate) >= bit_width(a) && bit_width(candidate) > bit_width(b)) return candidate;
  }
  return DType::float64;
}

DType promote_floats(DType a, DType b) {
  // Neither of two formats of one size holds the other, and e8m0 has the range of float32.
  const bool unordered =
      itemsize(a) == itemsize(b) || a == DType::float8_e8m0fnu || b == DType::float8_e8m0fnu;
  return unordered ? wider(DType::float32, wider(a, b)) : wider(a, b);
}

}  // namespace

DType result_type(DType x1, DType x2) {
  if (kind_of(x1) > kind_of(x2)) std::swap(x1, x2);
  if (x1 == x2 || x1 == DType::bool_) return x2;
  if (is_complex(x2)) return complex_for(result_type(expr::part_dtype(x1), expr::part_dtype(x2)));
  if (is_integer(x2)) return promote_integers(x1, x2);
  if (is_float(x1)) return promote_floats(x1, x2);
  return itemsize(x1) == 1 ? x2 : wider(x2, array::for_functions(x1));
}

namespace array {

DType promote(std::span<const Operand> operands) {
  std::optional<DType> strong;
  DType weak = DType::bool_;
  for (const Operand& operand : operands) {
    if (!operand.defined()) continue;
    const DType dtype = dtype_of_operand(operand);
    if (!operand.is_weak()) {
      strong = strong ? result_type(*strong, dtype) : dtype;
    } else if (kind_of(dtype) > kind_of(weak)) {
      weak = is_integer(dtype) ? DType::int64 : dtype;
    }
  }
  if (!strong) return weak;
  if (kind_of(weak) <= kind_of(*strong)) return *strong;
  return is_complex(weak) && is_float(*strong) ? complex_for(*strong) : weak;
}

DType promote(const graph::Tensors& tensors) {
  DType dtype = DType::bool_;
  for (const expr::Tensor& tensor : tensors)
    dtype = tensor.defined() ? result_type(dtype, tensor.dtype()) : dtype;
  return dtype;
}

DType for_functions(DType dtype) {
  if (is_inexact(dtype)) return dtype;
  return itemsize(dtype) == 1 ? DType::float16 : itemsize(dtype) == 2 ? DType::float32 : DType::float64;
}

DType for_quotients(DType dtype) { return is_inexact(dtype) ? dtype : DType::float64; }

DType for_sums(DType dtype) {
  return is_inexact(dtype) ? dtype : is_unsigned_integer(dtype) ? DType::uint64 : DType::int64;
}

bool keeps_kind(DType from, DType to) {
  return kind_of(from) <= kind_of(to) && !(is_signed_integer(from) && is_unsigned_integer(to));
}

bool fits(const Operand& operand, DType dtype) {
  if (!operand.is_weak() || operand.is_traced() || !is_integer(dtype) ||
      !is_integer(operand.tensor().dtype()))
    return true;
  const expr::Scalar number = expr::Scalar::load(operand.tensor().dtype(), operand.tensor().raw_data());
  const expr::Scalar converted = number.cast(dtype);
  return converted.cast(number.dtype) == number && (converted.to_double() < 0) == (number.to_double() < 0);
}

void settle(std::span<Operand> operands, DType dtype) {
  for (Operand& operand : operands) {
    if (!operand.is_weak()) continue;
    if (!fits(operand, dtype)) {
      const Tensor& number = operand.tensor();
      fail(ErrorKind::overflow, "the integer {} does not fit in {}",
           expr::Scalar::load(number.dtype(), number.raw_data()).str(), dtype_name(dtype));
    }
    operand = cast(operand, dtype);
  }
}

void settle_for_comparison(std::span<Operand> operands) {
  const DType dtype = promote(operands);
  for (Operand& operand : operands) {
    if (!fits(operand, dtype)) operand = operand.tensor();
  }
  settle(operands, dtype);
}

}  // namespace array
}  // namespace tensorkiln
