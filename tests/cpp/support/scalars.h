// The values at which arithmetic and casts go wrong, and tensors of them.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "expr/build.h"
#include "expr/compute.h"
#include "support/interpreter.h"
#include "support/random.h"

namespace tensorkiln::support {

using Scalars = std::vector<expr::Scalar>;

inline constexpr DType real_dtypes[] = {
    DType::bool_,    DType::int8,    DType::int16,   DType::int32,         DType::int64,
    DType::uint8,    DType::uint16,  DType::uint32,  DType::uint64,        DType::float16,
    DType::bfloat16, DType::float32, DType::float64, DType::float8_e4m3fn, DType::float8_e5m2};
/// Those that have no C++ type. They are only ever stored and cast.
inline constexpr DType small_dtypes[] = {DType::int4,
                                         DType::int2,
                                         DType::uint4,
                                         DType::uint2,
                                         DType::float4_e2m1fn,
                                         DType::float6_e2m3fn,
                                         DType::float6_e3m2fn,
                                         DType::float8_e4m3fnuz,
                                         DType::float8_e5m2fnuz,
                                         DType::float8_e8m0fnu};

inline std::vector<DType> all_real_dtypes() {
  std::vector<DType> all(std::begin(real_dtypes), std::end(real_dtypes));
  all.insert(all.end(), std::begin(small_dtypes), std::end(small_dtypes));
  return all;
}

/// The low bits of `bits`, as an element.
inline expr::Scalar from_bits(DType dtype, std::uint64_t bits) {
  return dtype == DType::bool_ ? expr::Scalar{dtype, bits & 1} : expr::Scalar::load(dtype, &bits);
}

inline bool is_nan(const expr::Scalar& x) { return is_float(x.dtype) && std::isnan(x.to_double()); }

/// Equal bits, but for those that a byte has to spare; or both NaN.
inline bool same_value(const expr::Scalar& a, const expr::Scalar& b) {
  if (a.dtype == b.dtype && bit_width(a.dtype) < 8) return a.cast(DType::float32) == b.cast(DType::float32);
  return a == b || (a.dtype == b.dtype && is_nan(a) && is_nan(b));
}

/// Zeros, the ends of the range, shift counts and, for floats, NaN, infinities, subnormals and halves.
inline Scalars special_values(DType dtype) {
  if (dtype == DType::bool_) return {{dtype, 0}, {dtype, 1}};
  const std::int64_t width = 8 * itemsize(dtype);
  const std::uint64_t sign = 1ULL << (width - 1);
  Scalars values;
  for (const std::uint64_t bits : {sign, sign + 1, sign - 1}) values.push_back(from_bits(dtype, bits));
  for (const int number : {0, 1, -1, 2, -2, 3, 7, -7, 100})
    values.push_back(expr::Scalar::from_int(dtype, number));
  if (is_integer(dtype)) {
    for (const std::int64_t count : {width - 1, width, width + 1})
      values.push_back(expr::Scalar::from_int(dtype, count));
    return values;
  }
  const expr::Scalar highest = *as_constant(expr::highest_value(dtype));
  for (const std::uint64_t bits : {highest.bits, highest.bits | sign, highest.bits - 1, std::uint64_t{1}})
    values.push_back(from_bits(dtype, bits));
  for (const double number : {0.5, -0.5, 1.5, -2.5, 0.1, 0.49999997, 0x1p23 + 1, -0x1p52 - 1})
    values.push_back(expr::Scalar::from_double(dtype, number));
  return values;
}

/// Every value of an 8- or 16-bit type. For a wider one, the ties and limits of all the narrower types, with
/// the nearest values on each side.
inline Scalars cast_boundaries(DType dtype) {
  Scalars values = special_values(dtype);
  if (itemsize(dtype) <= 2) {
    for (std::uint64_t bits = 0; bits >> (8 * itemsize(dtype)) == 0; ++bits)
      values.push_back(from_bits(dtype, bits));
    return values;
  }
  const auto add_around = [&](double number) {
    for (const double either : {number, -number}) {
      const std::uint64_t bits = expr::Scalar::from_double(dtype, either).bits;
      for (const std::uint64_t near : {bits - 1, bits, bits + 1}) values.push_back(from_bits(dtype, near));
    }
  };
  for (int exponent = is_float(dtype) ? -151 : 0; exponent <= (is_float(dtype) ? 128 : 64); ++exponent) {
    if ((exponent > -122 && exponent < -26) || (exponent > 64 && exponent < 127)) continue;
    add_around(std::ldexp(1, exponent));
    // Halfway above an even code, an odd one and the last one, at each precision and a subnormal's.
    for (const int digits : {1, 2, 3, 4, 8, 11, 24}) {
      const double half = std::ldexp(1, -digits);
      for (const double tie : {1 + half, 1 + 3 * half, 2 - half}) add_around(std::ldexp(tie, exponent));
    }
  }
  add_around(464);  // Halfway from the largest float8_e4m3fn to its NaN.
  Random random(1);
  for (int i = 0; i < 500; ++i) values.push_back(from_bits(dtype, random.bits()));
  return values;
}

inline Tensor to_tensor(const Scalars& values) {
  const DType dtype = values.at(0).dtype;
  Tensor result = empty({std::ssize(values)}, dtype);
  auto* bytes = static_cast<std::byte*>(result.mutable_raw_data());
  for (std::size_t i = 0; i < values.size(); ++i) values[i].store(bytes + i * itemsize(dtype));
  return result;
}

/// The element at a row-major position of a contiguous tensor.
inline expr::Scalar scalar_at(const Tensor& tensor, std::int64_t position) {
  const auto* bytes = static_cast<const std::byte*>(tensor.raw_data());
  return expr::Scalar::load(tensor.dtype(), bytes + position * itemsize(tensor.dtype()));
}

/// One column for each list, whose rows are all the ways to take a value from each.
inline std::vector<Tensor> all_combinations(const std::vector<Scalars>& lists) {
  std::size_t rows = 1, period = 1;
  for (const Scalars& list : lists) rows *= list.size();
  std::vector<Tensor> columns;
  for (const Scalars& list : lists) {
    Scalars column;
    for (std::size_t row = 0; row < rows; ++row) column.push_back(list[row / period % list.size()]);
    columns.push_back(to_tensor(column));
    period *= list.size();
  }
  return columns;
}

/// The function of vectors of one length that has an output for each of the formulas of their elements.
inline expr::Function elementwise(const std::vector<DType>& dtypes,
                                  FunctionRef<expr::Exprs(const expr::Exprs&)> formulas) {
  const Dim length("n"), i = make_variable("i", length);
  expr::Function function;
  expr::Exprs elements;
  for (const DType dtype : dtypes) {
    const std::string name(1, static_cast<char>('a' + elements.size()));
    function.inputs.push_back({expr::placeholder({length}, dtype, name)});
    elements.push_back(function.inputs.back().tensor(i));
  }
  for (const expr::PrimExpr& formula : formulas(elements)) {
    const std::string name = "y" + std::to_string(function.outputs.size());
    function.outputs.push_back({name, expr::compute_over({i}, formula, name)});
  }
  return function;
}

/// A formula of one element, interpreted on each of a vector's.
inline Tensor interpret_each(const Tensor& x, FunctionRef<expr::PrimExpr(const expr::PrimExpr&)> formula) {
  const auto formulas = [&](const expr::Exprs& elements) { return expr::Exprs{formula(elements[0])}; };
  return expr::interpret(elementwise({x.dtype()}, formulas), std::span(&x, 1))[0];
}

}  // namespace tensorkiln::support
