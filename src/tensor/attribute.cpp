#include "tensor/attribute.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

constexpr std::array kinds = {"an integer",         "a float",          "a string",          "a tensor",
                              "a list of integers", "a list of floats", "a list of strings", "a graph"};

template <typename T>
constexpr bool is_list = false;
template <typename T>
constexpr bool is_list<std::vector<T>> = true;

template <typename T>
std::string text_of(const T& value) {
  if constexpr (is_list<T>) {
    return "[" + join(value, ", ", text_of<typename T::value_type>) + "]";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return fmt::format("{}", value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "'" + value + "'";
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return type_text(value);
  } else {
    return "a graph";
  }
}

}  // namespace

Attribute Attribute::converted(const Attribute& like, std::string_view what) const {
  if (value_.index() == like.value_.index()) return *this;
  if (const auto* number = get_if<std::int64_t>(); number != nullptr && like.get_if<double>() != nullptr) {
    return static_cast<double>(*number);
  }
  const auto* numbers = get_if<std::vector<std::int64_t>>();
  if (numbers != nullptr && like.get_if<std::vector<double>>() != nullptr) {
    return std::vector<double>(numbers->begin(), numbers->end());
  }
  const auto is_empty_list = []<typename T>(const T& value) {
    if constexpr (is_list<T>) return value.empty();
    return false;
  };
  if (std::visit(is_empty_list, value_) && std::visit(is_empty_list, like.value_)) return like;
  fail(ErrorKind::type, "{} is {}, expected {}", what, kinds[value_.index()], kinds[like.value_.index()]);
}

std::string Attribute::str() const {
  return std::visit([](const auto& value) { return text_of(value); }, value_);
}

const Attribute& find_attribute(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) fail(ErrorKind::value, "the attribute '{}' is missing", name);
  return found->second;
}

}  // namespace tensorkiln
