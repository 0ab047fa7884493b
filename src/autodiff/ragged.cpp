// A reduction whose length is data has an axis as long as its longest row. Its gradient would store that many
// terms for every row, so it is differentiated as a scatter of just the terms that there are.
#include "expr/ragged.h"

#include <algorithm>

#include "autodiff/parts.h"
#include "expr/build.h"
#include "expr/reduce.h"
#include "expr/scatter.h"
#include "expr/traverse.h"

namespace tensorkiln::autodiff {
namespace {

struct Rows {
  Dim axis;
  PrimExpr length;
  Axes variables;  ///< Those that the length uses.
};

bool is_read_from_data(const Dim& size) {
  bool found = false;
  for_each_atom(size, [&](const AtomPtr& atom) { found = found || atom->kind == AtomKind::integer; });
  return found;
}

/// Whether the source reads a tensor that has room for every row at its longest.
bool is_padded(const PrimExpr& source, const Rows& rows) {
  return std::ranges::any_of(expr::reads_of(source), [&](const PrimExpr& read) {
    const auto is_used = [&](const Dim& variable) { return expr::uses(read, variable); };
    return expr::are_plain(read->args) && is_used(rows.axis) && std::ranges::all_of(rows.variables, is_used);
  });
}

std::optional<Rows> find_rows(const expr::Reduction& parts) {
  for (const Dim& axis : parts.axes) {
    const PrimExpr length =
        is_read_from_data(extent_of(axis)) ? expr::ragged_length(parts, axis, {}) : PrimExpr();
    if (!length.defined() || !length->has_read) continue;
    Rows rows{axis, length, expr::free_variables(length)};
    if (!rows.variables.empty() && !is_padded(parts.sources[0], rows)) return rows;
  }
  return std::nullopt;
}

/// The fold of `term` over `reduced`, as a tensor over `outer`.
expr::Tensor scatter_rows(const Rows& rows, const Axes& outer, const Axes& reduced, Op fold,
                          const PrimExpr& term, const SizeOf& size_of) {
  const Shape extents = extents_of(rows.variables);
  const Dim row = make_variable("row", product(extents));
  const Indices at = unflatten_index(row, extents);
  const expr::Tensor lengths =
      over({row}, expr::substitute(rows.length, rows.variables, Exprs(at.begin(), at.end())), "lengths");
  const Dim n = make_variable("term", max(size_of(expr::sum(rows.length, rows.variables)), 0));
  PrimExpr own =
      expr::host_call({"repeat_positions"}, {lengths}, {{DType::int64, {extent_of(n)}}})[0](Axes{n});
  const expr::Tensor starts =
      expr::scatter(lengths.shape(), {{n}, {own}, n, always()}, DType::int64, "starts", Op::min, INT64_MAX);

  // The axis and the rows' variables, as formulas of the term's number.
  const Axes replaced = prefixed(rows.axis, rows.variables);
  Exprs values(replaced.size());
  values[0] = PrimExpr(n) - expr::make_read(starts, {own});
  for (std::size_t k = extents.size(); k > 0; --k) {
    values[k] = k == 1 ? own : apply(Op::floormod, {own, extents[k - 1]});
    own = apply(Op::floordiv, {own, extents[k - 1]});
  }
  expr::Terms terms{{n}, {}, expr::substitute(term, replaced, values), always()};
  for (const Dim& axis : outer) terms.indices.push_back(expr::substitute(axis, replaced, values));
  for (const Axes& axes : {outer, reduced}) {
    std::ranges::copy_if(axes, std::back_inserter(terms.variables),
                         [&](const Dim& axis) { return std::ranges::count(replaced, axis) == 0; });
  }
  return expr::scatter(extents_of(outer), terms, term.dtype(), "rows", fold, fold == Op::mul ? 1 : 0);
}

}  // namespace

expr::Tensor without_padding(const Axes& outer, const PrimExpr& reduce, IsActive is_active,
                             const SizeOf& size_of) {
  const expr::Reduction parts(reduce);
  const bool is_extreme = parts.is_fold(Op::max) || parts.is_fold(Op::min);
  if (!is_extreme && !parts.is_fold(Op::add) && !parts.is_fold(Op::mul)) return {};
  const auto rows = find_rows(parts);
  if (!rows) return {};
  PrimExpr term = parts.sources[0];
  // What a whole row shares has a ragged sum for its adjoint, which is quicker than a scatter.
  const auto is_by_term = [&](const PrimExpr& read) {
    return is_active(read->tensor) && expr::uses(read, rows->axis);
  };
  if (parts.is_fold(Op::add) && !term->has_reduce && std::ranges::none_of(expr::reads_of(term), is_by_term))
    return {};
  if (is_extreme)
    term = expr::if_then_else(is_first_extreme(outer, reduce, lt(rows->axis, rows->length)), term, 0);
  return scatter_rows(*rows, outer, reduce->axes, parts.is_fold(Op::mul) ? Op::mul : Op::add, term, size_of);
}

}  // namespace tensorkiln::autodiff
