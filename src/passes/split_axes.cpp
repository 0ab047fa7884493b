#include "passes/split_axes.h"

#include <algorithm>

#include "expr/compute.h"
#include "expr/hadamard.h"
#include "expr/reduce.h"
#include "expr/traverse.h"

namespace tensorkiln::passes {
namespace {

struct Split {
  std::size_t position;
  Dim outer, inner;
};

std::optional<Split> find_split(std::span<const Dim> axes, const Exprs& expressions,
                                std::int64_t least_factor) {
  std::optional<Split> split;
  const auto consider = [&](const AtomPtr& atom) {
    if (split || (atom->kind != AtomKind::floordiv && atom->kind != AtomKind::mod) || has_variables(atom->b))
      return;
    const auto axis = std::ranges::find(axes, atom->a);
    if (axis == axes.end() || range_of(atom->b).low < 0 || range_of(atom->b).high < least_factor) return;
    const auto count = divide_exactly(extent_of(*axis), atom->b);
    if (!count || *count == 1 || range_of(*count).low < 0) return;
    const std::string& name = as_atom(*axis)->name;
    split = {static_cast<std::size_t>(axis - axes.begin()), make_variable(name + "o", *count),
             make_variable(name + "i", atom->b)};
  };
  for (const PrimExpr& e : expressions) {
    for (const PrimExpr& read : expr::reads_of(e)) {
      for (const PrimExpr& index : read->args) for_each_atom(index->index, consider);
    }
  }
  return split;
}

/// Splits until no division is left that can go. `indices` follows `axes`.
void split_all(std::vector<Dim>& axes, std::vector<Dim>& indices, Exprs& expressions,
               std::int64_t least_factor) {
  while (axes.size() < expr::max_rank) {
    const auto split = find_split(axes, expressions, least_factor);
    if (!split) return;
    const Dim& factor = extent_of(split->inner);
    for (PrimExpr& e : expressions)
      e = expr::substitute(e, {{axes[split->position], split->outer * factor + split->inner}});
    const auto after = static_cast<std::ptrdiff_t>(split->position) + 1;
    const Dim whole = indices[split->position];
    axes[split->position] = split->outer;
    axes.insert(axes.begin() + after, split->inner);
    indices[split->position] = floordiv(whole, factor);
    indices.insert(indices.begin() + after, mod(whole, factor));
  }
}

}  // namespace

Axes split_variables(Axes& axes, Exprs& expressions) {
  Axes indices = axes;
  split_all(axes, indices, expressions, 2);
  return indices;
}

SplitDefinition split_axes(std::span<const Dim> axes, const PrimExpr& body) {
  SplitDefinition result{{axes.begin(), axes.end()}, {axes.begin(), axes.end()}, body};
  Exprs bodies = {body};
  // Without a reduction, an axis of two or three costs more in short loops than the division did.
  split_all(result.axes, result.indices, bodies, body->has_reduce ? 2 : 4);
  // A fast transform needs its one axis, and reads whole vectors whatever divides that.
  if (!axes.empty() && expr::hadamard_operand(bodies[0], result.axes.back()).defined()) {
    result.body = bodies[0];
    return result;
  }
  // The members of a tuple must go on sharing their axes.
  std::vector<std::pair<PrimExpr, PrimExpr>> done;
  result.body = !body->has_reduce ? bodies[0] : expr::rewrite(bodies[0], [&](const PrimExpr& e) {
    if (e.op() != Op::reduce) return e;
    for (const auto& [other, split] : done) {
      if (is_same_tuple(other, e)) {
        const auto sources = expr::Reduction(split).sources;
        return expr::with_sources(e, Exprs(sources.begin(), sources.end()), split->axes);
      }
    }
    const auto old_sources = expr::Reduction(e).sources;
    Exprs sources(old_sources.begin(), old_sources.end());
    std::vector<Dim> reduced = e->axes, unused = e->axes;
    split_all(reduced, unused, sources, 2);
    return done.emplace_back(e, expr::with_sources(e, sources, reduced)).second;
  });
  return result;
}

}  // namespace tensorkiln::passes
