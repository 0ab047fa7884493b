// What the library needs of an Attribute beyond the public interface.
#pragma once

#include "tensorkiln/attribute.h"

namespace tensorkiln {

struct detail::AttributeAccess {
  /// The variant, to visit.
  static const auto& value(const Attribute& attribute) { return attribute.value_; }
  static Attribute converted(const Attribute& attribute, const Attribute& like, std::string_view name) {
    return attribute.converted(like, "the attribute '" + std::string(name) + "'");
  }
};

/// `Attribute::as`, with the attribute's name in the error.
template <typename T>
T attribute_as(const Attribute& attribute, std::string_view name) {
  if (const T* value = attribute.get_if<T>()) return *value;
  return *detail::AttributeAccess::converted(attribute, Attribute(T()), name).template get_if<T>();
}

/// Throws if there is none of that name.
const Attribute& find_attribute(const Attributes& attributes, std::string_view name);

template <typename T>
T required_attribute(const Attributes& attributes, std::string_view name) {
  return attribute_as<T>(find_attribute(attributes, name), name);
}

}  // namespace tensorkiln
