// Walking a Dim: queries, substitution, evaluation, row-major indexing and printing.
#include <algorithm>

#include "core/dim_terms.h"
#include "core/error.h"
#include "core/map_factors.h"
#include "core/text.h"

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

std::string atom_to_string(const Atom& atom, FunctionRef<std::string(const Atom&)> leaf_name) {
  if (atom.is_leaf()) return leaf_name(atom);
  const std::string a = to_string(atom.a, leaf_name), b = to_string(atom.b, leaf_name);
  if (atom.kind == AtomKind::min || atom.kind == AtomKind::max) {
    return fmt::format("{}({}, {})", atom.kind == AtomKind::min ? "min" : "max", a, b);
  }
  const auto enclose = [](const Dim& operand, const std::string& text) {
    return operand.is_constant() || as_atom(operand) != nullptr ? text : "(" + text + ")";
  };
  return fmt::format("({} {} {})", enclose(atom.a, a), atom.kind == AtomKind::mod ? "%" : "//",
                     enclose(atom.b, b));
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

const Atom* as_atom(const Dim& x) {
  const auto parts = terms(x);
  const bool single = constant_term(x) == 0 && parts.size() == 1 && parts[0].coefficient == 1;
  return single && parts[0].factors.size() == 1 ? parts[0].factors[0].get() : nullptr;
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

std::string to_string(const Dim& x, FunctionRef<std::string(const Atom&)> leaf_name) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::string& factors) {
    const std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    text += text.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    text += factors.empty() ? digits : digits == "1" ? factors : digits + "*" + factors;
  };
  for (const Term& term : terms(x)) {
    append(term.coefficient, join(term.factors, "*",
                                  [&](const AtomPtr& factor) { return atom_to_string(*factor, leaf_name); }));
  }
  if (x.is_constant() || constant_term(x) != 0) append(constant_term(x), "");
  return text;
}

std::string Dim::str() const {
  return to_string(*this, [](const Atom& leaf) { return leaf.name; });
}

std::string to_string(std::span<const Dim> shape) { return "[" + join(shape, ", ", &Dim::str) + "]"; }

}  // namespace tensorkiln
