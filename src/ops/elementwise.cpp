// Arithmetic, comparison and logic on each element.
#include <algorithm>

#include "expr/build.h"
#include "expr/complex.h"
#include "ops/common.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

using Binary = std::function<PrimExpr(const PrimExpr&, const PrimExpr&)>;

/// Before opset 7, `axis` said where the second operand's axes start among the first's.
constexpr std::string_view old_broadcasting = "axis broadcast";

expr::Tensor combine(Call& call, const Binary& function) {
  const expr::Tensor& a = call.input(0);
  expr::Tensor b = call.input(1);
  if (call.flag("broadcast") && call.has("axis") && b.rank() > 0) {
    const int trailing = a.rank() - to_axis(call.integer("axis"), a.rank()) - b.rank();
    b = reshape(call, b, joined(b.shape(), Shape(std::max(trailing, 0), 1)));
  }
  return zip(call, {a, b}, [&](const Exprs& x) { return function(x[0], x[1]); }, "y");
}

expr::Tensor combine_alike(Call& call, Op op, bool swapped = false) {
  shared_dtype(call);
  return combine(call, [&](const PrimExpr& a, const PrimExpr& b) {
    return swapped ? apply(op, {b, a}) : apply(op, {a, b});
  });
}

/// Whether no element is 0, as far as is known before a run.
bool has_no_zero(const expr::Tensor& x) {
  if (x->is_data()) {
    const Tensor truths = x->data().to(DType::bool_);
    return std::ranges::count(std::span(truths.data<const bool>(), truths.numel()), false) == 0;
  }
  const auto is_not_zero = [](const PrimExpr& element) { return ne(element, 0).same_as(truth(true)); };
  return !x->elements().empty() && std::ranges::all_of(x->elements(), is_not_zero);
}

/// A quotient or a remainder. An integer divisor of 0 is an error, as in ONNX Runtime.
expr::Tensor divide(Call& call, Op op) {
  if (!is_integer(shared_dtype(call)) || has_no_zero(call.input(1))) return combine_alike(call, op);
  const std::string_view what = op == Op::div ? "the divisor of Div" : "the divisor of Mod";
  return combine(
      call, [&](const PrimExpr& a, const PrimExpr& b) { return apply(op, {a, checked_divisor(b, what)}); });
}

PrimExpr power(const PrimExpr& base, const PrimExpr& exponent) {
  if (is_complex(base.dtype())) return pow(base, cast(base.dtype(), exponent));
  if (is_complex(exponent.dtype())) fail(ErrorKind::type, "a complex exponent needs a complex base");
  const auto known = expr::as_constant(exponent);
  if (!is_float(base.dtype())) {
    if (is_integer(exponent.dtype())) return integer_power(base, exponent);
    const PrimExpr whole = cast(DType::int64, exponent);
    if (known && expr::as_constant(cast(exponent.dtype(), whole)) == known) return integer_power(base, whole);
    return cast(base.dtype(), pow(cast(DType::float64, base), cast(DType::float64, exponent)));
  }
  // The exponent is not narrowed: rounding a large odd one would lose the result's sign.
  const DType wide = widen(base.dtype());
  const bool fits = known ? known->cast(wide).cast(known->dtype) == *known : widen(exponent.dtype()) == wide;
  const DType dtype = fits ? wide : DType::float64;
  return cast(base.dtype(), pow(cast(dtype, base), cast(dtype, exponent)));
}

PrimExpr sign(const PrimExpr& x) {
  if (is_complex(x.dtype())) return expr::complex_sign(x);
  if (is_unsigned_integer(x.dtype())) return minimum(x, 1);
  return select(gt(x, 0), expr::make_constant(x.dtype(), 1),
                select(lt(x, 0), expr::make_constant(x.dtype(), -1), x));
}

PrimExpr fold(Op op, std::span<const PrimExpr> x) {
  if (x.size() == 1) return widen(x[0]);
  const std::size_t half = (x.size() + 1) / 2;
  return apply(op, {fold(op, x.first(half)), fold(op, x.subspan(half))});
}

expr::Tensor fold_inputs(Call& call, Op op, bool averaged) {
  const DType dtype = shared_dtype(call);
  Tensors inputs = call.inputs_from(0);
  constexpr std::size_t most_operands = 32;
  const std::size_t count = inputs.size();
  while (inputs.size() > most_operands) {
    inputs = combine_runs(inputs, most_operands, [&](const Tensors& run) {
      return zip(call, run, [&](const Exprs& x) { return fold(op, x); }, "partial");
    });
  }
  return zip(
      call, inputs, [&](const Exprs& x) { return cast(dtype, averaged ? fold(op, x) / count : fold(op, x)); },
      "y");
}

expr::Tensor where(Call& call) {
  shared_dtype(call, 1);
  return zip(call, call.inputs(), [](const Exprs& x) { return select(x[0], x[1], x[2]); }, "y");
}

expr::Tensor is_inf(Call& call) {
  const auto test = [&](const PrimExpr& x) {
    return expr::is_inf(x) & select(lt(x, 0), truth(call.flag("detect_negative", true)),
                                    truth(call.flag("detect_positive", true)));
  };
  return map(float_input(call, 0), test, "y");
}

void define_unary(Table& table) {
  const auto add = [&](const Row& row, PrimExpr (*function)(const PrimExpr&)) {
    table.add(row, [function](Call& call) {
      return map(call.input(0), [&](const PrimExpr& x) { return function(x); }, "y");
    });
  };
  const auto add_primitives = [&](std::string_view ports,
                                  std::initializer_list<std::tuple<const char*, int, Op>> rows) {
    for (const auto& [type, since, op] : rows) {
      table.add({type, since, ports}, [op = op](Call& call) {
        return map(call.input(0), [&](const PrimExpr& x) { return apply(op, {x}); }, "y");
      });
    }
  };
  add_primitives("X -> Y", {{"Abs", 1, Op::abs},
                            {"BitwiseNot", 18, Op::bit_not},
                            {"Ceil", 1, Op::ceil},
                            {"Floor", 1, Op::floor},
                            {"Neg", 1, Op::neg},
                            {"Not", 1, Op::bit_not},
                            {"Round", 11, Op::round},
                            {"Sigmoid", 1, Op::sigmoid},
                            {"Sqrt", 1, Op::sqrt}});
  add_primitives("input -> output", {{"Acos", 7, Op::acos},
                                     {"Acosh", 9, Op::acosh},
                                     {"Asin", 7, Op::asin},
                                     {"Asinh", 9, Op::asinh},
                                     {"Atan", 7, Op::atan},
                                     {"Atanh", 9, Op::atanh},
                                     {"Cos", 7, Op::cos},
                                     {"Cosh", 9, Op::cosh},
                                     {"Exp", 1, Op::exp},
                                     {"Expm1", 29, Op::expm1},
                                     {"Log1p", 29, Op::log1p},
                                     {"Sin", 7, Op::sin},
                                     {"Sinh", 9, Op::sinh},
                                     {"Tan", 7, Op::tan},
                                     {"Tanh", 1, Op::tanh}});
  add({"Erf", 9, "input -> output"}, [](const PrimExpr& x) {
    return is_integer(x.dtype()) ? cast(x.dtype(), erf(cast(DType::float64, x))) : erf(x);
  });
  add({"Reciprocal", 1, "X -> Y"}, [](const PrimExpr& x) { return 1 / x; });
  add({"Sign", 9, "input -> output"}, sign);
  add({"IsNaN", 9, "X -> Y"}, expr::is_nan);
  table.add({"IsInf", 10, "X -> Y", "detect_negative detect_positive"}, is_inf);
}

void define_binary(Table& table) {
  const auto add = [&](std::string_view type, int since, Op op, bool swapped = false) {
    table.add({type, since, "A B -> C", since < 7 ? old_broadcasting : ""},
              [=](Call& call) { return combine_alike(call, op, swapped); });
  };
  add("Add", 1, Op::add);
  add("Sub", 1, Op::sub);
  add("Mul", 1, Op::mul);
  add("And", 1, Op::bit_and);
  add("Or", 1, Op::bit_or);
  add("Xor", 1, Op::bit_xor);
  add("BitwiseAnd", 18, Op::bit_and);
  add("BitwiseOr", 18, Op::bit_or);
  add("BitwiseXor", 18, Op::bit_xor);
  add("Equal", 1, Op::eq);
  add("Less", 1, Op::lt);
  add("LessOrEqual", 12, Op::le);
  add("Greater", 1, Op::lt, true);
  add("GreaterOrEqual", 12, Op::le, true);
  table.add({"Div", 1, "A B -> C", old_broadcasting}, [](Call& call) { return divide(call, Op::div); });
  table.add({"Pow", 1, "X Y -> Z", old_broadcasting}, [](Call& call) { return combine(call, power); });
  table.add({"Mod", 10, "A B -> C", "fmod"},
            [](Call& call) { return divide(call, call.flag("fmod") ? Op::rem : Op::floormod); });
  table.add({"BitShift", 11, "X Y -> Z", "direction"}, [](Call& call) {
    call.require_attribute("direction");
    const bool left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
    return combine_alike(call, left ? Op::shift_left : Op::shift_right);
  });
}

}  // namespace

void define_elementwise(Table& table) {
  define_unary(table);
  define_binary(table);
  table.add({"Max", 1, "data_0* -> max"}, [](Call& call) { return fold_inputs(call, Op::max, false); });
  table.add({"Min", 1, "data_0* -> min"}, [](Call& call) { return fold_inputs(call, Op::min, false); });
  table.add({"Sum", 1, "data_0* -> sum"}, [](Call& call) { return fold_inputs(call, Op::add, false); });
  table.add({"Mean", 1, "data_0* -> mean"}, [](Call& call) { return fold_inputs(call, Op::add, true); });
  table.add({"Where", 9, "condition X Y -> output"}, where);
}

}  // namespace tensorkiln::ops
