// Each rule of the builders is shown to fire, to keep every value, and to leave a near miss alone.
#include "expr/simplify.h"

#include <gtest/gtest.h>

#include <cstring>

#include "expr/printer.h"
#include "expr/traverse.h"
#include "support/errors.h"
#include "support/scalars.h"

namespace tensorkiln::expr {
namespace {

using namespace tensorkiln::support;

/// The node as written, which no rule has seen.
PrimExpr verbatim(Op op, DType dtype, Exprs args) {
  return intern({.op = op, .dtype = dtype, .args = std::move(args)});
}
PrimExpr verbatim(Op op, Exprs args) {
  const DType dtype = is_comparison(op) ? DType::bool_ : args[0].dtype();
  return verbatim(op, dtype, std::move(args));
}

PrimExpr simplified(const PrimExpr& e) {
  if (!is_arithmetic(e.op()) && !is_conversion(e.op())) return e;
  Exprs args;
  for (const PrimExpr& arg : e->args) args.push_back(simplified(arg));
  if (e.op() == Op::cast) return cast(e.dtype(), args[0]);
  return e.op() == Op::bitcast ? bitcast(e.dtype(), args[0]) : apply(e.op(), args);
}

tensorkiln::Tensor values_of(DType dtype) {
  Scalars values = special_values(dtype);
  Random random(2);
  for (int i = 0; i < 40; ++i) values.push_back(from_bits(dtype, random.bits()));
  return to_tensor(values);
}

/// Checks `formula` of an element against its simplified self, and returns that as text.
std::string check(DType dtype, FunctionRef<PrimExpr(const PrimExpr&)> formula) {
  const tensorkiln::Tensor x = values_of(dtype);
  const Function function =
      elementwise({dtype}, [&](const Exprs& a) { return Exprs{formula(a[0]), simplified(formula(a[0]))}; });
  const auto y = interpret(function, std::span(&x, 1));
  for (std::int64_t i = 0; i < x.numel(); ++i) {
    if (same_value(scalar_at(y[0], i), scalar_at(y[1], i))) continue;
    ADD_FAILURE() << to_string(function.outputs[0].tensor) << " differs from "
                  << to_string(function.outputs[1].tensor) << " at " << dtype_name(dtype) << " "
                  << scalar_at(x, i).str();
    break;
  }
  return to_string(function.outputs[1].tensor->body());
}

struct Rule {
  Op op;
  std::vector<DType> dtypes;
  std::optional<double> left, right;  ///< Empty for the variable.
  const char* result;
};

TEST(Simplify, BinaryRules) {
  const std::vector floats = {DType::float32, DType::float64}, bools = {DType::bool_};
  const std::vector integers = {DType::int8, DType::uint16, DType::int32, DType::int64, DType::uint64};
  const std::optional<double> a;
  const Rule rules[] = {
      {Op::mul, floats, a, 1, "a[i]"},
      {Op::mul, integers, 1, a, "a[i]"},
      {Op::mul, floats, a, 0, "a[i] * 0"},
      {Op::div, floats, a, 1, "a[i]"},
      {Op::div, integers, a, 1, "a[i]"},
      {Op::div, floats, 1, a, "1 / a[i]"},
      {Op::div, floats, a, 8, "a[i] * 0.125"},
      {Op::div, floats, a, -0.25, "a[i] * -4"},
      {Op::div, floats, a, 3, "a[i] / 3"},
      {Op::div, floats, a, 0, "a[i] / 0"},
      {Op::div, {DType::float32}, a, 0x1p-149, "a[i] / 1e-45"},
      {Op::div, integers, a, 8, "a[i] / 8"},
      {Op::div, floats, a, a, "a[i] / a[i]"},
      {Op::pow, floats, a, 1, "a[i]"},
      {Op::pow, {DType::float32}, a, 2, "a[i] * a[i]"},
      {Op::pow, floats, 2, a, "pow(2, a[i])"},
      {Op::sub, floats, a, 0, "a[i]"},
      {Op::sub, floats, a, -0.0, "a[i] - -0"},
      {Op::sub, floats, 0, a, "0 - a[i]"},
      {Op::sub, floats, a, a, "a[i] - a[i]"},
      {Op::add, integers, a, 0, "a[i]"},
      {Op::add, integers, 0, a, "a[i]"},
      {Op::add, floats, a, 0, "a[i] + 0"},
      {Op::min, floats, a, a, "a[i]"},
      {Op::max, integers, a, a, "a[i]"},
      {Op::max, floats, a, -HUGE_VAL, "max(a[i], -inf)"},
      {Op::eq, integers, a, a, "true"},
      {Op::le, integers, a, a, "true"},
      {Op::ne, integers, a, a, "false"},
      {Op::lt, integers, a, a, "false"},
      {Op::eq, floats, a, a, "a[i] == a[i]"},
      {Op::bit_and, bools, a, 1, "a[i]"},
      {Op::bit_and, bools, 1, a, "a[i]"},
      {Op::bit_and, bools, a, 0, "false"},
      {Op::bit_and, bools, 0, a, "false"},
      {Op::bit_and, bools, a, a, "a[i]"},
      {Op::bit_and, integers, a, 1, "a[i] & 1"},
      {Op::bit_or, bools, a, 0, "a[i]"},
      {Op::bit_or, bools, 0, a, "a[i]"},
      {Op::bit_or, bools, a, 1, "true"},
      {Op::bit_or, bools, 1, a, "true"},
      {Op::bit_xor, bools, a, 1, "a[i] ^ true"},
      {Op::add, {DType::int8}, 100, 100, "-56"},
      {Op::floormod, {DType::int32, DType::int64, DType::float32}, -7, 2, "1"},
      {Op::div, integers, 7, 0, "0"},
  };
  for (const Rule& rule : rules) {
    for (const DType dtype : rule.dtypes) {
      const auto formula = [&](const PrimExpr& x) {
        const auto operand = [&](std::optional<double> number) {
          return number ? make_constant(dtype, *number) : x;
        };
        return verbatim(rule.op, {operand(rule.left), operand(rule.right)});
      };
      EXPECT_EQ(check(dtype, formula), rule.result) << dtype_name(dtype);
    }
  }
}

TEST(Simplify, UnaryRules) {
  const auto twice = [](DType dtype, Op outer, Op inner) {
    return check(dtype, [&](const PrimExpr& x) { return verbatim(outer, {verbatim(inner, {x})}); });
  };
  EXPECT_EQ(twice(DType::float32, Op::neg, Op::neg), "a[i]");
  EXPECT_EQ(twice(DType::int8, Op::neg, Op::neg), "a[i]");
  EXPECT_EQ(twice(DType::bool_, Op::bit_not, Op::bit_not), "a[i]");
  EXPECT_EQ(twice(DType::int8, Op::neg, Op::bit_not), "neg(bit_not(a[i]))");
  EXPECT_EQ(twice(DType::float32, Op::log, Op::exp), "log(exp(a[i]))");
}

std::string cast_twice(Op op, DType from, DType through, DType to) {
  return check(from, [&](const PrimExpr& x) { return verbatim(op, to, {verbatim(op, through, {x})}); });
}

TEST(Simplify, NoChainOfTwoCastsChangesAValue) {
  for (const DType from : real_dtypes) {
    for (const DType through : real_dtypes) {
      for (const DType to : real_dtypes) cast_twice(Op::cast, from, through, to);
    }
  }
}

TEST(Simplify, OnlyALosslessCastIsDropped) {
  using enum DType;
  EXPECT_EQ(cast_twice(Op::cast, float16, float32, float16), "a[i]");
  EXPECT_EQ(cast_twice(Op::cast, uint8, int32, float32), "f32(a[i])");
  EXPECT_EQ(cast_twice(Op::cast, int16, float32, int16), "a[i]");
  EXPECT_EQ(cast_twice(Op::cast, float32, float16, float32), "f32(f16(a[i]))");
  EXPECT_EQ(cast_twice(Op::cast, int16, float32, int8), "i8(f32(a[i]))");
  EXPECT_EQ(cast_twice(Op::cast, int8, uint32, int64), "i64(u32(a[i]))");
  EXPECT_EQ(cast_twice(Op::bitcast, float32, int32, float32), "a[i]");
}

TEST(Simplify, ACastIsLosslessOnlyIfEveryValueSurvives) {
  for (const DType from : all_real_dtypes()) {
    const Scalars values = itemsize(from) == 2 ? special_values(from) : cast_boundaries(from);
    for (const DType to : all_real_dtypes()) {
      if (!is_lossless_cast(from, to)) continue;
      for (const Scalar& x : values) {
        const Scalar y = x.cast(to);
        ASSERT_TRUE(same_value(y.cast(from), x) && same_value(y.cast(DType::float64), x.cast(DType::float64)))
            << dtype_name(from) << " " << x.str() << " to " << dtype_name(to);
      }
    }
  }
}

TEST(Simplify, IndexArithmeticStaysADimWhereThatIsExact) {
  const Dim i = make_variable("i", 12), j = make_variable("j", 5);
  const Dim operands[] = {i, j + 1, i - 6, -j - 1, 3 * i + j, 0, 4, -3, 12, Interval().high, Interval().low};
  const auto values = [&](const PrimExpr& e) { return interpret(std::vector{i, j}, e, {}); };
  const auto expect_same = [&](const PrimExpr& e) {
    const tensorkiln::Tensor before = values(e), after = values(simplified(e));
    EXPECT_EQ(std::memcmp(before.raw_data(), after.raw_data(), before.nbytes()), 0) << to_string(e);
  };
  for (const Dim& a : operands) {
    for (const Op op : {Op::neg, Op::abs}) expect_same(verbatim(op, {a}));
    for (const Dim& b : operands) {
      for (const Op op : {Op::add, Op::sub, Op::mul, Op::div, Op::rem, Op::floordiv, Op::floormod, Op::min,
                          Op::max, Op::eq, Op::ne, Op::lt, Op::le})
        expect_same(verbatim(op, {a, b}));
    }
  }
  EXPECT_EQ(to_string(apply(Op::div, {4 * i + 3, 4})), "i");
  EXPECT_EQ(to_string(apply(Op::floormod, {i - 6, 4})), "((i + 2) % 4)");
  EXPECT_EQ(to_string(apply(Op::rem, {i - 6, 4})), "rem(i - 6, 4)");
  EXPECT_EQ(to_string(apply(Op::floordiv, {i, j})), "floordiv(i, j)");
  EXPECT_EQ(to_string(in_range(i, 0, 12)), "true");
  EXPECT_EQ(to_string(in_range(i, 0, 11)), "i < 11");
}

TEST(Build, ChoicesAndChecksThatAreKnownVanish) {
  const Dim i = make_variable("i", 4);
  const Tensor x = placeholder({4}, DType::float32, "x");
  EXPECT_EQ(to_string(if_then_else(lt(i, 4), x(i), 0)), "x[i]");
  EXPECT_EQ(to_string(select(lt(i, 2), x(i), x(i))), "x[i]");
  EXPECT_EQ(to_string(checked_index(i, 4, "x")), "i");
  EXPECT_EQ(to_string(checked_index(i, 3, "x")), "checked_index(i, 3)");
  EXPECT_EQ(to_string(wrapped_index(i - 4, 4, "x")), "i");
  EXPECT_EQ(to_string(wrapped_index(i - 5, 4, "x")), "wrapped_index(i - 5, 4)");
}

TEST(Build, NarrowArithmeticRoundsAfterEachOperation) {
  const PrimExpr x = placeholder({}, DType::float16, "x")();
  EXPECT_EQ(to_string(x * 3 + 1), "f16(f32(f16(f32(x[]) * 3)) + 1)");
}

TEST(Build, TypeErrorsNameTheOperationAndTheTypes) {
  const PrimExpr x = placeholder({}, DType::float32, "x")(), k = placeholder({}, DType::uint8, "k")();
  EXPECT_THAT([&] { return x + k; }, Fails(ErrorKind::type, "add: the operands are float32 and uint8"));
  EXPECT_THAT([&] { return k + 256; }, Fails(ErrorKind::type, "256 is not a value of uint8"));
  EXPECT_THAT([&] { return k * 0.5; }, Fails(ErrorKind::type, "0.5 is not a value of uint8"));
  EXPECT_THAT([&] { return exp(k); }, Fails(ErrorKind::type, "exp is not defined for uint8"));
  EXPECT_THAT([&] { return select(x, k, k); }, Fails(ErrorKind::type, "the condition is float32"));
  EXPECT_THAT([&] { return bitcast(DType::int64, x); }, Fails(ErrorKind::type, "bits of float32 as int64"));
  EXPECT_THAT([&] { return checked_index(x, 3, "a table"); },
              Fails(ErrorKind::type, "into a table is float32"));
}

}  // namespace
}  // namespace tensorkiln::expr
