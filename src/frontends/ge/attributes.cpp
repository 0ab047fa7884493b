// An Operator's attributes.
#include <type_traits>

#include "base/error.h"
#include "frontends/ge/node.h"
#include "tensor/attribute.h"

namespace tensorkiln::ge {

using detail::Access;
using detail::attempt;
using detail::text_of;

namespace {

/// How an Attribute holds a `T`.
template <typename T>
using Stored = std::conditional_t<std::is_floating_point_v<T>, double,
                                  std::conditional_t<std::is_class_v<T>, std::string, int64_t>>;

template <typename To, typename From>
To convert(const From& value) {
  if constexpr (std::is_same_v<From, AscendString>) {
    return text_of(value);
  } else {
    const auto result = static_cast<To>(value);
    if constexpr (std::is_integral_v<From>) {
      if (static_cast<From>(result) != value)
        fail(ErrorKind::overflow, "{} does not fit the type asked for", value);
    }
    return result;
  }
}

template <typename To, typename From>
std::vector<To> convert_all(const std::vector<From>& values) {
  std::vector<To> result;
  result.reserve(values.size());
  for (const From& value : values) result.push_back(convert<To>(value));
  return result;
}

Operator& set(Operator& op, const AscendString& name, FunctionRef<detail::Value()> value) {
  attempt([&] { Access::node(op).attributes.insert_or_assign(text_of(name), value()); });
  return op;
}

template <typename T>
Operator& set_list(Operator& op, const AscendString& name, const std::vector<T>& values) {
  return set(op, name, [&] { return Attribute(convert_all<Stored<T>>(values)); });
}

/// `Attribute::as` would make floats of integers.
template <typename T>
void refuse_integers(const Attribute& attribute) {
  const auto* list = attribute.get_if<std::vector<int64_t>>();
  if (std::is_floating_point_v<T> &&
      (attribute.get_if<int64_t>() != nullptr || (list != nullptr && !list->empty()))) {
    fail(ErrorKind::type, "it was set to {}, which is not floating-point", attribute.str());
  }
}

template <typename T>
void read(const detail::Value& found, T& value) {
  refuse_integers<T>(std::get<Attribute>(found));
  value = convert<T>(std::get<Attribute>(found).as<Stored<T>>());
}

template <typename T>
void read(const detail::Value& found, std::vector<T>& value) {
  refuse_integers<T>(std::get<Attribute>(found));
  value = convert_all<T>(std::get<Attribute>(found).as<std::vector<Stored<T>>>());
}

void read(const detail::Value& found, Tensor& value) { value = std::get<Tensor>(found); }

template <typename T>
graphStatus get(const Operator& op, const AscendString& name, T& value) {
  return attempt([&] {
    const detail::Node& node = Access::node(op);
    const detail::Value* found = node.find_attribute(text_of(name));
    try {
      if (found == nullptr) fail(ErrorKind::value, "it is not set");
      if (std::holds_alternative<Tensor>(*found) != std::is_same_v<T, Tensor>) {
        fail(ErrorKind::type, "it is {}a tensor", std::is_same_v<T, Tensor> ? "not " : "");
      }
      read(*found, value);
    } catch (const Error& error) {
      fail(error.kind(), "{}, attribute '{}': {}", node.title(), text_of(name), error.what());
    }
  });
}

}  // namespace

graphStatus Operator::VerifyAllAttr(bool /*disable_common_verifier*/) const {
  return attempt([&] { detail::check_attributes(Access::node(*this)); });
}

Operator& Operator::SetAttr(const AscendString& name, int64_t value) {
  return set(*this, name, [&] { return Attribute(value); });
}
Operator& Operator::SetAttr(const AscendString& name, double value) {
  return set(*this, name, [&] { return Attribute(value); });
}
Operator& Operator::SetAttr(const AscendString& name, const AscendString& value) {
  return set(*this, name, [&] { return Attribute(text_of(value)); });
}
Operator& Operator::SetAttr(const AscendString& name, const Tensor& value) {
  return set(*this, name, [&] { return value.Clone(); });
}
Operator& Operator::SetAttr(const AscendString& name, std::initializer_list<int64_t> values) {
  return set_list(*this, name, std::vector(values));
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<int64_t>& values) {
  return set_list(*this, name, values);
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<int32_t>& values) {
  return set_list(*this, name, values);
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<uint32_t>& values) {
  return set_list(*this, name, values);
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<bool>& values) {
  return set_list(*this, name, values);
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<DataType>& values) {
  return set_list(*this, name, values);
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<float>& values) {
  return set_list(*this, name, values);
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<std::string>& values) {
  return set_list(*this, name, values);
}
Operator& Operator::SetAttr(const AscendString& name, const std::vector<AscendString>& values) {
  return set_list(*this, name, values);
}

graphStatus Operator::GetAttr(const AscendString& name, int64_t& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, int32_t& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, uint32_t& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, bool& value) const { return get(*this, name, value); }
graphStatus Operator::GetAttr(const AscendString& name, DataType& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, float& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::string& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, AscendString& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, Tensor& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<int64_t>& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<int32_t>& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<uint32_t>& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<bool>& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<DataType>& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<float>& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<std::string>& value) const {
  return get(*this, name, value);
}
graphStatus Operator::GetAttr(const AscendString& name, std::vector<AscendString>& value) const {
  return get(*this, name, value);
}

}  // namespace tensorkiln::ge
