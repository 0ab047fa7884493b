// Symbolic integer arithmetic, for sizes and for indices alike.
//
// A Dim is kept as a canonical polynomial with integer coefficients over atoms. Every operation simplifies,
// so `==` recognises most equal values, and never calls unequal values equal. A coefficient that leaves
// int64 is an overflow Error.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "tensorkiln/dim.h"
#include "tensorkiln/error.h"

namespace tensorkiln {

using Shape = std::vector<Dim>;

/// An inclusive range. The ends of int64 stand for "no bound".
struct Interval {
  std::int64_t low = std::numeric_limits<std::int64_t>::min();
  std::int64_t high = std::numeric_limits<std::int64_t>::max();
};

enum class AtomKind : std::uint8_t {
  size,      ///< A named, non-negative integer, fixed for a run: what `Dim("batch")` makes.
  integer,   ///< A named integer of either sign, such as one read from a tensor.
  variable,  ///< An index with 0 <= value < `a`. Its identity is `id`; the name is only printed.
  floordiv,
  mod,
  min,
  max,
};

/// A factor that polynomial arithmetic cannot look into: a leaf, or an operation on `a` and `b`.
struct Atom {
  AtomKind kind;
  std::string name;
  std::uint64_t id = 0;
  Dim a, b;
  Interval range;
  std::uint64_t hash = 0;
  std::uint64_t leaves = 0;  ///< See `leaf_filter`.

  bool is_leaf() const { return kind <= AtomKind::variable; }
};
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  std::int64_t coefficient;
  std::vector<AtomPtr> factors;  ///< Sorted; a power repeats its factor.
};

// Making

/// A named integer that may be negative.
Dim signed_symbol(std::string_view name);
/// A size or a named integer that equals no other, whatever its name. Later stages tell symbols apart by
/// name, so it must be replaced before a function is compiled.
Dim unique_symbol(AtomKind kind, std::string_view name);
/// A new index in [0, extent), unequal to every other. An extent of 1 still gives a variable.
Dim make_variable(std::string_view name, const Dim& extent);
Dim to_dim(const AtomPtr& atom);
Dim to_dim(const Term& term);

// Arithmetic, beyond that in tensorkiln/dim.h

Dim clamp(const Dim& x, const Dim& low, const Dim& high);
Dim product(std::span<const Dim> dims);
/// a / b, where the polynomials divide with no remainder.
std::optional<Dim> divide_exactly(const Dim& a, const Dim& b);

// Conditions are Dims that are 1 or 0. `*` is "and", `max` is "or", and `1 - c` is "not".

Dim is_less_equal(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
Dim choose(const Dim& condition, const Dim& if_true, const Dim& if_false);

// Proofs. False means "not shown".

Interval range_of(const Dim& x);
bool provably_le(const Dim& a, const Dim& b);
bool provably_lt(const Dim& a, const Dim& b);
/// A Dim without variables that `x` never exceeds, if one can be found.
std::optional<Dim> upper_bound(const Dim& x);

/// The attempt's result, or an empty one if its arithmetic leaves int64. That is no mistake of the user's:
/// the proof has just failed.
template <typename Attempt>
auto unless_it_overflows(Attempt attempt) -> decltype(attempt()) {
  try {
    return attempt();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::overflow) throw;
    return {};
  }
}

// Looking inside

std::int64_t constant_term(const Dim& x);
std::span<const Term> terms(const Dim& x);
/// The atom that `x` is, or null if it is any other polynomial.
const Atom* as_atom(const Dim& x);
/// The number of values that a variable takes.
const Dim& extent_of(const Dim& variable);
Shape extents_of(std::span<const Dim> variables);
/// A Bloom filter of the leaves in `x`: a Dim that has a leaf has all the bits of that leaf's filter.
std::uint64_t leaf_filter(const Dim& x);
/// The bit of a filter that every variable sets, and nothing else does.
inline constexpr std::uint64_t variable_bit = 1;
bool has_variables(const Dim& x);
bool depends_on(const Dim& x, const Dim& leaf);
/// Calls `visit` on every atom, operands first. The extent of a variable is not visited.
void for_each_atom(const Dim& x, FunctionRef<void(const AtomPtr&)> visit);
/// Whether `holds` is true of an atom that `for_each_atom` would visit.
bool any_atom(const Dim& x, FunctionRef<bool(const Atom&)> holds);
/// Whether the constant term and every coefficient are less than `limit` in magnitude.
bool has_coefficients_below(const Dim& x, std::int64_t limit);
/// How much `x` grows when `variable` grows by one, if that is the same for all its values.
std::optional<Dim> stride_of(const Dim& x, const Dim& variable);
/// The number of divisions and remainders in `x`.
int count_divisions(const Dim& x);
std::uint64_t hash_of(const Dim& x);

struct DimHash {
  std::size_t operator()(const Dim& x) const { return hash_of(x); }
};

// Rewriting and evaluating

/// Pairs of a leaf and its replacement.
using Substitution = std::vector<std::pair<Dim, Dim>>;

/// Replaces all the leaves at once, and simplifies. The extents of variables are left as they are.
Dim substitute(const Dim& x, const Substitution& substitution);
/// Rebuilds `x` with each factor of its terms replaced. It does not recurse into an operation's operands.
Dim map_factors(const Dim& x, FunctionRef<Dim(const AtomPtr&)> replace);
/// `x` with each `b*(a // b) + a % b` in it put back together as `a`.
Dim rejoin(const Dim& x);
/// The value of `x`, given those of its leaves. Overflow is an Error.
std::int64_t evaluate(const Dim& x, FunctionRef<std::int64_t(const Atom&)> leaf_value);

// Row-major indexing

std::vector<Dim> row_major_strides(std::span<const Dim> shape);
/// The offset of an element. It undoes `unflatten_index`, leaving no division behind.
Dim flatten_index(std::span<const Dim> indices, std::span<const Dim> shape);
/// The indices of the element at `offset`, which must be inside the shape.
std::vector<Dim> unflatten_index(const Dim& offset, std::span<const Dim> shape);

// Printing

/// Like `Dim::str`, with the caller's spelling of leaves.
std::string to_string(const Dim& x, FunctionRef<std::string(const Atom&)> leaf_name);
/// "[batch, 3]".
std::string to_string(std::span<const Dim> shape);

}  // namespace tensorkiln
