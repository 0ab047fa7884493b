// Array functions, with the names and meanings of the array API standard, or else of PyTorch.
//
// On `Tensor`s a function computes its result now. If any operand is a `te::Tensor`, so is the result, and
// `te::build` fuses a chain of them. Operands broadcast and promote; see docs/eager.md.
#pragma once

#include <optional>
#include <string>

#include "tensorkiln/operand.h"

namespace tensorkiln {

// Elementwise

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENSORKILN_UNARY(name, function)      \
  template <detail::Array X>                  \
  X name(const X& x) {                        \
    return detail::call_on(#function, {}, x); \
  }
#define TENSORKILN_BINARY(name, function)                     \
  template <typename X1, typename X2>                         \
    requires detail::ArrayOperands<X1, X2>                    \
  detail::ResultOf<X1, X2> name(const X1& x1, const X2& x2) { \
    return detail::call_on(#function, {}, x1, x2);            \
  }
#define TENSORKILN_FUNCTION_1(name) TENSORKILN_UNARY(name, name)
#define TENSORKILN_FUNCTION_2(name) TENSORKILN_BINARY(name, name)
#define TENSORKILN_OPERATOR(symbol, name) \
  TENSORKILN_BINARY(name, name) TENSORKILN_BINARY(operator symbol, name)
/// `a += b` writes the elements of `a`, whose shape and dtype stay.
#define TENSORKILN_ARITHMETIC(symbol, name)                                   \
  TENSORKILN_OPERATOR(symbol, name)                                           \
  template <std::same_as<Tensor> X1, typename X2>                             \
    requires detail::ArrayOperands<X1, X2> && (!std::same_as<X2, te::Tensor>) \
  Tensor operator symbol##=(const X1& x1, const X2& x2) {                     \
    detail::call_on("update", {}, x1, name(x1, x2));                          \
    return x1;                                                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
TENSORKILN_ARITHMETIC(+, add)
TENSORKILN_ARITHMETIC(-, subtract)
TENSORKILN_ARITHMETIC(*, multiply)
TENSORKILN_ARITHMETIC(/, divide)     // True division, for integers too.
TENSORKILN_ARITHMETIC(%, remainder)  // Takes the divisor's sign.
TENSORKILN_ARITHMETIC(&, bitwise_and)
TENSORKILN_ARITHMETIC(|, bitwise_or)
TENSORKILN_ARITHMETIC(^, bitwise_xor)
TENSORKILN_ARITHMETIC(<<, bitwise_left_shift)
TENSORKILN_ARITHMETIC(>>, bitwise_right_shift)
TENSORKILN_OPERATOR(==, equal)
TENSORKILN_OPERATOR(!=, not_equal)
TENSORKILN_OPERATOR(<, less)
TENSORKILN_OPERATOR(<=, less_equal)
TENSORKILN_OPERATOR(>, greater)
TENSORKILN_OPERATOR(>=, greater_equal)
TENSORKILN_UNARY(operator-, negative)
TENSORKILN_UNARY(operator~, bitwise_invert)

TENSORKILN_FUNCTION_2(atan2)        TENSORKILN_FUNCTION_2(copysign)    TENSORKILN_FUNCTION_2(floor_divide)
TENSORKILN_FUNCTION_2(hypot)        TENSORKILN_FUNCTION_2(logaddexp)   TENSORKILN_FUNCTION_2(logical_and)
TENSORKILN_FUNCTION_2(logical_or)   TENSORKILN_FUNCTION_2(logical_xor) TENSORKILN_FUNCTION_2(matmul)
TENSORKILN_FUNCTION_2(maximum)      TENSORKILN_FUNCTION_2(minimum)     TENSORKILN_FUNCTION_2(pow)

TENSORKILN_FUNCTION_1(abs)          TENSORKILN_FUNCTION_1(acos)        TENSORKILN_FUNCTION_1(acosh)
TENSORKILN_FUNCTION_1(angle)        TENSORKILN_FUNCTION_1(asin)        TENSORKILN_FUNCTION_1(asinh)
TENSORKILN_FUNCTION_1(atan)         TENSORKILN_FUNCTION_1(atanh)       TENSORKILN_FUNCTION_1(bitwise_invert)
TENSORKILN_FUNCTION_1(ceil)         TENSORKILN_FUNCTION_1(conj)        TENSORKILN_FUNCTION_1(cos)
TENSORKILN_FUNCTION_1(cosh)         TENSORKILN_FUNCTION_1(erf)         TENSORKILN_FUNCTION_1(exp)
TENSORKILN_FUNCTION_1(expm1)        TENSORKILN_FUNCTION_1(floor)       TENSORKILN_FUNCTION_1(imag)
TENSORKILN_FUNCTION_1(isfinite)     TENSORKILN_FUNCTION_1(isinf)       TENSORKILN_FUNCTION_1(isnan)
TENSORKILN_FUNCTION_1(log)          TENSORKILN_FUNCTION_1(log10)       TENSORKILN_FUNCTION_1(log1p)
TENSORKILN_FUNCTION_1(log2)         TENSORKILN_FUNCTION_1(logical_not) TENSORKILN_FUNCTION_1(matrix_transpose)
TENSORKILN_FUNCTION_1(negative)     TENSORKILN_FUNCTION_1(positive)    TENSORKILN_FUNCTION_1(real)
TENSORKILN_FUNCTION_1(reciprocal)   TENSORKILN_FUNCTION_1(relu)        TENSORKILN_FUNCTION_1(round)
TENSORKILN_FUNCTION_1(rsqrt)        TENSORKILN_FUNCTION_1(sigmoid)     TENSORKILN_FUNCTION_1(sign)
TENSORKILN_FUNCTION_1(signbit)      TENSORKILN_FUNCTION_1(silu)        TENSORKILN_FUNCTION_1(sin)
TENSORKILN_FUNCTION_1(sinh)         TENSORKILN_FUNCTION_1(softplus)    TENSORKILN_FUNCTION_1(sqrt)
TENSORKILN_FUNCTION_1(square)       TENSORKILN_FUNCTION_1(tan)         TENSORKILN_FUNCTION_1(tanh)
TENSORKILN_FUNCTION_1(trunc)

#undef TENSORKILN_ARITHMETIC
#undef TENSORKILN_OPERATOR
#undef TENSORKILN_FUNCTION_2
#undef TENSORKILN_FUNCTION_1
#undef TENSORKILN_BINARY
#undef TENSORKILN_UNARY

// Argument-dependent lookup on a te::Tensor sees only its own namespace.
namespace te {
// NOLINTBEGIN(misc-unused-using-decls)
using tensorkiln::operator+, tensorkiln::operator-, tensorkiln::operator*, tensorkiln::operator/,
    tensorkiln::operator%, tensorkiln::operator&, tensorkiln::operator|, tensorkiln::operator^,
    tensorkiln::operator~, tensorkiln::operator<<, tensorkiln::operator>>, tensorkiln::operator==,
    tensorkiln::operator!=, tensorkiln::operator<, tensorkiln::operator<=, tensorkiln::operator>,
    tensorkiln::operator>=;
// NOLINTEND(misc-unused-using-decls)
}  // namespace te
// clang-format on

/// `approximate` is "none" or "tanh".
template <detail::Array X>
X gelu(const X& x, const std::string& approximate = "none") {
  return detail::call_on("gelu", {{"approximate", approximate}}, x);
}

template <typename Condition, typename X1, typename X2>
  requires detail::ArrayOperands<Condition, X1, X2>
detail::ResultOf<Condition, X1, X2> where(const Condition& condition, const X1& x1, const X2& x2) {
  return detail::call_on("where", {}, condition, x1, x2);
}

/// Either bound may be `{}`.
template <detail::Array X>
X clip(const X& x, const Operand& min, const Operand& max = {}) {
  return detail::call_on("clip", {}, x, min, max);
}

template <detail::Array X>
X astype(const X& x, DType dtype) {
  return detail::call_on("astype", {{"dtype", std::string(dtype_name(dtype))}}, x);
}

/// The dtype of `x1 + x2`.
TENSORKILN_API DType result_type(DType x1, DType x2);

// Reductions

struct ReduceOptions {
  std::optional<Integers> axis{};  ///< All of them by default.
  bool keepdims = false;
  std::optional<DType> dtype{};  ///< What `sum`, `prod` and `mean` cast the elements to.
  double correction = 0;         ///< `var` and `stddev` divide by the count less this.
};

namespace detail {
TENSORKILN_API Attributes to_attributes(const ReduceOptions& options);
}  // namespace detail

#define TENSORKILN_REDUCTION(name, function)                                     \
  template <detail::Array X>                                                     \
  X name(const X& x, const ReduceOptions& options = {}) {                        \
    return detail::call_on(function, detail::to_attributes(options), x);         \
  }                                                                              \
  template <detail::Array X>                                                     \
  X name(const X& x, std::int64_t axis, bool keepdims = false) {                 \
    return name(x, ReduceOptions{.axis = Integers(axis), .keepdims = keepdims}); \
  }
TENSORKILN_REDUCTION(all, "all")
TENSORKILN_REDUCTION(any, "any")
TENSORKILN_REDUCTION(argmax, "argmax")
TENSORKILN_REDUCTION(argmin, "argmin")
TENSORKILN_REDUCTION(count_nonzero, "count_nonzero")
TENSORKILN_REDUCTION(logsumexp, "logsumexp")
TENSORKILN_REDUCTION(max, "max")
TENSORKILN_REDUCTION(mean, "mean")
TENSORKILN_REDUCTION(min, "min")
TENSORKILN_REDUCTION(prod, "prod")
TENSORKILN_REDUCTION(stddev, "std")  // `std` is a namespace.
TENSORKILN_REDUCTION(sum, "sum")
TENSORKILN_REDUCTION(var, "var")
#undef TENSORKILN_REDUCTION

// Along one axis

#define TENSORKILN_ALONG(name, otherwise)               \
  template <detail::Array X>                            \
  X name(const X& x, std::int64_t axis = (otherwise)) { \
    return detail::call_on(#name, {{"axis", axis}}, x); \
  }
TENSORKILN_ALONG(cumulative_prod, 0)
TENSORKILN_ALONG(cumulative_sum, 0)
TENSORKILN_ALONG(expand_dims, 0)
TENSORKILN_ALONG(log_softmax, -1)
TENSORKILN_ALONG(softmax, -1)
#undef TENSORKILN_ALONG

/// With no axis, `x` is flattened. A negative index counts from the end.
template <detail::Array X, typename Indices>
  requires detail::ArrayOperands<X, Indices>
detail::ResultOf<X, Indices> take(const X& x, const Indices& indices, std::optional<std::int64_t> axis = {}) {
  return detail::call_on("take", axis ? Attributes{{"axis", *axis}} : Attributes(), x, indices);
}

template <detail::Array X, detail::Array Indices>
detail::ResultOf<X, Indices> take_along_axis(const X& x, const Indices& indices, std::int64_t axis = -1) {
  return detail::call_on("take_along_axis", {{"axis", axis}}, x, indices);
}

// Shapes. On a Tensor, all but `concat` and `stack` give views where they can.

/// One size may be -1.
template <detail::Array X>
X reshape(const X& x, const DimList& shape) {
  return detail::take_result<X>(detail::call_function("reshape", {x}, {}, shape)[0]);
}

template <detail::Array X>
X broadcast_to(const X& x, const DimList& shape) {
  return detail::take_result<X>(detail::call_function("broadcast_to", {x}, {}, shape)[0]);
}

template <detail::Array X>
X permute_dims(const X& x, const Integers& axes) {
  return detail::call_on("permute_dims", {{"axes", axes}}, x);
}

template <detail::Array X>
X swapaxes(const X& x, std::int64_t axis1, std::int64_t axis2) {
  return detail::call_on("swapaxes", {{"axis1", axis1}, {"axis2", axis2}}, x);
}

template <detail::Array X>
X moveaxis(const X& x, const Integers& source, const Integers& destination) {
  return detail::call_on("moveaxis", {{"source", source}, {"destination", destination}}, x);
}

template <detail::Array X>
X squeeze(const X& x, const Integers& axis) {
  return detail::call_on("squeeze", {{"axis", axis}}, x);
}

template <detail::Array X>
X flip(const X& x, const Integers& axis) {
  return detail::call_on("flip", {{"axis", axis}}, x);
}

template <detail::Array X>
std::vector<X> unstack(const X& x, std::int64_t axis = 0) {
  return detail::take_results<X>(detail::call_function("unstack", {x}, {{"axis", axis}}));
}

/// Into that many equal parts.
template <detail::Array X, std::integral Count>
std::vector<X> split(const X& x, Count sections, std::int64_t axis = 0) {
  return detail::take_results<X>(
      detail::call_function("split", {x}, {{"sections", sections}, {"axis", axis}}));
}

/// At those positions.
template <detail::Array X>
std::vector<X> split(const X& x, const DimList& indices, std::int64_t axis = 0) {
  return detail::take_results<X>(detail::call_function("split", {x}, {{"axis", axis}}, indices));
}

/// Each of these takes a vector or a braced list.
#define TENSORKILN_LIST_FUNCTION(name, Option, option, ...)                                    \
  template <detail::Array X>                                                                   \
  X name(const std::vector<X>& arrays, Option option __VA_ARGS__) {                            \
    return detail::take_result<X>(                                                             \
        detail::call_function(#name, {arrays.begin(), arrays.end()}, {{#option, option}})[0]); \
  }                                                                                            \
  template <detail::Array X>                                                                   \
  X name(std::initializer_list<X> arrays, Option option __VA_ARGS__) {                         \
    return name(std::vector<X>(arrays), option);                                               \
  }
TENSORKILN_LIST_FUNCTION(concat, std::int64_t, axis, = 0)
TENSORKILN_LIST_FUNCTION(stack, std::int64_t, axis, = 0)
#undef TENSORKILN_LIST_FUNCTION

// Products and layers

template <typename... X>
  requires detail::ArrayOperands<X...>
detail::ResultOf<X...> einsum(const std::string& equation, const X&... operands) {
  return detail::call_on("einsum", {{"equation", equation}}, operands...);
}

/// Normalises over the last axes, whose sizes are `normalized_shape`.
template <detail::Array X>
X layer_norm(const X& input, const DimList& normalized_shape, const Operand& weight = {},
             const Operand& bias = {}, double eps = 1e-5) {
  return detail::take_result<X>(
      detail::call_function("layer_norm", {input, weight, bias}, {{"eps", eps}}, normalized_shape)[0]);
}

/// Each list has one value, or one for each of height and width.
struct ConvOptions {
  Integers stride = 1;
  Integers padding = 0;
  Integers dilation = 1;
  std::int64_t groups = 1;
};

struct PoolOptions {
  Integers stride{};  ///< The kernel's size by default.
  Integers padding = 0;
  Integers dilation = 1;  ///< For `max_pool2d`.
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< For `avg_pool2d`.
};

namespace detail {
TENSORKILN_API Attributes to_attributes(const ConvOptions& options);
TENSORKILN_API Attributes to_attributes(const Integers& kernel_size, const PoolOptions& options);
}  // namespace detail

template <detail::Array X, detail::Array Weight>
detail::ResultOf<X, Weight> conv2d(const X& input, const Weight& weight, const Operand& bias = {},
                                   const ConvOptions& options = {}) {
  return detail::call_on("conv2d", detail::to_attributes(options), input, weight, bias);
}

template <detail::Array X>
X max_pool2d(const X& input, const Integers& kernel_size, const PoolOptions& options = {}) {
  return detail::call_on("max_pool2d", detail::to_attributes(kernel_size, options), input);
}

template <detail::Array X>
X avg_pool2d(const X& input, const Integers& kernel_size, const PoolOptions& options = {}) {
  return detail::call_on("avg_pool2d", detail::to_attributes(kernel_size, options), input);
}

// Any registered operator

struct OpOptions {
  /// By default the name says: "my.domain.Cube", or "Cube" if it is ONNX's or only one domain has it.
  std::optional<std::string> domain{};
  int version = 0;  ///< Of the domain. 0 is the newest.
  int outputs = 0;  ///< How many to compute. 0 is those that are not optional.
};

/// The outputs of an operator. An input may be `{}`, to leave out an optional one. An attribute that has the
/// name of an input port feeds that port. The results are traced if any input is.
TENSORKILN_API std::vector<Operand> op(std::string_view name, std::vector<Operand> inputs,
                                       Attributes attributes = {}, const OpOptions& options = {});

}  // namespace tensorkiln
