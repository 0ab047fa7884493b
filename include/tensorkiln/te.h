// Tensor expressions: a tensor is a formula for its elements. The names and meanings are TVM's.
//
//   te::PrimExpr n = te::var("n"), k = te::reduce_axis(0, 64, "k");
//   te::Tensor a = te::placeholder({n, 64}, tk::DType::float32, "a");
//   te::Tensor s = te::compute({n}, [&](te::PrimExpr i) { return te::sum(a(i, k) * a(i, k), k); }, "s");
//   tk::Program program = te::build({a}, {s});
#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkiln/attribute.h"
#include "tensorkiln/math_functions.h"
#include "tensorkiln/program.h"

namespace tensorkiln::te {

namespace detail {
struct Access;
struct ExprState;
struct TensorState;

/// The widest type of the same kind of number.
template <typename T>
using Widest = std::conditional_t<
    std::is_same_v<T, bool>, bool,
    std::conditional_t<std::is_floating_point_v<T>, double,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>>;
}  // namespace detail

class Tensor;

/// A formula for one number. It is immutable, and copies are cheap.
class TENSORKILN_API PrimExpr {
 public:
  PrimExpr() = default;
  /// A number takes the dtype of the other operand. On its own it is an int32 or a float32.
  template <typename T>
    requires std::is_arithmetic_v<T>
  PrimExpr(T value) : PrimExpr(number(static_cast<detail::Widest<T>>(value))) {}
  PrimExpr(std::complex<double> value);
  /// The only element. Throws unless the tensor provably has just one.
  PrimExpr(const Tensor& tensor);

  bool defined() const noexcept { return state_ != nullptr; }
  DType dtype() const;
  /// Casts as `tensorkiln::Tensor::to` does.
  PrimExpr astype(DType dtype) const;
  /// The value, if it is an integer that is known now.
  std::optional<std::int64_t> as_integer() const;
  /// Whether the two are the same formula.
  bool same_as(const PrimExpr& other) const;
  std::string str() const;

  /// Continues a read, as in `a[i][j]`.
  PrimExpr operator[](const PrimExpr& index) const;

 private:
  friend struct detail::Access;

  static PrimExpr number(bool value);
  static PrimExpr number(std::int64_t value);
  static PrimExpr number(std::uint64_t value);
  static PrimExpr number(double value);

  std::shared_ptr<const detail::ExprState> state_;
};

using Exprs = std::vector<PrimExpr>;

/// A placeholder, a constant, or a formula for each element. It holds no data, and copies are cheap.
class TENSORKILN_API Tensor {
 public:
  Tensor() = default;

  bool defined() const noexcept { return state_ != nullptr; }
  const std::string& name() const;
  DType dtype() const;
  int ndim() const;
  Exprs shape() const;
  bool same_as(const Tensor& other) const noexcept;
  /// Name, dtype, shape and formula.
  std::string str() const;

  /// Reads an element. An index that is provably out of range is an error in `build`, and one that is not
  /// provably in range is checked at run time.
  PrimExpr operator()(const Exprs& indices) const;
  template <std::convertible_to<PrimExpr>... Index>
  PrimExpr operator()(const Index&... indices) const {
    return (*this)(Exprs{PrimExpr(indices)...});
  }
  /// `a[i][j]` is `a(i, j)`.
  PrimExpr operator[](const PrimExpr& index) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::TensorState> state_;
};

using Tensors = std::vector<Tensor>;

/// Both write `str()`.
TENSORKILN_API std::ostream& operator<<(std::ostream& out, const PrimExpr& e);
TENSORKILN_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

// Tensors. A size is any integer expression that uses no index. It may depend on data.

/// A symbolic size, which a run takes from the shape of an input. Each call gives a distinct symbol, whatever
/// its name.
TENSORKILN_API PrimExpr var(const std::string& name = "n");
TENSORKILN_API Tensor placeholder(const Exprs& shape, DType dtype = DType::float32,
                                  const std::string& name = "placeholder");
/// Holds a copy of the data.
TENSORKILN_API Tensor constant(const tensorkiln::Tensor& data, const std::string& name = "constant");
/// The number, as that dtype.
TENSORKILN_API PrimExpr constant(const PrimExpr& number, DType dtype);
/// The elements of a tensor that has one axis of known length, or one element.
TENSORKILN_API Exprs as_exprs(const Tensor& tensor);
/// The only element of each.
inline Exprs as_exprs(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }
inline Exprs as_exprs(std::initializer_list<PrimExpr> values) { return values; }

namespace detail {

using Elements = std::function<Exprs(const Exprs&)>;
TENSORKILN_API Tensors compute(const Exprs& shape, const Elements& elements, const std::string& name,
                               const std::vector<std::string>& index_names = {});
TENSORKILN_API void check_arity(std::size_t parameters, std::size_t axes, const std::string& name);

/// Calls `element` with the indices as separate arguments if it takes them so, and otherwise as one list.
template <typename F, std::size_t... I>
auto call_with(const F& element, const Exprs& indices, const std::string& name, std::index_sequence<I...>) {
  if constexpr (std::is_invocable_v<const F&, decltype(indices[I])...>) {
    check_arity(sizeof...(I), indices.size(), name);
    return element(indices[I]...);
  } else if constexpr (sizeof...(I) < 8) {
    return call_with(element, indices, name, std::make_index_sequence<sizeof...(I) + 1>());
  } else {
    return element(indices);
  }
}

}  // namespace detail

/// The tensor whose elements `element` gives. It takes a PrimExpr for each axis, or one `const Exprs&`. If it
/// returns `Exprs`, the result is `Tensors`, with one for each.
template <typename F>
auto compute(const Exprs& shape, const F& element, const std::string& name = "compute") {
  const auto call = [&](const Exprs& i) {
    return detail::call_with(element, i, name, std::index_sequence<>());
  };
  if constexpr (std::is_same_v<decltype(call(shape)), Exprs>) {
    return detail::compute(shape, call, name);
  } else {
    return Tensor(detail::compute(shape, [&](const Exprs& i) { return Exprs{PrimExpr(call(i))}; }, name)[0]);
  }
}

// Arithmetic. Operands of different dtypes are promoted: see docs/expressions.md. Integers wrap, and dividing
// one by zero gives zero.

TENSORKILN_API PrimExpr operator-(const PrimExpr& x);
TENSORKILN_API PrimExpr operator~(const PrimExpr& x);
TENSORKILN_API PrimExpr operator!(const PrimExpr& x);
TENSORKILN_API PrimExpr operator+(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator-(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator*(const PrimExpr& a, const PrimExpr& b);
/// Not for two integers, where `floordiv` or `truncdiv` says which is meant.
TENSORKILN_API PrimExpr operator/(const PrimExpr& a, const PrimExpr& b);
/// `floormod`.
TENSORKILN_API PrimExpr operator%(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator&(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator|(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator^(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator<<(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator>>(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator==(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator!=(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator<(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator<=(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator>(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator>=(const PrimExpr& a, const PrimExpr& b);
/// Both operands are computed, as in `all` and `any`.
TENSORKILN_API PrimExpr operator&&(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr operator||(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr all(const Exprs& conditions);
TENSORKILN_API PrimExpr any(const Exprs& conditions);
template <std::convertible_to<PrimExpr>... Condition>
PrimExpr all(const Condition&... conditions) {
  return all(Exprs{PrimExpr(conditions)...});
}
template <std::convertible_to<PrimExpr>... Condition>
PrimExpr any(const Condition&... conditions) {
  return any(Exprs{PrimExpr(conditions)...});
}

/// Only the branch taken is computed, so the condition can guard a read.
TENSORKILN_API PrimExpr if_then_else(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b);
/// Both branches are computed.
TENSORKILN_API PrimExpr select(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b);

TENSORKILN_API PrimExpr floordiv(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr floormod(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr truncdiv(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr truncmod(const PrimExpr& a, const PrimExpr& b);
/// C's division: integers round toward zero.
TENSORKILN_API PrimExpr div(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr power(const PrimExpr& a, const PrimExpr& b);
/// The least and the greatest finite value.
TENSORKILN_API PrimExpr min_value(DType dtype);
TENSORKILN_API PrimExpr max_value(DType dtype);

// These keep an integer's dtype. `round` takes halves to the even neighbour.
TENSORKILN_API PrimExpr abs(const PrimExpr& x);
TENSORKILN_API PrimExpr floor(const PrimExpr& x);
TENSORKILN_API PrimExpr ceil(const PrimExpr& x);
TENSORKILN_API PrimExpr trunc(const PrimExpr& x);
TENSORKILN_API PrimExpr round(const PrimExpr& x);
/// How many bits of an integer are set.
TENSORKILN_API PrimExpr popcount(const PrimExpr& x);

TENSORKILN_API PrimExpr isnan(const PrimExpr& x);
TENSORKILN_API PrimExpr isinf(const PrimExpr& x);
TENSORKILN_API PrimExpr isfinite(const PrimExpr& x);

// The functions that tensorkiln/math_functions.h lists and describes, such as `exp(x)`, `tanh(x)` and
// `atan2(a, b)`, and two more powers. They take an integer as a float32.
#define TENSORKILN_UNARY(name, description) TENSORKILN_API PrimExpr name(const PrimExpr& x);
#define TENSORKILN_BINARY(name, description) \
  TENSORKILN_API PrimExpr name(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_UNARY_MATH_FUNCTIONS(TENSORKILN_UNARY)
TENSORKILN_BINARY_MATH_FUNCTIONS(TENSORKILN_BINARY)
#undef TENSORKILN_BINARY
#undef TENSORKILN_UNARY
TENSORKILN_API PrimExpr exp2(const PrimExpr& x);
TENSORKILN_API PrimExpr exp10(const PrimExpr& x);

// Parts of a complex number.
TENSORKILN_API PrimExpr real(const PrimExpr& x);
TENSORKILN_API PrimExpr imag(const PrimExpr& x);
TENSORKILN_API PrimExpr conj(const PrimExpr& x);

// Reductions. One may stand anywhere in a formula.

/// An index from `low` to `high` - 1, for a reduction to run over. The bounds may depend on other indices.
TENSORKILN_API PrimExpr reduce_axis(const PrimExpr& low, const PrimExpr& high, const std::string& name = "k");
inline PrimExpr reduce_axis(const std::pair<PrimExpr, PrimExpr>& bounds, const std::string& name = "k") {
  return reduce_axis(bounds.first, bounds.second, name);
}

/// One result of `reduce_axis`, or a list of them.
struct Axes {
  Axes(PrimExpr axis) : list{std::move(axis)} {}
  Axes(std::initializer_list<PrimExpr> axes) : list(axes) {}
  Axes(Exprs axes) : list(std::move(axes)) {}

  Exprs list;
};

struct ReduceOptions {
  /// If defined, only the terms where it holds are computed.
  PrimExpr where{};
  /// If not empty, a value for each source to start from.
  Exprs init{};
};

TENSORKILN_API PrimExpr sum(const PrimExpr& source, const Axes& axes, const ReduceOptions& options = {});
TENSORKILN_API PrimExpr min(const PrimExpr& source, const Axes& axes, const ReduceOptions& options = {});
TENSORKILN_API PrimExpr max(const PrimExpr& source, const Axes& axes, const ReduceOptions& options = {});
/// The lesser or the greater of two values; or the reduction, if `b` is a `reduce_axis` that `a` uses.
TENSORKILN_API PrimExpr min(const PrimExpr& a, const PrimExpr& b);
TENSORKILN_API PrimExpr max(const PrimExpr& a, const PrimExpr& b);

/// Folds tuples with a function that is associative and commutative.
class TENSORKILN_API CommReducer {
 public:
  using Combine = std::function<Exprs(const Exprs& so_far, const Exprs& next)>;
  /// The result of an empty reduction, from the dtypes of the sources.
  using Identity = std::function<Exprs(const std::vector<DType>& dtypes)>;

  CommReducer(Combine combine, Identity identity)
      : combine_(std::move(combine)), identity_(std::move(identity)) {}

  Exprs operator()(const Exprs& sources, const Axes& axes, const ReduceOptions& options = {}) const;

 private:
  Combine combine_;
  Identity identity_;
};

inline CommReducer comm_reducer(CommReducer::Combine combine, CommReducer::Identity identity) {
  return {std::move(combine), std::move(identity)};
}

// Recurrences.

/// Tensors whose first axis is time. Each starts with the rows of `init`. Every later row `t` is that of
/// `update`, which reads the earlier rows through the placeholder in `state`, as in `state(t - 1, i)`. An
/// update may be several tensors, which read each other at row `t`.
TENSORKILN_API Tensors scan(const Tensors& init, const Tensors& update, const Tensors& state,
                            const std::string& name = "scan");
inline Tensor scan(const Tensor& init, const Tensor& update, const Tensor& state,
                   const std::string& name = "scan") {
  return scan(Tensors{init}, Tensors{update}, Tensors{state}, name)[0];
}

/// The states after `step` has been applied for as long as `condition`, a tensor of one element, holds of
/// them. Each function is called once. The states keep their dtypes and shapes.
TENSORKILN_API Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                                  const std::function<Tensors(const Tensors&)>& step, const Tensors& initial);

/// A copy of `data` with `updates` folded into the rows at `indices`, in order. There is a tensor of those
/// for each of some leading axes; they broadcast together, and `updates` to the rows that they select. The
/// reducer is "sum", "prod", "min" or "max"; with none, the last update stays.
TENSORKILN_API Tensor scatter(const Tensor& data, const Tensors& indices, const Tensor& updates,
                              const std::string& reducer = "");

// Gradients. Each is a formula, which fuses like any other.

/// For each input, the product of `head` and the Jacobian of `output`. An input may be any floating-point
/// tensor. `head` has the shape of `output` after any axes of its own, with which the results then start too.
/// If it is undefined, the results are the Jacobians themselves.
TENSORKILN_API Tensors gradient(const Tensor& output, const Tensors& inputs, const Tensor& head = {});
/// The sum of that over several outputs.
TENSORKILN_API Tensors gradient(const Tensors& outputs, const Tensors& inputs, const Tensors& heads);

// Programs.

/// Compiles. The program's ports have the tensors' names, with a suffix where two would clash.
TENSORKILN_API Program build(const Tensors& inputs, const Tensors& outputs,
                             const CompileOptions& options = {});

}  // namespace tensorkiln::te

namespace tensorkiln {

struct CustomOpOptions {
  /// It applies from this version of its domain on.
  int version = 1;
  /// The names of its ports. One that ends in `?` is optional, and a last one that ends in `*` takes one or
  /// more.
  std::vector<std::string> inputs{"inputs*"}, outputs{"outputs*"};
  /// The attributes that it takes. Any other is refused.
  std::vector<std::string> attributes{};
};

/// Gives an operator's outputs from its inputs and attributes. An optional input that is left out is
/// undefined.
using OpFormula = std::function<te::Tensors(const te::Tensors& inputs, const Attributes& attributes)>;

/// Defines an operator for `op`, graphs and ONNX files, in place of any with that domain, name and version.
/// `formula` is called, from any thread, whenever a use of it is compiled. It fuses like a built-in operator.
TENSORKILN_API void custom_op(const std::string& domain, const std::string& name, OpFormula formula,
                              const CustomOpOptions& options = {});

}  // namespace tensorkiln
