#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "tensorkiln/export.h"

namespace tensorkiln {

namespace detail {
struct DimTerms;
struct DimAccess;
}  // namespace detail

/// The size of one axis: an integer, a name such as "batch", or an expression over names.
class TENSORKILN_API Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T value) : constant_(static_cast<std::int64_t>(value)) {}
  /// A size that is known only at run time. Dimensions with the same name are equal.
  explicit Dim(std::string_view name);

  bool is_constant() const noexcept { return !terms_; }
  /// The integer. Throws unless `is_constant()`.
  std::int64_t value() const;
  /// "128", "batch" or "2*seq + 1".
  std::string str() const;

  /// True when both are the same expression, and so equal for every value of the names.
  bool operator==(const Dim& other) const noexcept;

 private:
  friend struct detail::DimAccess;
  std::int64_t constant_ = 0;
  std::shared_ptr<const detail::DimTerms> terms_;
};

// Arithmetic on sizes, named or not. Results are simplified, and one that overflows int64 is an Error.

TENSORKILN_API Dim operator+(const Dim& a, const Dim& b);
TENSORKILN_API Dim operator-(const Dim& a, const Dim& b);
TENSORKILN_API Dim operator-(const Dim& a);
TENSORKILN_API Dim operator*(const Dim& a, const Dim& b);
/// Rounds toward minus infinity. A divisor of zero gives some value and no trap; guard where it matters.
TENSORKILN_API Dim floordiv(const Dim& a, const Dim& b);
/// For a positive divisor.
TENSORKILN_API Dim ceildiv(const Dim& a, const Dim& b);
/// Takes the sign of the divisor.
TENSORKILN_API Dim mod(const Dim& a, const Dim& b);
TENSORKILN_API Dim min(const Dim& a, const Dim& b);
TENSORKILN_API Dim max(const Dim& a, const Dim& b);
inline Dim operator/(const Dim& a, const Dim& b) { return floordiv(a, b); }
inline Dim operator%(const Dim& a, const Dim& b) { return mod(a, b); }

/// The values that a named dimension may take, both ends included.
struct DimRange {
  DimRange(std::int64_t value = 0) : low(value), high(value) {}
  DimRange(std::int64_t least, std::int64_t most) : low(least), high(most) {}

  bool operator==(const DimRange&) const = default;

  std::int64_t low, high;
};

}  // namespace tensorkiln
