// Splitting an index into digits, and putting them together again.
#include <algorithm>

#include "base/error.h"
#include "symbolic/dim_factors.h"

namespace tensorkiln {
namespace {

/// Writes each a % b as a - b * (a / b), so that it can cancel against a quotient beside it.
Dim expand_remainders(const Dim& x) {
  return map_factors(x, [](const AtomPtr& atom) {
    if (atom->kind != AtomKind::mod) return to_dim(atom);
    return expand_remainders(atom->a) - atom->b * floordiv(atom->a, atom->b);
  });
}

/// Joins one pair k*b*(a / b) + k*(a % b) into k*a, if there is one.
std::optional<Dim> join_one_pair(const Dim& x) {
  for (const Term& term : terms(x)) {
    for (std::size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind != AtomKind::mod) continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + static_cast<std::ptrdiff_t>(i));
      Dim joined = x - to_dim(term) + to_dim(scale) * (atom.a - atom.b * floordiv(atom.a, atom.b));
      if (count_divisions(joined) < count_divisions(x)) return joined;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Dim> row_major_strides(std::span<const Dim> shape) {
  std::vector<Dim> strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

Dim flatten_index(std::span<const Dim> indices, std::span<const Dim> shape) {
  TK_ASSERT(indices.size() == shape.size());
  Dim offset = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) offset = offset * shape[i] + indices[i];
  if (count_divisions(offset) == 0) return offset;
  if (Dim expanded = expand_remainders(offset); count_divisions(expanded) == 0) return expanded;
  while (auto joined = join_one_pair(offset)) offset = *joined;
  return offset;
}

std::vector<Dim> unflatten_index(const Dim& offset, std::span<const Dim> shape) {
  std::vector<Dim> indices(shape.size(), 0);
  const auto first = static_cast<std::size_t>(
      std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; }) - shape.begin());
  Dim rest = offset;
  for (std::size_t i = shape.size(); i > first; --i) {
    indices[i - 1] = i - 1 == first ? rest : mod(rest, shape[i - 1]);
    if (i - 1 > first) rest = floordiv(rest, shape[i - 1]);
  }
  return indices;
}

Dim rejoin(const Dim& x) {
  Dim sum = map_factors(x, [](const AtomPtr& atom) {
    if (atom->kind == AtomKind::floordiv) return floordiv(rejoin(atom->a), atom->b);
    return atom->kind == AtomKind::mod ? mod(rejoin(atom->a), atom->b) : to_dim(atom);
  });
  for (const Term& term : terms(sum)) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || atom.kind != AtomKind::mod || range_of(atom.b).low <= 0) continue;
    const Dim joined = sum - to_dim(term) + (atom.a - floordiv(atom.a, atom.b) * atom.b) * term.coefficient;
    if (count_divisions(joined) < count_divisions(sum)) return rejoin(joined);
  }
  return sum;
}

}  // namespace tensorkiln
