// Each operation and each cast in generated code, against the interpreter and `Tensor::to`.
#include <gtest/gtest.h>

#include "expr/printer.h"
#include "support/accuracy.h"
#include "support/errors.h"
#include "support/generated_code.h"

namespace tensorkiln::support {
namespace {

using expr::Exprs;
using expr::Op;
using expr::PrimExpr;
using expr::Scalar;

class GeneratedOperations : public ::testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, GeneratedOperations, ::testing::ValuesIn(real_dtypes),
                         [](const auto& info) { return std::string(dtype_name(info.param)); });

/// Whether generated code may give `actual` for the formula, where the interpreter gives `expected`.
bool is_allowed(PrimExpr formula, const Scalar& actual, const Scalar& expected) {
  if (same_value(actual, expected)) return true;
  if (!is_float(actual.dtype) || is_nan(actual) || is_nan(expected)) return false;
  if (formula.op() == Op::cast) formula = PrimExpr(formula.arg(0));
  // Between the two zeros, either is the least.
  if (formula.op() == Op::min || formula.op() == Op::max) return actual.to_double() == expected.to_double();
  if (!info(formula.op()).is_approximate || std::isinf(actual.to_double()) ||
      std::isinf(expected.to_double()))
    return false;
  const std::uint64_t apart = std::max(actual.bits, expected.bits) - std::min(actual.bits, expected.bits);
  return apart <= (is_narrow_float(actual.dtype) ? 1U : 4U);
}

void check_formulas(const std::vector<Scalars>& operands, FunctionRef<Exprs(const Exprs&)> formulas) {
  std::vector<DType> dtypes;
  dtypes.reserve(operands.size());
  for (const Scalars& values : operands) dtypes.push_back(values[0].dtype);
  const expr::Function function = elementwise(dtypes, formulas);
  const Tensors inputs = all_combinations(operands), expected = expr::interpret(function, inputs);
  for_each_variant(function, [&](const GeneratedCode& code) {
    const Tensors actual = code.run(inputs, expected);
    for (std::size_t k = 0; k < actual.size(); ++k) {
      const PrimExpr& formula = function.outputs[k].tensor->body();
      for (std::int64_t i = 0; i < actual[k].numel(); ++i) {
        if (is_allowed(formula, scalar_at(actual[k], i), scalar_at(expected[k], i))) continue;
        std::string at;
        for (const Tensor& input : inputs) at += " " + scalar_at(input, i).str();
        ADD_FAILURE() << to_string(formula) << " is " << scalar_at(actual[k], i).str() << ", not "
                      << scalar_at(expected[k], i).str() << ", at" << at;
        break;
      }
    }
  });
}

/// Adds the operation, unless it is not defined for that dtype.
void add_if_defined(Exprs& formulas, Op op, const Exprs& operands) {
  try {
    formulas.push_back(apply(op, operands));
  } catch (const Error& error) {
    ASSERT_THAT(error.what(), ::testing::HasSubstr("is not defined for"));
  }
}

TEST_P(GeneratedOperations, AgreeWithTheInterpreterOnSpecialValues) {
  const DType dtype = GetParam();
  check_formulas({special_values(dtype), special_values(dtype)}, [&](const Exprs& x) {
    Exprs formulas = {select(lt(x[0], x[1]), x[0], x[1]),
                      if_then_else(eq(x[0], x[1]), expr::lowest_value(dtype), x[1])};
    for (const expr::OpInfo& row : expr::all_ops) {
      const Op op = row.op;
      if (!is_arithmetic(op) || row.arity > 2) continue;
      // A narrow float's operations are float32's between two casts, so a few stand for all.
      if (is_narrow_float(dtype) && op != Op::neg && op != Op::exp && op != Op::div && op != Op::max)
        continue;
      add_if_defined(formulas, op, row.arity == 1 ? Exprs{x[0]} : x);
    }
    // This product is exact, so it does not matter whether it is rounded.
    add_if_defined(formulas, Op::fma, {x[0], is_float(dtype) ? expr::make_constant(dtype, -1) : x[1], x[1]});
    if (is_float(dtype)) {
      const DType bits[] = {DType::uint8, DType::int16, DType::uint32, DType::int64};
      formulas.push_back(bitcast(bits[std::countr_zero<std::uint64_t>(itemsize(dtype))], x[0]));
    }
    return formulas;
  });
}

// A constant or a value shared by all lanes takes other paths through the code generator.
TEST_P(GeneratedOperations, AgreeWithTheInterpreterWhenOneOperandIsConstant) {
  const DType dtype = GetParam();
  if (dtype == DType::bool_ || is_narrow_float(dtype)) return;
  check_formulas({special_values(dtype)}, [&](const Exprs& x) {
    Exprs formulas;
    const Scalars numbers =
        is_float(dtype)
            ? Scalars{Scalar::from_double(dtype, NAN), Scalar::from_int(dtype, 2)}
            : Scalars{Scalar::from_int(dtype, -1), Scalar::from_int(dtype, 0), Scalar::from_int(dtype, 3)};
    for (const Scalar& number : numbers) {
      const PrimExpr c = make_constant(number);
      if (is_float(dtype)) {
        formulas.insert(formulas.end(),
                        {minimum(x[0], c), minimum(c, x[0]), maximum(x[0], c), maximum(c, x[0])});
        continue;
      }
      // The odd weights keep one wrong term from hiding.
      PrimExpr mixed = x[0];
      for (const Op op : {Op::div, Op::rem, Op::floordiv, Op::floormod, Op::shift_left, Op::shift_right})
        mixed = mixed * 3 + apply(op, {x[0], c});
      formulas.push_back(mixed);
    }
    return formulas;
  });
}

TEST_P(GeneratedOperations, CastsGiveTheBitsOfTensorTo) {
  const Tensor x = to_tensor(cast_boundaries(GetParam()));
  Tensors expected;
  const expr::Function function = elementwise({x.dtype()}, [&](const Exprs& element) {
    Exprs casts;
    for (const DType to : real_dtypes) {
      casts.push_back(cast(to, element[0]));
      expected.push_back(x.to(to));
    }
    return casts;
  });
  for_each_variant(function, [&](const GeneratedCode& code) {
    const Tensors actual = code.run({x}, expected);
    for (std::size_t k = 0; k < actual.size(); ++k) {
      if (same_bytes(actual[k], expected[k])) continue;
      for (std::int64_t i = 0; i < x.numel(); ++i) {
        if (same_value(scalar_at(actual[k], i), scalar_at(expected[k], i))) continue;
        ADD_FAILURE() << scalar_at(x, i).str() << " became the " << dtype_name(actual[k].dtype()) << " "
                      << scalar_at(actual[k], i).str() << ", not " << scalar_at(expected[k], i).str();
        break;
      }
    }
  });
}

TEST(GeneratedGather, ReportsABadIndexAtAnyPositionAndReadsNothingThere) {
  const Dim rows("rows"), n("n");
  const expr::Tensor table = expr::placeholder({rows}, DType::float32, "table");
  const expr::Tensor ids = expr::placeholder({n}, DType::int64, "ids");
  const auto element = [&](const expr::Indices& i) {
    return table(wrapped_index(ids(i), rows, "the table"));
  };
  for_each_variant({{{table}, {ids}}, {{"y", expr::compute({n}, element)}}}, [&](const GeneratedCode& code) {
    for (const std::int64_t size : {0, 5}) {
      for (const std::int64_t bad : {size, -size - 1, std::int64_t{1} << 32, Interval().low}) {
        for (const std::int64_t position : {0, 9, 36}) {
          const Tensors inputs = {guarded_empty({size}, DType::float32, Edge::end),
                                  zeros({37}, DType::int64)};
          for (std::int64_t i = 0; i < 37; ++i)
            inputs[1].data<std::int64_t>()[i] = i == position || size == 0 ? bad : 4;
          EXPECT_THAT(
              [&] { code.executor().run(inputs); },
              Fails(ErrorKind::index, "index " + std::to_string(bad) + " is out of range for the table"));
        }
      }
    }
  });
}

}  // namespace
}  // namespace tensorkiln::support
