#include "formats/metadata.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace tensorkiln {
namespace {

constexpr std::size_t most_bytes = std::size_t{32} << 20;
constexpr int deepest = 32;

const Metadata::Fields no_fields;

Metadata converted(const nlohmann::json& json, int depth) {
  if (depth > deepest) fail(ErrorKind::value, "its JSON is nested more than {} deep", deepest);
  if (json.is_boolean()) return Metadata(json.get<bool>());
  if (json.is_string()) return Metadata(json.get<std::string>());
  if (json.is_number_integer() && std::abs(json.get<double>()) < 0x1p63)
    return Metadata(json.get<std::int64_t>());
  if (json.is_number()) return Metadata(json.get<double>());
  if (json.is_array()) {
    Metadata::List items;
    for (const nlohmann::json& item : json) items.push_back(converted(item, depth + 1));
    return Metadata(std::move(items));
  }
  if (!json.is_object()) return {};
  Metadata::Fields fields;
  for (auto field = json.begin(); field != json.end(); ++field)
    fields.emplace(field.key(), converted(field.value(), depth + 1));
  return Metadata(std::move(fields));
}

template <typename T>
void read(const Metadata& from, std::string_view key, T& to) {
  const Metadata::Value& value = from.value();
  if constexpr (std::is_same_v<T, double>) {
    if (const auto* integer = std::get_if<std::int64_t>(&value))
      return void(to = static_cast<double>(*integer));
  }
  if constexpr (std::is_same_v<T, std::int64_t>) {
    const auto* real = std::get_if<double>(&value);
    if (real != nullptr && std::abs(*real) < 0x1p53 && *real == std::trunc(*real))
      return void(to = static_cast<T>(*real));
  }
  if (const T* held = std::get_if<T>(&value)) return void(to = *held);
  fail(ErrorKind::value, "'{}' must be {}", key,
       std::is_same_v<T, bool>     ? "true or false"
       : std::is_integral_v<T>     ? "an integer"
       : std::is_same_v<T, double> ? "a number"
                                   : "text");
}

template <typename T>
void read(const Metadata& from, std::string_view key, std::vector<T>& to) {
  const auto* items = std::get_if<Metadata::List>(&from.value());
  if (items == nullptr) return read(from, key, to.emplace_back());
  for (const Metadata& item : *items) read(item, key, to.emplace_back());
}

}  // namespace

Metadata Metadata::from_json(std::string_view text) {
  if (text.size() > most_bytes)
    fail(ErrorKind::value, "its JSON has {} bytes, and the limit is {}", text.size(), most_bytes);
  try {
    return converted(nlohmann::json::parse(text), 0);
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorKind::value, "its JSON is damaged: {}", std::string_view(error.what()).substr(0, 200));
  }
}

const Metadata::Fields& Metadata::fields() const {
  const auto* held = std::get_if<Fields>(&value_);
  return held != nullptr ? *held : no_fields;
}

const Metadata* Metadata::find(std::string_view key) const {
  const auto found = fields().find(key);
  return found == fields().end() || std::holds_alternative<std::monostate>(found->second.value_)
             ? nullptr
             : &found->second;
}

template <typename T>
std::optional<T> Metadata::get(std::string_view key) const {
  std::optional<T> result;
  if (const Metadata* field = find(key)) read(*field, key, result.emplace());
  return result;
}

template <typename T>
T Metadata::at(std::string_view key) const {
  std::optional<T> result = get<T>(key);
  if (!result) fail(ErrorKind::value, "'{}' is missing", key);
  return std::move(*result);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TK_FIELD_TYPE(T)                                              \
  template std::optional<T> Metadata::get<T>(std::string_view) const; \
  template T Metadata::at<T>(std::string_view) const;
// NOLINTEND(bugprone-macro-parentheses)
TK_FIELD_TYPE(bool)
TK_FIELD_TYPE(std::int64_t)
TK_FIELD_TYPE(double)
TK_FIELD_TYPE(std::string)
TK_FIELD_TYPE(std::vector<std::int64_t>)
TK_FIELD_TYPE(std::vector<double>)
TK_FIELD_TYPE(std::vector<std::string>)
#undef TK_FIELD_TYPE

}  // namespace tensorkiln
