// Broadcasting symbolic sizes. Either may turn out to be 1, but the general formula for the result would
// spread into every later shape, so it is the last resort. It has each operand twice, so a long one is
// abbreviated.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {
namespace {

/// How far back a search of earlier broadcasts goes, which keeps lowering linear in their number.
constexpr std::size_t sizes_searched = 64;

bool is_symbol(const Dim& x) { return as_atom(x) != nullptr && as_atom(x)->kind == AtomKind::size; }

/// Takes off what cannot change whether a size is 1: a cap of 2 or more, and a floor of 0.
Dim without_bounds(Dim x) {
  while (const Atom* atom = as_atom(x)) {
    if (atom->is_leaf() || (!atom->a.is_constant() && !atom->b.is_constant())) break;
    const std::int64_t bound = (atom->a.is_constant() ? atom->a : atom->b).value();
    if (!(atom->kind == AtomKind::min && bound >= 2) && !(atom->kind == AtomKind::max && bound <= 0)) break;
    x = Dim(atom->a.is_constant() ? atom->b : atom->a);
  }
  return x;
}

}  // namespace

bool ShapeEnv::never_one(const Dim& x) const {
  if (x.is_constant()) return x != 1;
  std::int64_t step = 0;
  for (const Term& term : terms(x)) step = std::gcd(step, term.coefficient);
  return mod(constant_term(x), step) != mod(1, step) || known_le(2, x);
}

bool ShapeEnv::is_one_only_with(const Dim& x, const Dim& other) const {
  if (never_one(x)) return true;
  const Dim core = without_bounds(x), other_core = without_bounds(other);
  if (core == other_core) return true;
  if (is_symbol(core)) return substitute(other, {{core, 1}}) == 1;
  return is_symbol(other_core) && never_one(substitute(x, {{other_core, 0}})) &&
         never_one(substitute(x, {{other_core, other_core + 2}}));
}

bool ShapeEnv::has_absorbed(const Dim& whole, const Dim& part) const {
  Shape parts = {whole};
  for (std::size_t i = 0; i < std::min(parts.size(), sizes_searched); ++i) {
    for (const ShapeEnv* scope = this; scope != nullptr; scope = scope->outer_) {
      const auto found = scope->broadcast_from_.find(parts[i]);
      if (found == scope->broadcast_from_.end()) continue;
      const auto latest = std::span(found->second).last(std::min(found->second.size(), sizes_searched));
      if (std::ranges::count(latest, part) > 0) return true;
      parts.insert(parts.end(), latest.begin(), latest.end());
    }
  }
  return false;
}

Dim ShapeEnv::broadcast(const Dim& a, const Dim& b, std::string_view what) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  Dim x = simplify(a), y = simplify(b);
  if (x == y || y == 1) return x;
  if (x == 1) return y;

  if (has_absorbed(x, y)) return x;
  if (has_absorbed(y, x)) return y;

  const bool x_wins = is_one_only_with(x, y), y_wins = is_one_only_with(y, x);
  if (x_wins && y_wins) return require_equal(x, y, what);

  // An axis that is never longer than the other is the one that stretches, but for 0 against 1.
  const auto stretches = [&](const Dim& shorter, const Dim& longer) {
    return known_le(shorter, longer) &&
           (known_le(1, shorter) || assume(max(is_less_equal(1, shorter), 1 - is_equal(longer, 1)),
                                           "a size of 0 broadcasts against a size of 1"));
  };
  Dim result;
  if (x_wins || (!y_wins && stretches(y, x))) {
    result = x;
    require(max(is_equal(x, y), is_equal(y, 1)), what);
  } else if (y_wins || stretches(x, y)) {
    result = y;
    require(max(is_equal(x, y), is_equal(x, 1)), what);
  } else {
    require(max(is_equal(x, y), max(is_equal(x, 1), is_equal(y, 1))), what);
    const Dim formula = simplify(max(x, y) * min(min(x, y), 1));
    result = abbreviate(formula);
    if (result != formula) require_le(0, min(x, y), "a size is negative");
  }
  for (const Dim& part : {x, y}) {
    if (part != result) broadcast_from_[result].push_back(part);
  }
  return result;
}

}  // namespace tensorkiln::graph
