// The transpose of a read. Where its indices can be solved for the variables, each element of the tensor
// gathers its own terms, so the gradient of a product or a convolution is a contraction. Otherwise the terms
// are scattered.
#include <algorithm>
#include <ranges>

#include "autodiff/parts.h"
#include "base/dtype.h"
#include "expr/build.h"
#include "expr/reduce.h"
#include "expr/scatter.h"
#include "expr/traverse.h"
#include "symbolic/size_hints.h"

namespace tensorkiln::autodiff {
namespace {

bool contains(const Axes& axes, const Dim& axis) { return std::ranges::count(axes, axis) > 0; }

bool is_linear(const Dim& x) {
  return !any_atom(x, [](const Atom& atom) { return !atom.is_leaf() && (atom.leaves & variable_bit) != 0; });
}

/// Over new variables, so that the sum shares none with the formula that it came from.
PrimExpr sum_over(const PrimExpr& term, const Axes& axes) {
  Axes fresh;
  for (const Dim& axis : axes) fresh.push_back(expr::reduce_axis(extent_of(axis)));
  return expr::sum(expr::substitute(term, axes, Exprs(fresh.begin(), fresh.end())), fresh);
}

/// Solves `index(variables) = element` for as many variables as the element decides.
class Inversion {
 public:
  Inversion(Axes variables, const Indices& indices, const Indices& element, const Shape& shape)
      : unknown(std::move(variables)) {
    std::vector<Equation> equations;
    for (std::size_t first = 0; first < indices.size();) {
      // The axes that a reshape made of one index are one equation.
      const auto joined = [&](const Indices& all, std::size_t count) {
        return rejoin(
            flatten_index(std::span(all).subspan(first, count), std::span(shape).subspan(first, count)));
      };
      std::size_t count = 1;
      while (first + count <= indices.size() && !is_linear(joined(indices, count))) ++count;
      if (first + count > indices.size()) count = 1;
      equations.push_back({linearised(joined(indices, count)), joined(element, count)});
      first += count;
    }
    std::ranges::stable_sort(equations, {}, [](const Equation& e) { return terms(e.index).size(); });
    for (const Division& division : std::views::reverse(divisions_))
      equations.push_back({division.linear - division.divisor * division.quotient - division.remainder, 0});
    for (const Equation& equation : equations) solve(equation);
  }

  bool succeeded = true;
  Axes unknown;  ///< The variables that are left to sum over.
  Substitution solution;
  Exprs conditions;    ///< Under which the solution is in range, and exact.
  bool skips = false;  ///< Whether one of those is about a remainder.

 private:
  struct Equation {
    Dim index, target;
  };
  struct Division {
    Dim dividend, divisor, linear, quotient, remainder;
  };
  /// A variable, or its mirror image, and how far one step of that moves an index.
  struct Digit {
    Dim variable, stride;
    bool is_mirrored;
  };

  /// With new variables for each quotient and remainder.
  Dim linearised(const Dim& x) {
    return map_factors(x, [&](const AtomPtr& atom) {
      if (is_linear(to_dim(atom))) return to_dim(atom);
      const auto high = upper_bound(atom->a), low = upper_bound(-atom->a);
      const bool divides = atom->kind == AtomKind::floordiv || atom->kind == AtomKind::mod;
      succeeded = succeeded && divides && high && low && !has_variables(atom->b) && provably_le(0, atom->b);
      if (!succeeded) return Dim(0);
      auto found = std::ranges::find_if(
          divisions_, [&](const Division& d) { return d.dividend == atom->a && d.divisor == atom->b; });
      if (found == divisions_.end()) {
        const Dim linear = linearised(atom->a), least = floordiv(-low.value(), max(atom->b, 1));
        const Dim q = unknown.emplace_back(
            make_variable("q", max(floordiv(high.value(), max(atom->b, 1)) - least + 1, 0)));
        found = divisions_.insert(divisions_.end(), {atom->a, atom->b, linear, least + q,
                                                     unknown.emplace_back(make_variable("r", atom->b))});
      }
      return atom->kind == AtomKind::mod ? found->remainder : found->quotient;
    });
  }

  /// Whether no two values of the digits, which go by stride, give one index.
  static bool are_distinct(const std::vector<Digit>& digits) {
    Dim span = 1;
    for (const Digit& digit : digits) {
      if (!provably_le(span, digit.stride)) return false;
      span = span + digit.stride * (extent_of(digit.variable) - 1);
    }
    return true;
  }

  /// The longest variables are solved for, so a window's taps are what is left to sum over.
  std::vector<Digit> choose_digits(const Dim& index) const {
    Axes candidates = unknown;
    std::ranges::stable_sort(candidates, std::greater(),
                             [](const Dim& v) { return size_hint(extent_of(v)); });
    std::vector<Digit> chosen;
    // A long stride may be known to be positive only once the shorter ones are there.
    for (int pass = 0; pass < 2; ++pass) {
      for (const Dim& variable : candidates) {
        const auto stride = stride_of(index, variable);
        if (!stride || *stride == 0 || has_variables(*stride) ||
            std::ranges::count(chosen, variable, &Digit::variable) > 0)
          continue;
        const bool is_mirrored = provably_le(*stride, 0);
        std::vector<Digit> more = chosen;
        more.push_back({variable, is_mirrored ? -*stride : *stride, is_mirrored});
        std::ranges::stable_sort(more, {}, [](const Digit& digit) { return size_hint(digit.stride); });
        if (are_distinct(more)) chosen = std::move(more);
      }
    }
    return chosen;
  }

  void solve(const Equation& equation) {
    const Dim index = substitute(equation.index, solution);
    const std::vector<Digit> digits = choose_digits(index);
    const auto is_used = [&](const Dim& v) { return depends_on(index, v); };
    if (digits.empty() && std::ranges::any_of(unknown, is_used)) succeeded = false;
    Substitution origin, found;
    for (const Digit& digit : digits)
      origin.emplace_back(digit.variable, digit.is_mirrored ? extent_of(digit.variable) - 1 : 0);
    Dim rest = equation.target - substitute(index, origin);
    if (!digits.empty()) conditions.push_back(expr::le(0, rest));
    for (const auto& [variable, stride, is_mirrored] : std::views::reverse(digits)) {
      const Dim value = floordiv(rest, max(stride, 1));
      rest = mod(rest, max(stride, 1));
      conditions.push_back(expr::lt(value, extent_of(variable)));
      found.emplace_back(variable, is_mirrored ? extent_of(variable) - 1 - value : value);
      std::erase(unknown, variable);
    }
    conditions.push_back(expr::eq(rest, 0));
    skips = skips || rest != 0;
    for (auto& [variable, value] : solution) value = substitute(value, found);
    for (PrimExpr& condition : conditions) condition = expr::substitute(condition, found);
    solution.insert(solution.end(), found.begin(), found.end());
  }

  std::vector<Division> divisions_;
};

/// The variables that some of `formulas` use, and the others.
std::pair<Axes, Axes> by_use(const Axes& variables, const Exprs& formulas) {
  std::pair<Axes, Axes> sets;
  for (const Dim& v : variables) {
    const bool is_used = std::ranges::any_of(formulas, [&](const PrimExpr& e) { return expr::uses(e, v); });
    (is_used ? sets.first : sets.second).push_back(v);
  }
  return sets;
}

/// Undefined if the indices cannot be solved.
expr::Tensor gathered(const ReadAdjoint& term, const Axes& variables, const std::string& name) {
  const expr::Tensor& x = term.read->tensor;
  Indices indices, element;
  for (const PrimExpr& given : term.read->args) {
    const PrimExpr& index = given.op() == Op::checked_index ? given.arg(0) : given;
    if (index.op() != Op::index) return {};
    indices.push_back(index->index);
    element.push_back(make_variable("i", x.shape()[element.size()]));
  }
  const Inversion inverse(variables, indices, element, x.shape());
  if (!inverse.succeeded) return {};

  PrimExpr inside = always(), outside = always();
  for (const PrimExpr& condition : inverse.conditions) {
    PrimExpr& part = by_use(inverse.unknown, {condition}).first.empty() ? outside : inside;
    part = part & condition;
  }
  if (expr::is_zero(inside) || expr::is_zero(outside)) return zeros_like(x);
  // A long sum that only some elements have, or that skips terms, is better done before the elements are
  // placed.
  const auto [placing, free] = by_use(variables, term.read->args);
  if (!free.empty() && (inverse.skips || !outside.same_as(always()))) {
    const expr::Tensor sums = over(placing, sum_over(term.adjoint.or_zero(), free), name);
    return transpose({term.read, {sums(placing), always()}}, placing);
  }
  const PrimExpr guard = and_then(inside, expr::substitute(term.adjoint.guard, inverse.solution));
  if (expr::is_zero(guard)) return zeros_like(x);
  const PrimExpr total = sum_over(
      Guarded{expr::substitute(term.adjoint.value, inverse.solution), guard}.or_zero(), inverse.unknown);
  return expr::compute_over(element, Guarded{total, outside}.or_zero(), name);
}

expr::Tensor scattered(const ReadAdjoint& term, const Axes& variables, const std::string& name) {
  const expr::Tensor& x = term.read->tensor;
  const expr::Tensor total =
      expr::scatter(x.shape(), {variables, term.read->args, term.adjoint.value, term.adjoint.guard},
                    arithmetic_type(x.dtype()), name);
  return expr::compute(x.shape(), [&](const Indices& i) { return expr::cast(x.dtype(), total(i)); }, name);
}

}  // namespace

expr::Tensor transpose(const ReadAdjoint& term, const Axes& variables) {
  if (term.stand_in.defined()) {
    return expr::differentiated_as(transpose({term.read, term.adjoint}, variables),
                                   transpose({term.read, {term.stand_in, term.adjoint.guard}}, variables));
  }
  const expr::Tensor& x = term.read->tensor;
  Axes moving = variables;
  std::erase_if(moving, [](const Dim& v) { return extent_of(v) == 1; });
  if (product(x.shape()) == 0 || std::ranges::count(moving, 0, extent_of) > 0) return zeros_like(x);
  Substitution units;
  for (const Dim& v : variables) {
    if (!contains(moving, v)) units.emplace_back(v, 0);
  }
  Exprs indices;
  for (const PrimExpr& index : term.read->args) indices.push_back(expr::substitute(index, units));
  const ReadAdjoint plain{
      expr::intern({.op = Op::read, .dtype = x.dtype(), .args = std::move(indices), .tensor = x}),
      {expr::substitute(term.adjoint.value, units), expr::substitute(term.adjoint.guard, units)}};
  const std::string name = x->name + ".grad";
  const expr::Tensor result = gathered(plain, moving, name);
  return result.defined() ? result : scattered(plain, moving, name);
}

}  // namespace tensorkiln::autodiff
