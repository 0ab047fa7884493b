// Size hints: the values that heuristics assume for symbolic sizes. A hint chooses among tiles, blocks and
// fusions that are all correct at every size, so it affects speed and rounding only.
#pragma once

#include <map>

#include "symbolic/symbolic.h"

namespace tensorkiln {

/// The hint of a size that nothing is known of.
inline constexpr std::int64_t default_size_hint = 128;

/// By the symbol's name.
using SizeHints = std::map<std::string, std::int64_t>;

/// The hint for a size that stays within `range`, and has had the value `example`. It is a power of two, so
/// that similar programs share their cached kernels.
std::int64_t choose_size_hint(Interval range, std::optional<std::int64_t> example);

/// While one lives, `size_hint` on this thread uses these hints, which must outlive it.
class SizeHintScope {
 public:
  explicit SizeHintScope(const SizeHints* hints);
  ~SizeHintScope();
  SizeHintScope(const SizeHintScope&) = delete;
  SizeHintScope& operator=(const SizeHintScope&) = delete;

  /// For passing on to other threads. Null outside any scope.
  static const SizeHints* current();

 private:
  const SizeHints* outer_;
};

/// The value with each symbol at its hint and each variable at its largest. It saturates far from overflow.
std::int64_t size_hint(const Dim& x);

}  // namespace tensorkiln
