// The error bounds of docs/accuracy.md, and how they are measured.
#pragma once

#include <algorithm>
#include <bit>
#include <numbers>
#include <ostream>

#include "support/scalars.h"

namespace tensorkiln::support {

struct MathFunction {
  const char* name;
  expr::Op op;
  double (*exact)(double);
  double bound;         ///< In ULPs.
  double exponent = 0;  ///< For `pow`.

  expr::PrimExpr operator()(const expr::PrimExpr& x) const {
    return op == expr::Op::pow ? expr::pow(x, exponent) : expr::apply(op, {x});
  }
  friend void PrintTo(const MathFunction& function, std::ostream* out) { *out << function.name; }
};

inline constexpr MathFunction math_functions[] = {
    {"exp", expr::Op::exp, std::exp, 4},
    {"expm1", expr::Op::expm1, std::expm1, 4},
    {"log", expr::Op::log, std::log, 4},
    {"log1p", expr::Op::log1p, std::log1p, 4},
    {"sigmoid", expr::Op::sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 4},
    {"tanh", expr::Op::tanh, std::tanh, 4},
    {"erf", expr::Op::erf, std::erf, 4},
    {"sin", expr::Op::sin, std::sin, 4},
    {"cos", expr::Op::cos, std::cos, 4},
    {"tan", expr::Op::tan, std::tan, 4},
    {"asin", expr::Op::asin, std::asin, 4},
    {"acos", expr::Op::acos, std::acos, 4},
    {"atan", expr::Op::atan, std::atan, 4},
    {"sinh", expr::Op::sinh, std::sinh, 4},
    {"cosh", expr::Op::cosh, std::cosh, 4},
    {"asinh", expr::Op::asinh, std::asinh, 4},
    {"acosh", expr::Op::acosh, std::acosh, 4},
    {"atanh", expr::Op::atanh, std::atanh, 4},
    {"log2", expr::Op::log2, std::log2, 4},
    {"log10", expr::Op::log10, std::log10, 4},
    {"any_power", expr::Op::pow, [](double x) { return std::pow(x, 2.25); }, 1, 2.25},
    {"odd_power", expr::Op::pow, [](double x) { return std::pow(x, -7); }, 1, -7},
    {"cube", expr::Op::pow, [](double x) { return std::pow(x, 3); }, 4, 3},
    {"fourth_power", expr::Op::pow, [](double x) { return std::pow(x, 4); }, 4, 4},
    {"reciprocal", expr::Op::pow, [](double x) { return std::pow(x, -1); }, 4, -1},
    {"inverse_square", expr::Op::pow, [](double x) { return std::pow(x, -2); }, 4, -2},
    {"root", expr::Op::pow, [](double x) { return std::pow(x, 0.5); }, 4, 0.5},
    {"inverse_root", expr::Op::pow, [](double x) { return std::pow(x, -0.5); }, 4, -0.5},
};

/// The distance in units of the exact value's last place as a float32. It is infinite for a wrong sign, and
/// for a NaN, an infinity or an exact zero that is on one side only.
inline double ulp_error(float actual, double exact) {
  constexpr double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) && std::isnan(actual) ? 0 : wrong;
  if (std::signbit(actual) != std::signbit(exact)) return wrong;
  const auto nearest = static_cast<float>(exact);
  if (exact == 0 || std::isinf(nearest)) return actual == nearest ? 0 : wrong;
  return std::ldexp(std::fabs(actual - exact), 23 - std::max(std::ilogb(exact), -126));
}

struct WorstError {
  double ulps = 0;
  float at = 0;

  void add(const float* x, const float* actual, const double* exact, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      // Most results cannot be the worst, which is quick to see: an ULP is over 2^-24 of the value.
      const double apart = actual[i] - exact[i], allowed = exact[i] * ulps * 0x1p-24;
      if (apart * apart < allowed * allowed) continue;
      const double error = ulp_error(actual[i], exact[i]);
      if (error > ulps) *this = {error, x[i]};
    }
  }
};

inline WorstError worst_error(const MathFunction& function, const Tensor& x, const Tensor& y) {
  const float* in = x.data<const float>();
  std::vector<double> exact(x.numel());
  std::transform(in, in + exact.size(), exact.begin(), function.exact);
  WorstError worst;
  worst.add(in, y.data<const float>(), exact.data(), exact.size());
  return worst;
}

/// The special values, the places where a function saturates or changes method, and `count` random floats.
inline Tensor math_samples(int count) {
  Scalars values = special_values(DType::float32);
  const auto add = [&](double x) { values.push_back(expr::Scalar::from_double(DType::float32, x)); };
  // The last three are unusually near to multiples of pi/2.
  for (const double edge : {0x1p-126,
                            0x1p-25,
                            0x1p-12,
                            0.5,
                            1.0,
                            3.92,
                            4.5,
                            9.02,
                            10.0,
                            17.33,
                            20.0,
                            87.3365,
                            88.72283,
                            89.41599,
                            103.972,
                            132.4,
                            176.0,
                            1e4,
                            0x1p24,
                            1e19,
                            3.4e38,
                            252.89820861816406,
                            505.7964172363281,
                            52516.43359375}) {
    for (const double step : {-0x1p-23, 0.0, 0x1p-23}) {
      add(edge * (1 + step));
      add(-edge * (1 + step));
    }
  }
  Random random(1);
  for (int i = 0; i < count / 5; ++i) {
    values.push_back(from_bits(DType::float32, random.bits()));
    for (const double width : {1.0, 5.0, 110.0}) add(random.uniform(-width, width));
    add(std::round(std::exp2(random.uniform(0, 24))) * std::numbers::pi / 2);
  }
  return to_tensor(values);
}

}  // namespace tensorkiln::support
