#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "tensorkiln/tensor.h"

namespace tensorkiln {

namespace detail {
struct AttributeAccess;
}  // namespace detail
namespace graph {
struct Graph;
}  // namespace graph

/// A constant parameter of an operator: an integer, a float, a string, a list of one of those, or a tensor.
/// One from a model file may also be a graph, such as a loop's body, which is opaque.
class TENSORKILN_API Attribute {
 public:
  Attribute() = default;
  template <std::integral T>
  Attribute(T value) : value_(static_cast<std::int64_t>(value)) {}
  template <std::floating_point T>
  Attribute(T value) : value_(static_cast<double>(value)) {}
  Attribute(const char* value) : value_(std::string(value)) {}
  Attribute(std::string value) : value_(std::move(value)) {}
  Attribute(Tensor value) : value_(std::move(value)) {}
  Attribute(std::vector<std::int64_t> values) : value_(std::move(values)) {}
  Attribute(std::vector<double> values) : value_(std::move(values)) {}
  Attribute(std::vector<std::string> values) : value_(std::move(values)) {}
  Attribute(std::shared_ptr<const graph::Graph> body) : value_(std::move(body)) {}

  /// The value, or null unless it is stored as a `T`: `int64_t`, `double`, `std::string`, a `std::vector` of
  /// one of those, or `Tensor`.
  template <typename T>
  const T* get_if() const noexcept {
    return std::get_if<T>(&value_);
  }

  /// The value as one of those types. Integers serve as floats, and an empty list as any list. Throws for any
  /// other difference.
  template <typename T>
  T as() const {
    Attribute result = converted(Attribute(T()), "the attribute");
    return std::get<T>(std::move(result.value_));
  }

  /// The same for any other type of number, which an integer must fit.
  template <typename T>
    requires(std::is_arithmetic_v<T> && !std::is_same_v<T, std::int64_t> && !std::is_same_v<T, double>)
  T as() const {
    const auto wide = as<std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>();
    if constexpr (std::is_integral_v<T>) {
      if (static_cast<std::int64_t>(static_cast<T>(wide)) != wide || (wide < 0 && std::is_unsigned_v<T>))
        throw Error(ErrorKind::overflow,
                    "the attribute is " + str() + ", which does not fit the type asked for");
    }
    return static_cast<T>(wide);
  }

  /// "1", "'linear'" or "[1, 2]". A tensor is given by its type.
  std::string str() const;

 private:
  friend struct detail::AttributeAccess;

  Attribute converted(const Attribute& like, std::string_view what) const;

  std::variant<std::int64_t, double, std::string, Tensor, std::vector<std::int64_t>, std::vector<double>,
               std::vector<std::string>, std::shared_ptr<const graph::Graph>>
      value_;
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

}  // namespace tensorkiln
