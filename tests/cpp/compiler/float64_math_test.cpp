// The error bounds of docs/accuracy.md for float64, on generated code, against long double.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numbers>

#include "support/generated_code.h"
#include "support/scalars.h"

namespace tensorkiln::support {
namespace {

using expr::Op;
using Exact = long double;

struct Function {
  Op op;
  double bound;  ///< In ULPs.
  Exact (*unary)(Exact);
  Exact (*binary)(Exact, Exact) = nullptr;

  friend void PrintTo(const Function& function, std::ostream* out) { *out << expr::op_name(function.op); }
};

constexpr Function functions[] = {
    {Op::exp, 1, std::exp},           {Op::log, 1, std::log},
    {Op::log2, 1, std::log2},         {Op::log10, 1, std::log10},
    {Op::sin, 1, std::sin},           {Op::cos, 1, std::cos},
    {Op::tan, 3, std::tan},           {Op::expm1, 3, std::expm1},
    {Op::log1p, 3, std::log1p},       {Op::tanh, 3, std::tanh},
    {Op::erf, 3, std::erf},           {Op::asin, 3, std::asin},
    {Op::acos, 3, std::acos},         {Op::atan, 3, std::atan},
    {Op::sinh, 3, std::sinh},         {Op::cosh, 3, std::cosh},
    {Op::asinh, 3, std::asinh},       {Op::acosh, 3, std::acosh},
    {Op::atanh, 3, std::atanh},       {Op::sigmoid, 3, [](Exact x) { return 1 / (1 + std::exp(-x)); }},
    {Op::pow, 1, nullptr, std::pow},  {Op::atan2, 3, nullptr, std::atan2},
    {Op::rem, 0, nullptr, std::fmod},
};

/// Infinite for a wrong sign, and for a NaN, an infinity or an exact zero that is on one side only.
double ulps_from(Exact exact, double actual) {
  constexpr double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) && std::isnan(actual) ? 0 : wrong;
  if (std::signbit(actual) != std::signbit(exact)) return wrong;
  const auto nearest = static_cast<double>(exact);
  if (exact == 0 || std::isinf(nearest)) return actual == nearest ? 0 : wrong;
  return static_cast<double>(std::ldexp(std::fabs(actual - exact), 52 - std::max(std::ilogb(exact), -1022)));
}

expr::Scalar number(double x) { return expr::Scalar::from_double(DType::float64, x); }

/// The special values, and the places where a function saturates or changes method.
Scalars edges() {
  Scalars values = special_values(DType::float64);
  // The last is unusually near to a multiple of pi/2.
  for (const double edge : {0x1p-1022,
                            0x1p-54,
                            0x1p-27,
                            std::numbers::sqrt2 - 1,
                            0.5,
                            1.0,
                            std::numbers::sqrt2,
                            6.0,
                            20.0,
                            40.0,
                            709.782712893384,
                            710.4758600739439,
                            745.1332191019411,
                            1418.0,
                            0x1p20,
                            0x1p30,
                            0x1p53,
                            0x1p60,
                            0x1p1000,
                            45.553093477052002}) {
    for (const double x : {std::nextafter(edge, 0.0), edge, std::nextafter(edge, HUGE_VAL)})
      values.insert(values.end(), {number(x), number(-x)});
  }
  return values;
}

double sample(Random& random) {
  switch (random.bits() % 8) {
    case 0: return std::bit_cast<double>(random.bits());
    case 1: return random.uniform(-1, 1);
    case 2: return random.uniform(-6, 6);
    case 3: return random.uniform(-750, 750);
    case 4: return 1 + random.uniform(-1, 1) * std::exp2(random.uniform(-50, 0));
    case 5: return random.uniform(-1, 1) * std::exp2(random.uniform(-60, 60));
    case 6: return std::round(random.uniform(-20, 20));
    default: return std::round(std::exp2(random.uniform(0, 21))) * std::numbers::pi / 2;
  }
}

Tensors arguments(const Function& function, std::uint64_t seed) {
  Random random(seed);
  Scalars x, y;
  for (int i = 0; i < 20'000; ++i) {
    const double first = sample(random);
    x.push_back(number(first));
    // Half of the powers span the whole range, which magnifies an error in the logarithm.
    const bool spans = function.op == Op::pow && i % 2 == 0;
    y.push_back(number(spans ? random.uniform(-750, 712) / std::log(std::fabs(first)) : sample(random)));
  }
  return {to_tensor(x), to_tensor(y)};
}

expr::Function applying(Op op) {
  return elementwise({DType::float64, DType::float64}, [&](const expr::Exprs& x) {
    return expr::Exprs{expr::apply(op, {x.begin(), x.begin() + expr::info(op).arity})};
  });
}

class Float64Math : public ::testing::TestWithParam<Function> {};
INSTANTIATE_TEST_SUITE_P(, Float64Math, ::testing::ValuesIn(functions), ::testing::PrintToStringParamName());

TEST_P(Float64Math, IsWithinItsBound) {
  if (device_under_test() != nullptr) GTEST_SKIP() << "a device calls its own library";
  const Function& function = GetParam();
  const Seeds seeds(1);
  double worst = 0;
  for_each_variant(applying(function.op), [&](const GeneratedCode& code) {
    const auto check = [&](const Tensors& in) {
      const Tensor result = code.run(in, {in[0]})[0];
      const double *x = in[0].data<const double>(), *y = in[1].data<const double>(),
                   *z = result.data<const double>();
      for (std::int64_t i = 0; i < result.numel() && !HasFailure(); ++i) {
        const double error =
            ulps_from(function.unary ? function.unary(x[i]) : function.binary(x[i], y[i]), z[i]);
        ASSERT_LE(error, function.bound) << fmt::format("{} at {}, {}", z[i], x[i], y[i]);
        worst = std::max(worst, error);
      }
    };
    check(all_combinations({edges(), function.unary ? Scalars{number(0)} : edges()}));
    for (std::uint64_t seed = seeds.first; seed < seeds.end; ++seed) check(arguments(function, seed));
  });
  RecordProperty("worst_ulps", fmt::format("{:.2f}", worst));
}

TEST(Float64Landmarks, AreExact) {
  if (device_under_test() != nullptr) GTEST_SKIP() << "a device calls its own library";
  using Cases = std::vector<std::array<double, 3>>;
  const auto expect = [](Op op, const Cases& cases) {
    std::array<Scalars, 2> columns;
    for (const auto& [x, y, z] : cases) {
      columns[0].push_back(number(x));
      columns[1].push_back(number(y));
    }
    const Tensors in = {to_tensor(columns[0]), to_tensor(columns[1])};
    for_each_variant(applying(op), [&](const GeneratedCode& code) {
      const Tensor result = code.run(in, {in[0]})[0];
      for (std::size_t i = 0; i < cases.size(); ++i)
        EXPECT_EQ(result.data<const double>()[i], cases[i][2])
            << op_name(op) << " of " << cases[i][0] << ", " << cases[i][1];
    });
  };
  Cases powers, twos, tens;
  for (std::int64_t base = 2; base < 200; ++base) {
    for (std::int64_t n = 1, power = base; power < (1LL << 53); ++n, power *= base)
      powers.push_back({static_cast<double>(base), static_cast<double>(n), static_cast<double>(power)});
    powers.push_back({static_cast<double>(base * base), 0.5, static_cast<double>(base)});
  }
  for (int n = -1074; n < 1024; ++n) {
    twos.push_back({std::ldexp(1.0, n), 0, static_cast<double>(n)});
    powers.push_back({2, static_cast<double>(n), std::ldexp(1.0, n)});
    if (std::abs(n) < 300) tens.push_back({std::stod(fmt::format("1e{}", n)), 0, static_cast<double>(n)});
  }
  using std::numbers::e;
  using std::numbers::pi;
  expect(Op::pow, powers);
  expect(Op::log2, twos);
  expect(Op::log10, tens);
  expect(Op::exp, {{0, 0, 1}, {1, 0, e}});
  expect(Op::log, {{1, 0, 0}, {e, 0, 1}});
  expect(Op::sin, {{pi / 2, 0, 1}});
  expect(Op::cos, {{0, 0, 1}, {pi, 0, -1}});
  expect(Op::atan2, {{1, 1, pi / 4}, {1, 0, pi / 2}, {0, -1, pi}});
  for (const Op op : {Op::tanh, Op::erf}) expect(op, {{20, 0, 1}, {-HUGE_VAL, 0, -1}});
}

}  // namespace
}  // namespace tensorkiln::support
