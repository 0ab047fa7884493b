// Functions of each element.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "expr/build.h"
#include "expr/complex.h"
#include "frontends/array/request.h"
#include "ops/common.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::array {
namespace {

/// From the operands' promoted dtype to the one that the function works in.
using Rule = DType (*)(DType promoted);
/// The function of operands that have that dtype.
using Alike = std::function<expr::Tensor(Call&, const Tensors&)>;

DType as_numbers(DType dtype) { return dtype == DType::bool_ ? DType::int8 : dtype; }

// One kernel for every shape

/// Enough for a bias on the channels of a batch of images.
constexpr std::size_t kernel_rank = 3;

/// Merges the axes along which each operand broadcasts alike. Nothing if the shapes do not broadcast.
std::optional<Rearranged> merge_axes(const Operands& operands) {
  Rearranged merged;
  std::vector<std::int64_t>& shape = merged.result_shape.emplace();
  std::size_t rank = 0;
  for (const Operand& operand : operands)
    rank = std::max<std::size_t>(rank, operand.defined() ? operand.tensor().ndim() : 0);
  shape.assign(rank, 1);

  // Runs of axes, from the last. A set bit in `whole` is an operand that is not broadcast along the run.
  struct Run {
    std::int64_t size;
    unsigned whole;
  };
  std::vector<Run> runs;
  for (std::size_t back = 1; back <= rank; ++back) {
    std::int64_t& size = shape[rank - back];
    unsigned whole = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const IntList sizes = operands[i].defined() ? IntList(operands[i].tensor().shape()) : IntList();
      if (sizes.size() < back || sizes[sizes.size() - back] == 1) continue;
      if (whole != 0 && size != sizes[sizes.size() - back]) return std::nullopt;
      size = sizes[sizes.size() - back];
      whole |= 1U << i;
    }
    if (whole == 0) continue;
    if (runs.empty() || runs.back().whole != whole) runs.push_back({1, whole});
    runs.back().size = (Dim(runs.back().size) * size).value();
  }

  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& given = operands[i].tensor();
    std::array<std::int64_t, kernel_rank> sizes{1, 1, 1};
    for (std::size_t k = 0; k < std::min(runs.size(), kernel_rank); ++k)
      sizes[kernel_rank - 1 - k] = (runs[k].whole >> i & 1) != 0 ? runs[k].size : 1;
    if (!given.defined()) {
      merged.inputs.emplace_back();
    } else if (operands.size() == 1 || runs.size() > kernel_rank) {
      // Rarely, the operands alternate too often, and are written out in full.
      const Tensor flat = (operands.size() == 1 ? given : given.broadcast_to(shape)).contiguous();
      merged.inputs.push_back(operands.size() == 1 ? flat.reshape({flat.numel()})
                                                   : flat.reshape({1, 1, flat.numel()}));
    } else {
      merged.inputs.push_back(given.contiguous().reshape(sizes));
    }
  }
  return merged;
}

Operands compute(const Request& request, const Attributes& attributes = {}) {
  if (auto merged = request.is_traced() ? std::nullopt : merge_axes(request.operands)) {
    merged->attributes = attributes;
    if (auto result = request.try_rearranged(std::move(*merged))) return {std::move(*result)};
  }
  return {request.compute(attributes)};
}

// Ways to say what a function is

Alike onnx(const char* type) {
  return [type](Call& call, const Tensors& x) { return use_operator(call, type, x, call.attributes()); };
}

/// A narrow float is widened, and the result rounded once.
Alike each(PrimExpr (*element)(const Exprs&)) {
  return [element](Call& call, const Tensors& tensors) {
    const auto rounded = [&](Exprs x) {
      const DType dtype = x[0].dtype();
      for (PrimExpr& operand : x) operand = ops::widen(operand);
      const PrimExpr result = element(x);
      return result.dtype() == x[0].dtype() ? cast(dtype, result) : result;
    };
    return ops::zip(call, tensors, rounded, "y");
  };
}

template <PrimExpr (*Function)(const PrimExpr&)>
Alike each() {
  return each([](const Exprs& x) { return Function(x[0]); });
}

template <PrimExpr (*Function)(const PrimExpr&, const PrimExpr&)>
Alike each_pair() {
  return each([](const Exprs& x) { return Function(x[0], x[1]); });
}

template <Op Primitive>
Alike primitive() {
  return each([](const Exprs& x) { return apply(Primitive, x); });
}

Alike first_operand() {
  return [](Call&, const Tensors& x) { return x[0]; };
}

Alike if_dtype(bool (*test)(DType), Alike then, Alike otherwise) {
  return [test, then = std::move(then), otherwise = std::move(otherwise)](Call& call, const Tensors& x) {
    return test(x[0].dtype()) ? then(call, x) : otherwise(call, x);
  };
}

bool is_bool(DType dtype) { return dtype == DType::bool_; }

Formula promoting(Rule rule, Alike alike) {
  return [rule, alike = std::move(alike)](Call& call) {
    return alike(call, inputs_as(call, rule(promote(call.inputs()))));
  };
}

// Elements that no operator gives

PrimExpr is_finite(const PrimExpr& x) { return ~(is_nan(x) | expr::is_inf(x)); }
PrimExpr square(const PrimExpr& x) { return x * x; }
PrimExpr angle(const PrimExpr& z) { return expr::atan2(expr::imag_part(z), expr::real_part(z)); }

PrimExpr float_remainder(const PrimExpr& a, const PrimExpr& b) {
  return expr::copysign(apply(Op::floormod, {a, b}), b);
}

/// Not floor(a / b), which rounding can take past an integer: 1 // 0.1 is 9.
PrimExpr float_floor_quotient(const PrimExpr& a, const PrimExpr& b) {
  const PrimExpr rest = apply(Op::rem, {a, b}), truncated = round((a - rest) / b);
  const PrimExpr quotient = select(ne(rest, 0) & ne(lt(rest, 0), lt(b, 0)), truncated - 1, truncated);
  return select(eq(b, 0), a / b, expr::copysign(quotient, a / b));
}

/// A float's bits count its steps away from zero.
PrimExpr float_after(const Exprs& operands) {
  const DType dtype = operands[0].dtype();
  if (!is_float(dtype) || itemsize(dtype) == 1)
    fail(ErrorKind::type, "it is not defined for {}", dtype_name(dtype));
  const DType integer = itemsize(dtype) == 2   ? DType::int16
                        : itemsize(dtype) == 4 ? DType::int32
                                               : DType::int64;
  const PrimExpr x = ops::widen(operands[0]), y = ops::widen(operands[1]);
  const PrimExpr from = bitcast(integer, operands[0]), to = bitcast(integer, operands[1]);
  const PrimExpr least = (to & expr::lowest_value(integer)) | 1;
  const PrimExpr next = select(eq(x, 0), least, select(eq(lt(x, y), gt(x, 0)), from + 1, from - 1));
  return bitcast(dtype, select(is_nan(x), from, select(eq(x, y) | is_nan(y), to, next)));
}

expr::Tensor next_after(Call& call, const Tensors& x) {
  return ops::zip(call, x, [](const Exprs& operands) { return float_after(operands); }, "y");
}

// Functions with rules of their own

/// The exponents that have quicker formulas than `pow`.
constexpr std::array quick_exponents = {-1.0, -0.5, 0.5, 2.0, 3.0, 4.0};

Operands call_pow(Request& request) {
  const DType dtype = as_numbers(promote(request.operands));
  const Operand& exponent = request.operands[1];
  Attributes attributes;
  if (exponent.is_weak() && !exponent.is_traced() && !is_complex(exponent.tensor().dtype())) {
    const auto value = exponent.tensor().item<double>();
    if (value < 0 && is_integer(dtype))
      fail(ErrorKind::value, "an integer has no negative powers; cast it to a float");
    if (std::ranges::count(quick_exponents, value) > 0) attributes["exponent"] = value;
  }
  settle(request.operands, dtype);
  return compute(request, attributes);
}

expr::Tensor power(Call& call, const Tensors& x) {
  if (!call.has("exponent")) return use_operator(call, "Pow", x);
  const double n = call.real("exponent");
  const auto element = [&](const PrimExpr& given) {
    const PrimExpr base = ops::widen(given);
    // The root of -0 is -0 and that of -infinity is NaN, but their powers are those of +0 and +infinity.
    if (n == -0.5 && is_float(base.dtype()))
      return cast(given.dtype(),
                  select(eq(base, -std::numeric_limits<double>::infinity()), 0, 1 / abs(sqrt(base))));
    const PrimExpr positive = std::abs(n) < 1 ? sqrt(base)
                              : n < 2         ? base
                              : n < 3         ? square(base)
                              : n < 4         ? square(base) * base
                                              : square(square(base));
    return cast(given.dtype(), n < 0 ? 1 / positive : positive);
  };
  return ops::map(x[0], element, "y");
}

Operands call_comparison(Request& request) {
  settle_for_comparison(request.operands);
  return compute(request);
}

Formula comparison(PrimExpr (*compare)(const PrimExpr&, const PrimExpr&)) {
  return [compare](Call& call) {
    const DType dtype = promote(call.inputs());
    const auto element = [&](const Exprs& x) {
      if (!is_integer(x[0].dtype()) || !is_integer(x[1].dtype()) || is_integer(dtype))
        return compare(cast(dtype, x[0]), cast(dtype, x[1]));
      // No dtype holds both a uint64 and a signed integer.
      const bool first_signed = is_signed_integer(x[0].dtype());
      return select(lt(x[first_signed ? 0 : 1], 0), first_signed ? compare(0, 1) : compare(1, 0),
                    compare(cast(DType::uint64, x[0]), cast(DType::uint64, x[1])));
    };
    return ops::zip(call, call.inputs(), element, "y");
  };
}

/// For functions that only ask which elements are zero, and so promote nothing.
Operands call_logical(Request& request) {
  for (Operand& operand : request.operands) settle(std::span(&operand, 1), dtype_of_operand(operand));
  return compute(request);
}

Formula logical(const char* type) {
  return [type](Call& call) {
    Tensors truths;
    for (const expr::Tensor& input : call.inputs()) truths.push_back(truths_of(input));
    return use_operator(call, type, truths);
  };
}

Operands call_where(Request& request) {
  const std::span<Operand> operands = request.operands;
  settle(operands.first(1), dtype_of_operand(operands[0]));
  settle(operands.last(2), promote(operands.last(2)));
  return compute(request);
}

expr::Tensor choose(Call& call) {
  const DType dtype = promote({call.input(1), call.input(2)});
  return use_operator(
      call, "Where",
      {truths_of(call.input(0)), ops::cast_to(dtype, call.input(1)), ops::cast_to(dtype, call.input(2))});
}

Operands call_clip(Request& request) {
  const DType dtype = promote(request.operands);
  // A bound beyond the dtype's range limits nothing.
  for (const int bound : {1, 2}) {
    Operand& operand = request.operands[bound];
    if (!fits(operand, dtype) && (operand.tensor().item<double>() < 0) == (bound == 1)) operand = {};
  }
  settle(request.operands, dtype);
  return compute(request);
}

expr::Tensor clip(Call& call, const Tensors& x) {
  const expr::Tensor raised = x[1].defined() ? use_operator(call, "Max", {x[0], x[1]}) : x[0];
  return x[2].defined() ? use_operator(call, "Min", {raised, x[2]}) : raised;
}

/// With data it is a view, so that a write to it reaches `x`. A real tensor's zeros are read-only.
Body call_part(bool is_imaginary) {
  return [is_imaginary](Request& request) -> Operands {
    settle(request.operands, promote(request.operands));
    if (request.is_traced()) return compute(request);
    const Tensor& x = request.tensor();
    if (is_complex(x.dtype())) return {complex_part(x, is_imaginary)};
    return {is_imaginary ? zeros({}, x.dtype(), x.device()).broadcast_to(x.shape()) : x};
  };
}

class Definer {
 public:
  explicit Definer(FunctionTable& table) : table_(table) {}

  void unary(std::string_view name, Rule rule, Alike alike, std::string_view attributes = "") {
    add(name, "x", rule, std::move(alike), attributes);
  }
  void binary(std::string_view name, Rule rule, Alike alike) {
    add(name, "x1 x2", rule, std::move(alike), "");
  }

 private:
  void add(std::string_view name, std::string_view ports, Rule rule, Alike alike,
           std::string_view attributes) {
    const auto body = [rule](Request& request) {
      settle(request.operands, rule(promote(request.operands)));
      return compute(request, request.options);
    };
    table_.add(name, ports, body, attributes, promoting(rule, std::move(alike)));
  }

  FunctionTable& table_;
};

void define_arithmetic(Definer define) {
  define.binary("add", unchanged, if_dtype(is_bool, onnx("Or"), onnx("Add")));
  define.binary("subtract", unchanged, onnx("Sub"));
  define.binary("multiply", unchanged, if_dtype(is_bool, onnx("And"), onnx("Mul")));
  define.binary("divide", for_quotients, onnx("Div"));
  define.binary("floor_divide", as_numbers,
                if_dtype(is_float, each_pair<float_floor_quotient>(), primitive<Op::floordiv>()));
  define.binary("remainder", as_numbers,
                if_dtype(is_float, each_pair<float_remainder>(), primitive<Op::floormod>()));
  define.binary("maximum", unchanged, onnx("Max"));
  define.binary("minimum", unchanged, onnx("Min"));
  define.binary("bitwise_and", unchanged, onnx("BitwiseAnd"));
  define.binary("bitwise_or", unchanged, onnx("BitwiseOr"));
  define.binary("bitwise_xor", unchanged, onnx("BitwiseXor"));
  define.binary("bitwise_left_shift", as_numbers, primitive<Op::shift_left>());
  define.binary("bitwise_right_shift", as_numbers, primitive<Op::shift_right>());
  define.unary("bitwise_invert", unchanged, onnx("BitwiseNot"));
  define.unary("negative", unchanged, onnx("Neg"));
  define.unary("positive", unchanged, first_operand());
  define.unary("abs", unchanged, if_dtype(is_bool, first_operand(), onnx("Abs")));
  define.unary("sign", as_numbers, onnx("Sign"));
  define.unary("square", as_numbers, each<square>());
  define.unary("reciprocal", for_quotients, onnx("Reciprocal"));
  define.unary("ceil", unchanged, if_dtype(is_inexact, onnx("Ceil"), first_operand()));
  define.unary("floor", unchanged, if_dtype(is_inexact, onnx("Floor"), first_operand()));
  define.unary("round", unchanged, if_dtype(is_inexact, onnx("Round"), first_operand()));
  define.unary("trunc", unchanged, if_dtype(is_inexact, primitive<Op::trunc>(), first_operand()));
  define.unary("conj", unchanged, each<expr::conj>());
  define.unary("isnan", unchanged, onnx("IsNaN"));
  define.unary("isinf", unchanged, each<expr::is_inf>());
  define.unary("isfinite", unchanged, each<is_finite>());
  define.unary("relu", unchanged, onnx("Relu"));
}

void define_math(Definer define) {
#define TK_UNARY(name, description) define.unary(#name, for_functions, each<expr::name>());
#define TK_BINARY(name, description) define.binary(#name, for_functions, each_pair<expr::name>());
  TENSORKILN_UNARY_MATH_FUNCTIONS(TK_UNARY)
  TENSORKILN_BINARY_MATH_FUNCTIONS(TK_BINARY)
#undef TK_BINARY
#undef TK_UNARY
  // In place of the listed one, since the operator turns the logarithm of a softmax into a log-softmax.
  define.unary("log", for_functions, onnx("Log"));
  define.unary("gelu", for_functions, onnx("Gelu"), "approximate");
  define.unary("silu", for_functions, onnx("Swish"));
  define.unary("softplus", for_functions, onnx("Softplus"));
  define.unary("angle", for_functions, each<angle>());
  define.unary("signbit", for_functions, each<expr::signbit>());
  define.binary("nextafter", for_functions, next_after);
}

}  // namespace

void define_elementwise(FunctionTable& table) {
  define_arithmetic(Definer(table));
  define_math(Definer(table));
  table.add("pow", "x1 x2", call_pow, "exponent", promoting(as_numbers, power));
  table.add("real", "x", call_part(false), "", promoting(unchanged, each<expr::real_part>()));
  table.add("imag", "x", call_part(true), "", promoting(unchanged, each<expr::imag_part>()));
  table.add("clip", "x min? max?", call_clip, "", promoting(unchanged, clip));
  table.add("where", "condition x1 x2", call_where, "", choose);
  table.add("equal", "x1 x2", call_comparison, "", comparison(expr::eq));
  table.add("not_equal", "x1 x2", call_comparison, "", comparison(expr::ne));
  table.add("less", "x1 x2", call_comparison, "", comparison(expr::lt));
  table.add("less_equal", "x1 x2", call_comparison, "", comparison(expr::le));
  table.add("greater", "x1 x2", call_comparison, "", comparison(expr::gt));
  table.add("greater_equal", "x1 x2", call_comparison, "", comparison(expr::ge));
  table.add("logical_and", "x1 x2", call_logical, "", logical("And"));
  table.add("logical_or", "x1 x2", call_logical, "", logical("Or"));
  table.add("logical_xor", "x1 x2", call_logical, "", logical("Xor"));
  table.add("logical_not", "x", call_logical, "", logical("Not"));
}

}  // namespace tensorkiln::array
