// Array functions, with the names and meanings of the array API standard, or else of PyTorch.
//
// On `Tensor`s a function computes its result now. If any operand is a `te::Tensor`, so is the result, and
// `te::build` fuses a chain of them. Operands broadcast and promote; see docs/eager.md.
#pragma once

#include <optional>
#include <string>

#include "tensorkiln/math_functions.h"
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
#define TENSORKILN_FUNCTION_1(name, ...) TENSORKILN_UNARY(name, name)
#define TENSORKILN_FUNCTION_2(name, ...) TENSORKILN_BINARY(name, name)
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

// `exp`, `tanh`, `atan2` and the others that tensorkiln/math_functions.h lists and describes.
TENSORKILN_UNARY_MATH_FUNCTIONS(TENSORKILN_FUNCTION_1)
TENSORKILN_BINARY_MATH_FUNCTIONS(TENSORKILN_FUNCTION_2)

TENSORKILN_FUNCTION_2(floor_divide) TENSORKILN_FUNCTION_2(logical_and)    TENSORKILN_FUNCTION_2(logical_or)
TENSORKILN_FUNCTION_2(logical_xor)  TENSORKILN_FUNCTION_2(matmul)         TENSORKILN_FUNCTION_2(maximum)
TENSORKILN_FUNCTION_2(minimum)      TENSORKILN_FUNCTION_2(nextafter)      TENSORKILN_FUNCTION_2(pow)

TENSORKILN_FUNCTION_1(abs)          TENSORKILN_FUNCTION_1(angle)          TENSORKILN_FUNCTION_1(bitwise_invert)
TENSORKILN_FUNCTION_1(ceil)         TENSORKILN_FUNCTION_1(conj)           TENSORKILN_FUNCTION_1(floor)
TENSORKILN_FUNCTION_1(imag)         TENSORKILN_FUNCTION_1(isfinite)       TENSORKILN_FUNCTION_1(isinf)
TENSORKILN_FUNCTION_1(isnan)        TENSORKILN_FUNCTION_1(logical_not)    TENSORKILN_FUNCTION_1(matrix_transpose)
TENSORKILN_FUNCTION_1(negative)     TENSORKILN_FUNCTION_1(positive)       TENSORKILN_FUNCTION_1(real)
TENSORKILN_FUNCTION_1(reciprocal)   TENSORKILN_FUNCTION_1(relu)           TENSORKILN_FUNCTION_1(round)
TENSORKILN_FUNCTION_1(sign)         TENSORKILN_FUNCTION_1(signbit)        TENSORKILN_FUNCTION_1(silu)
TENSORKILN_FUNCTION_1(softplus)     TENSORKILN_FUNCTION_1(square)         TENSORKILN_FUNCTION_1(trunc)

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

// Dtypes

/// The dtype of `x1 + x2`.
TENSORKILN_API DType result_type(DType x1, DType x2);
/// Whether the standard's rules promote `from` to `to`. They never mix bools, integers and floats.
TENSORKILN_API bool can_cast(DType from, DType to);
/// `kind` is "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating" or
/// "numeric".
TENSORKILN_API bool isdtype(DType dtype, std::string_view kind);

struct FloatInfo {
  int bits;
  double eps, max, min, smallest_normal;
  DType dtype;
};

struct IntegerInfo {
  int bits;
  std::uint64_t max;
  std::int64_t min;
  DType dtype;
};

/// For a complex dtype, that of its parts.
TENSORKILN_API FloatInfo finfo(DType dtype);
TENSORKILN_API IntegerInfo iinfo(DType dtype);

// Creation. Any number may be a `te::PrimExpr`, such as a size, and the result is then a `te::Tensor`.

struct CreationOptions {
  std::optional<DType> dtype{};  ///< By default float64, or for a range of integers int64.
  Device device{};
};

namespace detail {

/// Wraps a scalar formula that uses no index. A formula of sizes is weakly typed, like the integer that it
/// stands for.
TENSORKILN_API Operand to_operand(const te::PrimExpr& number);
template <typename T>
  requires std::constructible_from<Operand, const T&>
Operand to_operand(const T& number) {
  return Operand(number);
}

template <typename... T>
using Made = std::conditional_t<(std::same_as<T, te::PrimExpr> || ...), te::Tensor, ResultOf<T...>>;

TENSORKILN_API Attributes to_attributes(const CreationOptions& options, Attributes others);

template <typename... T>
Made<T...> create(std::string_view name, const CreationOptions& options, const Attributes& others,
                  const T&... numbers) {
  return take_result<Made<T...>>(
      call_function(name, {to_operand(numbers)...}, to_attributes(options, others))[0]);
}

}  // namespace detail

template <typename Start, typename Stop, typename Step = int>
detail::Made<Start, Stop, Step> arange(const Start& start, const Stop& stop, const Step& step = 1,
                                       const CreationOptions& options = {}) {
  return detail::create("arange", options, {}, start, stop, step);
}

template <typename Stop>
detail::Made<Stop> arange(const Stop& stop, const CreationOptions& options = {}) {
  return detail::create("arange", options, {}, 0, stop, 1);
}

template <typename Start, typename Stop, typename Count>
detail::Made<Start, Stop, Count> linspace(const Start& start, const Stop& stop, const Count& num,
                                          bool endpoint = true, const CreationOptions& options = {}) {
  return detail::create("linspace", options, {{"endpoint", endpoint}}, start, stop, num);
}

template <typename Rows, typename Columns>
detail::Made<Rows, Columns> eye(const Rows& n_rows, const Columns& n_cols, std::int64_t k = 0,
                                const CreationOptions& options = {}) {
  return detail::create("eye", options, {}, n_rows, n_cols, k);
}

/// Each matrix, with zeros above diagonal `k`.
template <detail::Array X>
X tril(const X& x, std::int64_t k = 0) {
  return detail::call_on("tril", {}, x, k);
}

/// The same with zeros below it.
template <detail::Array X>
X triu(const X& x, std::int64_t k = 0) {
  return detail::call_on("triu", {}, x, k);
}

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

struct CumulativeOptions {
  std::int64_t axis = 0;
  std::optional<DType> dtype{};
  bool include_initial = false;
};

struct DiffOptions {
  std::int64_t axis = -1;
  std::int64_t n = 1;
  Operand prepend{}, append{};
};

namespace detail {
TENSORKILN_API Attributes to_attributes(const CumulativeOptions& options);
}  // namespace detail

template <detail::Array X>
X cumulative_prod(const X& x, const CumulativeOptions& options) {
  return detail::call_on("cumulative_prod", detail::to_attributes(options), x);
}

template <detail::Array X>
X cumulative_sum(const X& x, const CumulativeOptions& options) {
  return detail::call_on("cumulative_sum", detail::to_attributes(options), x);
}

template <detail::Array X>
X diff(const X& x, const DiffOptions& options = {}) {
  return detail::call_on("diff", {{"axis", options.axis}, {"n", options.n}}, x, options.prepend,
                         options.append);
}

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

// Sorting, searching and sets. The two zeros are equal, and NaN sorts after every number.

struct SortOptions {
  std::int64_t axis = -1;
  bool descending = false;
};

/// `sort` and `argsort` are stable.
template <detail::Array X>
X sort(const X& x, const SortOptions& options = {}) {
  return detail::call_on("sort", {{"axis", options.axis}, {"descending", options.descending}}, x);
}

template <detail::Array X>
X argsort(const X& x, const SortOptions& options = {}) {
  return detail::call_on("argsort", {{"axis", options.axis}, {"descending", options.descending}}, x);
}

/// For each axis, the indices of the elements that are not zero.
template <detail::Array X>
std::vector<X> nonzero(const X& x) {
  return detail::take_results<X>(detail::call_function("nonzero", {x}));
}

/// `side` is "left" or "right".
template <detail::Array X1, typename X2>
  requires detail::ArrayOperands<X1, X2>
detail::ResultOf<X1, X2> searchsorted(const X1& x1, const X2& x2, const std::string& side = "left",
                                      const Operand& sorter = {}) {
  return detail::call_on("searchsorted", {{"side", side}}, x1, x2, sorter);
}

template <typename X1, typename X2>
  requires detail::ArrayOperands<X1, X2>
detail::ResultOf<X1, X2> isin(const X1& x1, const X2& x2, bool invert = false) {
  return detail::call_on("isin", {{"invert", invert}}, x1, x2);
}

template <detail::Array X>
struct UniqueAll {
  X values, indices, inverse_indices, counts;
};

template <detail::Array X>
struct UniqueCounts {
  X values, counts;
};

template <detail::Array X>
struct UniqueInverse {
  X values, inverse_indices;
};

template <detail::Array X>
UniqueAll<X> unique_all(const X& x) {
  const auto parts = detail::take_results<X>(detail::call_function("unique_all", {x}));
  return {parts[0], parts[1], parts[2], parts[3]};
}

template <detail::Array X>
UniqueCounts<X> unique_counts(const X& x) {
  const auto parts = detail::take_results<X>(detail::call_function("unique_counts", {x}));
  return {parts[0], parts[1]};
}

template <detail::Array X>
UniqueInverse<X> unique_inverse(const X& x) {
  const auto parts = detail::take_results<X>(detail::call_function("unique_inverse", {x}));
  return {parts[0], parts[1]};
}

/// In ascending order. Each NaN is distinct.
template <detail::Array X>
X unique_values(const X& x) {
  return detail::call_on("unique_values", {}, x);
}

// Shapes. On a Tensor, these give views where they can.

/// One size may be -1.
template <detail::Array X>
X reshape(const X& x, const DimList& shape, std::optional<bool> copy = {}) {
  return detail::take_result<X>(
      detail::call_function("reshape", {x}, copy ? Attributes{{"copy", *copy}} : Attributes(), shape)[0]);
}

TENSORKILN_API std::vector<std::int64_t> broadcast_shapes(const std::vector<Integers>& shapes);

template <detail::Array X, std::same_as<X>... Others>
std::vector<X> broadcast_arrays(const X& first, const Others&... others) {
  return detail::take_results<X>(detail::call_function("broadcast_arrays", {first, others...}));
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

// Copies

/// With no axis, `x` is flattened. `repeats` is one count, or a tensor with a count for each slice.
template <detail::Array X, typename Repeats>
  requires detail::ArrayOperands<X, Repeats>
detail::ResultOf<X, Repeats> repeat(const X& x, const Repeats& repeats,
                                    std::optional<std::int64_t> axis = {}) {
  return detail::call_on("repeat", axis ? Attributes{{"axis", *axis}} : Attributes(), x, repeats);
}

template <detail::Array X>
X tile(const X& x, const DimList& repetitions) {
  return detail::take_result<X>(detail::call_function("tile", {x}, {}, repetitions)[0]);
}

/// With no axis, as if `x` were flattened.
template <detail::Array X>
X roll(const X& x, const Integers& shift, const std::optional<Integers>& axis = {}) {
  return detail::take_result<X>(detail::call_function(
      "roll", {x}, axis ? Attributes{{"axis", *axis}} : Attributes(), DimList(shift))[0]);
}

/// `indexing` is "xy" or "ij".
template <detail::Array X>
std::vector<X> meshgrid(const std::vector<X>& arrays, const std::string& indexing = "xy") {
  return detail::take_results<X>(
      detail::call_function("meshgrid", {arrays.begin(), arrays.end()}, {{"indexing", indexing}}));
}

template <detail::Array X>
std::vector<X> meshgrid(std::initializer_list<X> arrays, const std::string& indexing = "xy") {
  return meshgrid(std::vector<X>(arrays), indexing);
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

/// Contracts the last `axes` axes of `x1` with the first of `x2`.
template <detail::Array X1, detail::Array X2>
detail::ResultOf<X1, X2> tensordot(const X1& x1, const X2& x2, std::int64_t axes = 2) {
  return detail::call_on("tensordot", {{"axes", axes}}, x1, x2);
}

template <detail::Array X1, detail::Array X2>
detail::ResultOf<X1, X2> tensordot(const X1& x1, const X2& x2, const Integers& axes1, const Integers& axes2) {
  return detail::call_on("tensordot", {{"axes1", axes1}, {"axes2", axes2}}, x1, x2);
}

/// `x1` is conjugated.
template <detail::Array X1, detail::Array X2>
detail::ResultOf<X1, X2> vecdot(const X1& x1, const X2& x2, std::int64_t axis = -1) {
  return detail::call_on("vecdot", {{"axis", axis}}, x1, x2);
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

// Fourier transforms

namespace fft {

struct Options {
  std::optional<std::int64_t> n{};  ///< The length that the signal is cut or padded to.
  std::int64_t axis = -1;
  std::string norm = "backward";  ///< Which direction is divided by the length: also "forward", or "ortho".
};

struct AxesOptions {
  Integers s{};                    ///< The length for each axis.
  std::optional<Integers> axes{};  ///< By default the last that have a length, or else all.
  std::string norm = "backward";
};

}  // namespace fft

namespace detail {
TENSORKILN_API Operand transform(std::string_view name, const Operand& x, const fft::Options& options);
TENSORKILN_API Operand transform(std::string_view name, const Operand& x, const fft::AxesOptions& options);
}  // namespace detail

namespace fft {

#define TENSORKILN_TRANSFORM(name, Settings)                             \
  template <detail::Array X>                                             \
  X name(const X& x, const Settings& options = {}) {                     \
    return detail::take_result<X>(detail::transform(#name, x, options)); \
  }
TENSORKILN_TRANSFORM(fft, Options)
TENSORKILN_TRANSFORM(ifft, Options)
TENSORKILN_TRANSFORM(rfft, Options)
TENSORKILN_TRANSFORM(irfft, Options)
TENSORKILN_TRANSFORM(hfft, Options)
TENSORKILN_TRANSFORM(ihfft, Options)
TENSORKILN_TRANSFORM(fftn, AxesOptions)
TENSORKILN_TRANSFORM(ifftn, AxesOptions)
TENSORKILN_TRANSFORM(rfftn, AxesOptions)
TENSORKILN_TRANSFORM(irfftn, AxesOptions)
#undef TENSORKILN_TRANSFORM

template <typename Count>
detail::Made<Count> fftfreq(const Count& n, double d = 1, const CreationOptions& options = {}) {
  return detail::create("fftfreq", options, {}, n, d);
}

template <typename Count>
detail::Made<Count> rfftfreq(const Count& n, double d = 1, const CreationOptions& options = {}) {
  return detail::create("rfftfreq", options, {}, n, d);
}

template <detail::Array X>
X fftshift(const X& x, const std::optional<Integers>& axes = {}) {
  return detail::call_on("fftshift", axes ? Attributes{{"axes", *axes}} : Attributes(), x);
}

template <detail::Array X>
X ifftshift(const X& x, const std::optional<Integers>& axes = {}) {
  return detail::call_on("ifftshift", axes ? Attributes{{"axes", *axes}} : Attributes(), x);
}

}  // namespace fft

// Any registered operator

struct OpOptions {
  /// By default it comes from the name: "my.domain.Cube", or "Cube" if it is ONNX's or only one domain has
  /// it.
  std::optional<std::string> domain{};
  int version = 0;  ///< The domain's version. 0 is the newest.
  int outputs = 0;  ///< How many to compute. 0 is those that are not optional.
};

/// The outputs of an operator. An input may be `{}`, to leave out an optional one. An attribute that has the
/// name of an input port feeds that port. The results are traced if any input is.
TENSORKILN_API std::vector<Operand> op(std::string_view name, std::vector<Operand> inputs,
                                       Attributes attributes = {}, const OpOptions& options = {});

}  // namespace tensorkiln
