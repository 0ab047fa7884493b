// What the functions in <tensorkiln/ops.h> take and give.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tensorkiln/attribute.h"
#include "tensorkiln/te.h"

namespace tensorkiln {

/// A tensor with data, a traced tensor, a number, or nothing: an optional argument that is left out.
class Operand {
 public:
  Operand() = default;
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <typename Handle>
  Operand(const Subtensor<Handle>& part) : tensor_(part.tensor()) {}
  Operand(te::Tensor traced) : traced_(std::move(traced)) {}
  /// A number is weakly typed, as in NumPy: it has a kind, such as integer, but takes its width from the
  /// tensors beside it.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : tensor_(full({}, static_cast<te::detail::Widest<T>>(number))), weak_(true) {}
  template <typename T>
  Operand(std::complex<T> number) : tensor_(full({}, std::complex<double>(number))), weak_(true) {}

  /// The same value, weakly typed like a number.
  Operand weak() && {
    weak_ = true;
    return std::move(*this);
  }

  bool defined() const { return tensor_.defined() || is_traced(); }
  bool is_traced() const { return traced_.defined(); }
  bool is_weak() const { return weak_; }
  /// Each is undefined unless the operand is of that kind.
  const Tensor& tensor() const { return tensor_; }
  const te::Tensor& traced() const { return traced_; }

 private:
  Tensor tensor_;
  te::Tensor traced_;
  bool weak_ = false;
};

/// A parameter that takes one integer or a list of them, such as axes.
class Integers : public std::vector<std::int64_t> {
 public:
  Integers() = default;
  template <std::integral T>
  Integers(T value) : vector{static_cast<std::int64_t>(value)} {}
  Integers(std::initializer_list<std::int64_t> values) : vector(values) {}
  template <std::ranges::range Range>
  Integers(const Range& values) : vector(std::ranges::begin(values), std::ranges::end(values)) {}
};

/// A parameter that takes a list of integers or of `Dim`s.
class DimList : public std::vector<Dim> {
 public:
  DimList() = default;
  DimList(std::initializer_list<Dim> sizes) : vector(sizes) {}
  template <std::ranges::range Range>
  DimList(const Range& sizes) : vector(std::ranges::begin(sizes), std::ranges::end(sizes)) {}
};

namespace detail {

template <typename T>
concept Array = std::same_as<T, Tensor> || std::same_as<T, te::Tensor>;

/// Requires at least one tensor among the operands, so that `exp(1.0)` and `exp(a[i])` do not resolve to
/// these functions.
template <typename... T>
concept ArrayOperands = (Array<T> || ...) && (std::constructible_from<Operand, const T&> && ...);

template <typename... T>
using ResultOf = std::conditional_t<(std::same_as<T, te::Tensor> || ...), te::Tensor, Tensor>;

/// Calls the array function of that name. Its results are traced if any operand is.
TENSORKILN_API std::vector<Operand> call_function(std::string_view name, std::vector<Operand> operands,
                                                  const Attributes& options = {},
                                                  std::span<const Dim> sizes = {});

TENSORKILN_API void throw_traced_result();

template <Array Result>
Result take_result(const Operand& result) {
  if constexpr (std::same_as<Result, Tensor>) {
    if (result.is_traced()) throw_traced_result();
    return result.tensor();
  } else {
    return result.traced();
  }
}

template <Array Result>
std::vector<Result> take_results(const std::vector<Operand>& results) {
  std::vector<Result> taken;
  taken.reserve(results.size());
  for (const Operand& result : results) taken.push_back(take_result<Result>(result));
  return taken;
}

template <typename... T>
ResultOf<T...> call_on(std::string_view name, const Attributes& options, const T&... operands) {
  return take_result<ResultOf<T...>>(call_function(name, {Operand(operands)...}, options)[0]);
}

}  // namespace detail
}  // namespace tensorkiln
