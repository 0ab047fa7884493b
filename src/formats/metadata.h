// The tree of values that JSON and a GGUF header both hold.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace tensorkiln {

class Metadata {
 public:
  using List = std::vector<Metadata>;
  using Fields = std::map<std::string, Metadata, std::less<>>;
  using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Fields>;

  Metadata() = default;
  template <typename T>
  explicit Metadata(T value) : value_(std::in_place_type<T>, std::move(value)) {}
  /// Takes at most 32 MiB, nested at most 32 deep.
  static Metadata from_json(std::string_view text);

  const Value& value() const { return value_; }
  /// Null if there is no such field, or if it is JSON's null.
  const Metadata* find(std::string_view key) const;
  /// Those of an object. Anything else has none.
  const Fields& fields() const;

  /// A field, as a bool, int64_t, double, string, or a vector of those. One value counts as a list of one. A
  /// field of another type is an error that names it.
  template <typename T>
  std::optional<T> get(std::string_view key) const;
  /// The same, but a missing field is an error too.
  template <typename T>
  T at(std::string_view key) const;

 private:
  Value value_;
};

}  // namespace tensorkiln
