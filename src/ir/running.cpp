#include "ir/running.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/traverse.h"

namespace tensorkiln::ir {
namespace {

std::optional<Runs> cut_into_runs(std::size_t axis, const Dim& extent, const Dim& terms) {
  if (provably_le(extent, terms)) return Runs{axis, extent, 0, make_variable("position", extent)};
  const std::int64_t longest = range_of(terms).high;
  if (longest < 1 || terms != min(extent, longest)) return std::nullopt;
  return Runs{axis, longest, make_variable("run", ceildiv(extent, longest)),
              make_variable("position", longest)};
}

std::optional<Running> find_running(const PrimExpr& reduce, const Dim& axis, const Runs& runs) {
  const Dim& k = reduce->axes[0];
  const expr::Reduction reduction(reduce);
  const PrimExpr source =
      expr::substitute(reduction.sources[0], {{axis, runs.run * runs.period + runs.position}});
  if (!is_choice(source.op()) || !source.arg(2).same_as(reduction.identities[0])) return std::nullopt;
  const PrimExpr &test = source.arg(0), &term = source.arg(1);
  if ((test.op() != Op::lt && test.op() != Op::le) || test.arg(0).op() != Op::index ||
      test.arg(1).op() != Op::index || term->has_reduce || expr::uses(term, runs.position))
    return std::nullopt;
  // The test is `k < position + own`.
  const Dim own = test.arg(1)->index - test.arg(0)->index + (test.op() == Op::le ? 1 : 0) + k - runs.position;
  if (own != 0 && own != 1) return std::nullopt;
  return Running{reduce, expr::substitute(term, {{k, runs.position}}), own == 0};
}

std::optional<Runs> match_along(std::span<const Dim> axes, std::size_t axis, const PrimExpr& body) {
  const Exprs reductions = expr::reductions_of(body);
  if (reductions.empty()) return std::nullopt;
  const Dim terms = volume(reductions[0]->axes);
  std::optional<Runs> runs = cut_into_runs(axis, extent_of(axes[axis]), terms);
  if (!runs) return std::nullopt;
  for (const PrimExpr& reduce : reductions) {
    auto running = volume(reduce->axes) == terms ? find_running(reduce, axes[axis], *runs) : std::nullopt;
    if (!running) return std::nullopt;
    runs->reductions.push_back(std::move(*running));
  }
  runs->body = body;
  return runs;
}

}  // namespace

std::optional<Runs> Runs::match(std::span<const Dim> axes, const PrimExpr& body) {
  const auto may_run = [&](const PrimExpr& reduce) {
    const expr::Reduction reduction(reduce);
    return reduce->axes.size() == 1 && reduction.sources.size() == 1 &&
           is_choice(reduction.sources[0].op()) && expr::as_constant(reduction.identities[0]) &&
           axes_used(reduction.combined[0], axes).empty();
  };
  if (!body->has_reduce || !std::ranges::all_of(expr::reductions_of(body), may_run)) return std::nullopt;
  bool is_guarded = false;
  expr::visit(body, [&](const PrimExpr& e) {
    is_guarded = is_guarded || (e.op() == Op::if_then_else && e->has_reduce);
    return e->has_reduce && e.op() != Op::reduce;
  });
  for (std::size_t axis = 0; axis < axes.size() && !is_guarded; ++axis) {
    if (std::optional<Runs> runs = match_along(axes, axis, body)) return runs;
    const Substitution mirror = {{axes[axis], extent_of(axes[axis]) - 1 - axes[axis]}};
    if (std::optional<Runs> runs = match_along(axes, axis, expr::substitute(body, mirror))) {
      runs->mirror = mirror;
      return runs;
    }
  }
  return std::nullopt;
}

}  // namespace tensorkiln::ir
