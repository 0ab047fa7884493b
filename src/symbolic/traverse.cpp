// Walking a Dim: queries, substitution and evaluation.
#include <algorithm>

#include "base/error.h"
#include "symbolic/dim_terms.h"

namespace tensorkiln {
namespace {

bool atom_depends_on(const Atom& atom, const Atom& leaf) {
  if ((atom.leaves & leaf.leaves) != leaf.leaves) return false;
  if (atom.is_leaf()) return detail::compare(atom, leaf) == 0;
  for (const Dim* operand : {&atom.a, &atom.b}) {
    for (const Term& term : terms(*operand)) {
      for (const AtomPtr& factor : term.factors) {
        if (atom_depends_on(*factor, leaf)) return true;
      }
    }
  }
  return false;
}

Dim substitute_filtered(const Dim& x, const Substitution& substitution, std::uint64_t filter) {
  if ((leaf_filter(x) & filter) == 0) return x;
  const auto replace = [&](const AtomPtr& atom) -> Dim {
    if ((atom->leaves & filter) == 0) return to_dim(atom);
    if (atom->is_leaf()) {
      for (const auto& [leaf, replacement] : substitution) {
        if (detail::compare(*as_atom(leaf), *atom) == 0) return replacement;
      }
      return to_dim(atom);
    }
    const Dim a = substitute_filtered(atom->a, substitution, filter);
    const Dim b = substitute_filtered(atom->b, substitution, filter);
    return a == atom->a && b == atom->b ? to_dim(atom) : detail::apply_operation(atom->kind, a, b);
  };
  return map_factors(x, replace);
}

}  // namespace

Dim map_factors(const Dim& x, FunctionRef<Dim(const AtomPtr&)> replace) {
  std::int64_t constant = constant_term(x);
  std::vector<Term> sum;
  for (const Term& term : terms(x)) {
    Dim part = term.coefficient;
    for (const AtomPtr& factor : term.factors) part = part * replace(factor);
    constant = detail::checked_add(constant, constant_term(part));
    sum.insert(sum.end(), terms(part).begin(), terms(part).end());
  }
  return detail::make_polynomial(constant, std::move(sum));
}

const Atom* as_atom(const Dim& x) {
  const auto parts = terms(x);
  const bool single = constant_term(x) == 0 && parts.size() == 1 && parts[0].coefficient == 1;
  return single && parts[0].factors.size() == 1 ? parts[0].factors[0].get() : nullptr;
}

Shape extents_of(std::span<const Dim> variables) {
  Shape extents;
  for (const Dim& variable : variables) extents.push_back(extent_of(variable));
  return extents;
}

const Dim& extent_of(const Dim& variable) {
  const Atom* atom = as_atom(variable);
  TK_ASSERT(atom != nullptr && atom->kind == AtomKind::variable);
  return atom->a;
}

bool has_variables(const Dim& x) { return (leaf_filter(x) & variable_bit) != 0; }

bool depends_on(const Dim& x, const Dim& leaf) {
  const Atom& wanted = *as_atom(leaf);
  return std::ranges::any_of(terms(x), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& f) { return atom_depends_on(*f, wanted); });
  });
}

void for_each_atom(const Dim& x, FunctionRef<void(const AtomPtr&)> visit) {
  for (const Term& term : terms(x)) {
    for (const AtomPtr& factor : term.factors) {
      if (!factor->is_leaf()) {
        for_each_atom(factor->a, visit);
        for_each_atom(factor->b, visit);
      }
      visit(factor);
    }
  }
}

bool any_atom(const Dim& x, FunctionRef<bool(const Atom&)> holds) {
  bool found = false;
  for_each_atom(x, [&](const AtomPtr& atom) { found = found || holds(*atom); });
  return found;
}

bool has_coefficients_below(const Dim& x, std::int64_t limit) {
  const auto is_below = [&](std::int64_t value) { return value > -limit && value < limit; };
  return is_below(constant_term(x)) && std::ranges::all_of(terms(x), is_below, &Term::coefficient);
}

std::optional<Dim> stride_of(const Dim& x, const Dim& variable) {
  const Atom& wanted = *as_atom(variable);
  std::vector<Term> stride;
  for (const Term& term : terms(x)) {
    Term others{term.coefficient, {}};
    int power = 0;
    for (const AtomPtr& factor : term.factors) {
      if (!atom_depends_on(*factor, wanted)) {
        others.factors.push_back(factor);
      } else if (!factor->is_leaf() || ++power > 1) {
        return std::nullopt;
      }
    }
    if (power == 1) stride.push_back(std::move(others));
  }
  return detail::make_polynomial(0, std::move(stride));
}

int count_divisions(const Dim& x) {
  int count = 0;
  for_each_atom(x, [&](const AtomPtr& atom) {
    count += static_cast<int>(atom->kind == AtomKind::floordiv || atom->kind == AtomKind::mod);
  });
  return count;
}

Dim substitute(const Dim& x, const Substitution& substitution) {
  if (x.is_constant()) return x;
  std::uint64_t filter = 0;
  for (const auto& entry : substitution) filter |= leaf_filter(entry.first);
  return substitute_filtered(x, substitution, filter & ~variable_bit);
}

std::int64_t evaluate(const Dim& x, FunctionRef<std::int64_t(const Atom&)> leaf_value) {
  std::int64_t sum = constant_term(x);
  for (const Term& term : terms(x)) {
    std::int64_t part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      const std::int64_t value =
          factor->is_leaf() ? leaf_value(*factor)
                            : detail::evaluate_operation(factor->kind, evaluate(factor->a, leaf_value),
                                                         evaluate(factor->b, leaf_value));
      part = detail::checked_multiply(part, value);
    }
    sum = detail::checked_add(sum, part);
  }
  return sum;
}

}  // namespace tensorkiln
