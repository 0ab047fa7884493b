#include "expr/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "tensor/scalar_cast.h"

namespace tensorkiln::expr {
namespace {

static_assert(std::endian::native == std::endian::little, "a Scalar's low bytes are the stored element");

int width_of(DType dtype) { return dtype == DType::bool_ ? 1 : static_cast<int>(itemsize(dtype)) * 8; }

Scalar truth(bool value) { return {DType::bool_, value ? 1U : 0U}; }

template <typename T>
Scalar compare(Op op, T a, T b) {
  return truth(op == Op::eq ? a == b : op == Op::ne ? a != b : op == Op::lt ? a < b : a <= b);
}

/// Computed in double, whatever the dtype: the nearest thing to an exact answer.
double float_function(Op op, double x) {
  switch (op) {
    case Op::floor: return std::floor(x);
    case Op::ceil: return std::ceil(x);
    case Op::trunc: return std::trunc(x);
    case Op::round: return std::nearbyint(x);
    case Op::sqrt: return std::sqrt(x);
#define TK_CASE(name, description) \
  case Op::name: return std::name(x);
      TENSORKILN_C_MATH_FUNCTIONS(TK_CASE)
#undef TK_CASE
    default:
      TK_ASSERT(op == Op::sigmoid);
      return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
  }
}

template <typename T>
T float_arithmetic(Op op, T a, T b, T c) {
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return std::fabs(a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::rem: return std::fmod(a, b);
    case Op::floormod: {
      const T r = std::fmod(a, b);
      return r != 0 && (r < 0) != (b < 0) ? r + b : r;
    }
    case Op::min: return b < a || std::isnan(b) ? b : a;
    case Op::max: return b > a || std::isnan(b) ? b : a;
    case Op::pow: return static_cast<T>(std::pow(static_cast<double>(a), static_cast<double>(b)));
    case Op::atan2: return static_cast<T>(std::atan2(static_cast<double>(a), static_cast<double>(b)));
    case Op::fma: return std::fma(a, b, c);
    default: return static_cast<T>(float_function(op, a));
  }
}

template <typename T>
Scalar evaluate_float(Op op, DType dtype, std::span<const Scalar> operands) {
  T x[3] = {};
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i].store(&x[i]);
  if (is_comparison(op)) return compare(op, x[0], x[1]);
  const T result = float_arithmetic(op, x[0], x[1], x[2]);
  return Scalar::load(dtype, &result);
}

/// 128 bits hold every operand and every quotient; the caller wraps the result.
__int128_t integer_arithmetic(Op op, int width, __int128_t a, __int128_t b, __int128_t c) {
  const auto low_product = static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  const bool round_down = b != 0 && a % b != 0 && (a < 0) != (b < 0);
  const bool shifts_out = b < 0 || b >= width;
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return a < 0 ? -a : a;
    case Op::bit_not: return ~a;
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return low_product;
    case Op::fma: return low_product + c;
    case Op::div: return b == 0 ? 0 : a / b;
    case Op::rem: return b == 0 ? 0 : a % b;
    case Op::floordiv: return b == 0 ? 0 : a / b - (round_down ? 1 : 0);
    case Op::floormod: return b == 0 ? 0 : a % b + (round_down ? b : 0);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::shift_left: return shifts_out ? 0 : static_cast<std::uint64_t>(a) << static_cast<int>(b);
    default: TK_ASSERT(op == Op::shift_right); return a >> (shifts_out ? 64 : static_cast<int>(b));
  }
}

Scalar evaluate_integer(Op op, DType dtype, std::span<const Scalar> operands) {
  __int128_t x[3] = {};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    x[i] = is_signed_integer(dtype) ? __int128_t{operands[i].to_int()} : __int128_t{operands[i].bits};
  }
  if (is_comparison(op)) return compare(op, x[0], x[1]);
  const int width = width_of(dtype);
  return {dtype, static_cast<std::uint64_t>(integer_arithmetic(op, width, x[0], x[1], x[2])) &
                     (~0ULL >> (64 - width))};
}

}  // namespace

Scalar Scalar::from_double(DType dtype, double value) { return load(DType::float64, &value).cast(dtype); }
Scalar Scalar::from_int(DType dtype, std::int64_t value) { return load(DType::int64, &value).cast(dtype); }

Scalar Scalar::load(DType dtype, const void* address) {
  TK_ASSERT(!is_complex(dtype));
  Scalar result{dtype, 0};
  std::memcpy(&result.bits, address, itemsize(dtype));
  return dtype == DType::bool_ ? truth(result.bits != 0) : result;
}

void Scalar::store(void* address) const { std::memcpy(address, &bits, itemsize(dtype)); }

Scalar Scalar::cast(DType to) const {
  if (to == dtype) return *this;
  TK_ASSERT(!is_complex(to));
  Scalar result{to, 0};
  cast_element(dtype, &bits, to, &result.bits);
  return result;
}

double Scalar::to_double() const { return std::bit_cast<double>(cast(DType::float64).bits); }
std::int64_t Scalar::to_int() const { return static_cast<std::int64_t>(cast(DType::int64).bits); }

std::string Scalar::str() const {
  if (dtype == DType::bool_) return bits != 0 ? "true" : "false";
  if (is_unsigned_integer(dtype)) return std::to_string(bits);
  if (is_signed_integer(dtype)) return std::to_string(to_int());
  return dtype == DType::float64 ? fmt::format("{}", to_double())
                                 : fmt::format("{}", static_cast<float>(to_double()));
}

Scalar evaluate(Op op, DType result, std::span<const Scalar> operands) {
  const DType dtype = operands[0].dtype;
  if (op == Op::cast) return operands[0].cast(result);
  if (op == Op::bitcast) return {result, operands[0].bits};
  if (dtype == DType::float32) return evaluate_float<float>(op, dtype, operands);
  if (dtype == DType::float64) return evaluate_float<double>(op, dtype, operands);
  TK_ASSERT(!is_float(dtype));
  return evaluate_integer(op, dtype, operands);
}

}  // namespace tensorkiln::expr
