#include "expr/expand.h"

#include <gtest/gtest.h>

#include "expr/traverse.h"
#include "support/accuracy.h"

namespace tensorkiln::expr {
namespace {

using namespace tensorkiln::support;

PrimExpr expanded(const PrimExpr& e) { return expand(e).value(); }

/// As a target with no fused multiply-add computes it.
PrimExpr unfused(const PrimExpr& root) {
  return rewrite(root,
                 [](const PrimExpr& e) { return e.op() == Op::fma ? e.arg(0) * e.arg(1) + e.arg(2) : e; });
}

/// The arithmetic in an expansion.
Exprs steps_of(const PrimExpr& root) {
  Exprs steps;
  visit(root, [&](const PrimExpr& e) {
    if (is_arithmetic(e.op()) || is_choice(e.op()) || e.op() == Op::cast) steps.push_back(e);
    return true;
  });
  return steps;
}

PrimExpr unknown(DType dtype) { return placeholder({}, dtype, "x")(); }

class ExpandedFunction : public ::testing::TestWithParam<MathFunction> {};
INSTANTIATE_TEST_SUITE_P(, ExpandedFunction, ::testing::ValuesIn(math_functions),
                         ::testing::PrintToStringParamName());

TEST_P(ExpandedFunction, IsWithinItsBoundWithAndWithoutFusion) {
  const MathFunction& function = GetParam();
  static const tensorkiln::Tensor x = math_samples(4000);
  for (const bool fused : {true, false}) {
    const tensorkiln::Tensor y = interpret_each(x, [&](const PrimExpr& element) {
      const PrimExpr formula = expanded(function(element));
      return fused ? formula : unfused(formula);
    });
    const WorstError worst = worst_error(function, x, y);
    EXPECT_LE(worst.ulps, function.bound) << "at " << worst.at << (fused ? ", fused" : ", not fused");
  }
}

TEST(Expand, LandmarksAreExact) {
  const auto at = [](Op op, double value) {
    const PrimExpr x = unknown(DType::float32);
    return as_constant(replace(expanded(apply(op, {x})), x, make_constant(DType::float32, value)))
        ->to_double();
  };
  EXPECT_EQ(at(Op::exp, 0), 1);
  EXPECT_EQ(at(Op::cos, 0), 1);
  EXPECT_EQ(at(Op::sigmoid, 0), 0.5);
  for (const double large : {20.0, 1e4, HUGE_VAL}) {
    for (const Op op : {Op::tanh, Op::erf, Op::sigmoid}) EXPECT_EQ(at(op, large), 1) << op_name(op);
    for (const Op op : {Op::tanh, Op::erf, Op::expm1}) EXPECT_EQ(at(op, -large), -1) << op_name(op);
  }
}

TEST(Expand, OrdinaryAndMaskedInputsMeetNoSubnormal) {
  const PrimExpr x = unknown(DType::float32);
  for (const Op op : {Op::exp, Op::sigmoid, Op::tanh, Op::erf}) {
    for (const double value : {0.0, 1e-10, -0.3, 7.0, -80.0, 80.0, -176.0, -1e4, -3.4e38, -HUGE_VAL}) {
      for (const PrimExpr& step : steps_of(unfused(expanded(apply(op, {x}))))) {
        if (step.dtype() != DType::float32) continue;
        const Scalar result = *as_constant(replace(step, x, make_constant(DType::float32, value)));
        EXPECT_NE(std::fpclassify(static_cast<float>(result.to_double())), FP_SUBNORMAL)
            << op_name(op) << " of " << value;
      }
    }
  }
}

TEST(Expand, TheFunctionsInEpiloguesAreShort) {
  const PrimExpr x = unknown(DType::float32);
  EXPECT_LE(steps_of(expanded(exp(x))).size(), 15U);
  EXPECT_LE(steps_of(expanded(erf(x))).size(), 15U);
  EXPECT_LE(steps_of(expanded(sigmoid(x))).size(), 16U);
  EXPECT_LE(steps_of(expanded(tanh(x))).size(), 17U);  // One is a negation, which the fma absorbs.
}

TEST(Expand, LeavesOtherOperationsAlone) {
  const PrimExpr x = unknown(DType::float32), wide = unknown(DType::float64);
  for (const PrimExpr& e : {x + 1, sqrt(x), sqrt(wide), cast(DType::int8, x)}) EXPECT_FALSE(expand(e));
}

TEST(Expand, Float64SigmoidHoldsInBothTails) {
  const tensorkiln::Tensor x = math_samples(200).to(DType::float64);
  const auto actual = interpret_each(x, [](const PrimExpr& e) { return expanded(sigmoid(e * 7)); });
  const auto expected = interpret_each(x, [](const PrimExpr& e) { return sigmoid(e * 7); });
  for (std::int64_t i = 0; i < x.numel(); ++i)
    EXPECT_TRUE(same_value(scalar_at(actual, i), scalar_at(expected, i))) << scalar_at(x, i).str();
}

TEST(Expand, NarrowCastsGiveTheBitsOfScalarCasts) {
  for (const DType from : all_real_dtypes()) {
    // The tests of generated code take every 16-bit value.
    Scalars values = cast_boundaries(from);
    if (itemsize(from) == 2)
      std::erase_if(values, [](const Scalar& x) { return x.bits % 128 > 0 && x.bits % 61 > 1; });
    const tensorkiln::Tensor x = to_tensor(values);
    for (const DType to : all_real_dtypes()) {
      if (from == to || (!is_narrow(from) && !is_narrow(to))) continue;
      for (const PrimExpr& step : steps_of(expanded(cast(to, unknown(from))))) ASSERT_FALSE(expand(step));
      const auto y = interpret_each(x, [&](const PrimExpr& e) { return expanded(cast(to, e)); });
      for (std::int64_t i = 0; i < x.numel(); ++i) {
        ASSERT_TRUE(same_value(scalar_at(y, i), values[i].cast(to)))
            << dtype_name(from) << " " << values[i].str() << " became " << dtype_name(to) << " "
            << scalar_at(y, i).str();
      }
    }
  }
}

}  // namespace
}  // namespace tensorkiln::expr
