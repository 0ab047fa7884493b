#include "ir/attention.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::ir {
namespace {

constexpr std::int64_t most_few_rows = 8, deepest_few_rows = 512;
/// The widest vector of float32.
constexpr std::int64_t vector_multiple = 16;

PrimExpr minus_infinity() { return expr::lowest_value(DType::float32); }

/// Whether it can be computed where its guard does not hold.
bool is_safe(const PrimExpr& e) {
  return !expr::may_fail(e) && std::ranges::all_of(expr::reads_of(e), expr::is_provably_inside);
}

/// Takes the test `j < length` off the logit and the value, if they have one.
Dim take_length(Attention& form) {
  Dim all = volume(form.keys());
  const PrimExpr logit = form.logit, value = form.value;
  if (logit.op() != Op::if_then_else || value.op() != Op::if_then_else ||
      !logit.arg(0).same_as(value.arg(0)) || !logit.arg(2).same_as(minus_infinity()) ||
      !is_zero(value.arg(2)) || logit.arg(0).op() != Op::lt || !expr::are_plain(logit.arg(0)->args) ||
      form.keys().size() != 1) {
    return all;
  }
  const Dim room = logit.arg(0).arg(1)->index - logit.arg(0).arg(0)->index + form.keys()[0];
  if (depends_on(room, form.keys()[0])) return all;
  form.logit = logit.arg(1);
  form.value = value.arg(1);
  return clamp(room, 0, all);
}

/// The score is computed for every key, so no guard around it may be what makes a read valid.
bool needs_no_guard(const PrimExpr& logit) {
  bool holds = true;
  expr::visit(logit, [&](const PrimExpr& e) {
    holds = holds && (e.op() != Op::if_then_else || !e->has_reduce || is_safe(e));
    return e->has_reduce && e.op() != Op::reduce;
  });
  return holds;
}

bool fills_vectors(const PrimExpr& operand, const Axes& axes) {
  const Dim length = volume(axes);
  const auto is_contiguous = [&](const PrimExpr& read) {
    const auto stride = stride_along(read, axes.back());
    return stride == 0 || stride == 1;
  };
  return length.is_constant() && length.value() % vector_multiple == 0 &&
         length.value() <= deepest_few_rows && std::ranges::all_of(expr::reads_of(operand), is_contiguous);
}

}  // namespace

PrimExpr SoftmaxSums::shift(const PrimExpr& largest) {
  return expr::select(expr::eq(largest, minus_infinity()), 0, largest);
}

SoftmaxSums SoftmaxSums::over(const Axes& axes) const {
  const auto combine = [](const Exprs& a, const Exprs& b) {
    const PrimExpr both = expr::maximum(a[0], b[0]);
    const PrimExpr first = expr::exp(a[0] - shift(both)), second = expr::exp(b[0] - shift(both));
    return Exprs{both, a[1] * first + b[1] * second, a[2] * first + b[2] * second};
  };
  const Exprs sums = expr::reduce({largest, expr::cast(DType::float32, total), mixed}, axes,
                                  {minus_infinity(), 0, 0}, combine);
  return {sums[0], sums[1], sums[2]};
}

std::optional<Attention> Attention::match(std::span<const Dim> axes, const PrimExpr& body) {
  const Exprs reductions = expr::reductions_of(body);
  const auto is_float32 = [](const PrimExpr& e) { return e.dtype() == DType::float32; };
  if (reductions.empty()) return std::nullopt;
  const std::span sources = expr::Reduction(reductions[0]).sources;
  if (sources.size() != 3 || !std::ranges::all_of(sources, is_float32)) return std::nullopt;
  Attention form{.sums = SoftmaxSums{sources[0], 1, sources[2]}.over(reductions[0]->axes),
                 .logit = sources[0],
                 .value = sources[2]};
  const PrimExpr other = expr::placeholder({1}, DType::float32, "sums")(0);
  if (form.epilogue(body, {other, other, other})->has_reduce || form.value->has_reduce) return std::nullopt;
  form.length = take_length(form);

  const Exprs scores = expr::reductions_of(form.logit);
  if (scores.size() != 1 || !needs_no_guard(form.logit)) return std::nullopt;
  form.score = scores[0];
  const PrimExpr& term = form.score.arg(0);
  if (!expr::Reduction(form.score).is_fold(Op::add) || !is_zero(form.score.arg(1)) || !is_float32(term) ||
      term.op() != Op::mul || term->has_reduce) {
    return std::nullopt;
  }
  form.query = term.arg(0);
  form.key = term.arg(1);
  if (!axes_used(form.query, form.keys()).empty()) std::swap(form.query, form.key);
  if (!axes_used(form.query, form.keys()).empty()) return std::nullopt;

  for (const Dim& axis : axes) {
    if (extent_of(axis) == 1) continue;
    const bool in_value = expr::uses(form.value, axis), in_logit = expr::uses(form.logit, axis);
    const bool is_batch =
        expr::uses(form.key, axis) || depends_on(form.length, axis) || (in_value && in_logit);
    (is_batch ? form.batch : in_value ? form.columns : in_logit ? form.rows : form.repeats).push_back(axis);
  }
  // With an axis of rows in the keys, or of columns in the logits, the work would be repeated along it.
  if (form.columns.empty()) return std::nullopt;
  return form;
}

PrimExpr Attention::epilogue(const PrimExpr& body, const SoftmaxSums& others) const {
  return expr::replace(body, [&](const PrimExpr& e) {
    return e.same_as(sums.largest) ? others.largest
           : e.same_as(sums.total) ? others.total
           : e.same_as(sums.mixed) ? others.mixed
           : e->has_reduce         ? PrimExpr()
                                   : e;
  });
}

const Dim* Attention::queries() const {
  const auto found = std::ranges::max_element(rows, {}, [](const Dim& axis) {
    return std::pair(!extent_of(axis).is_constant(), size_hint(extent_of(axis)));
  });
  return found == rows.end() ? nullptr : &*found;
}

Dim Attention::has_few_rows() const {
  if (!fills_vectors(key, score->axes) || !fills_vectors(value, columns)) return 0;
  Axes others = rows;
  Dim condition = 1;
  if (!volume(rows).is_constant()) {
    // With as many keys as queries, there would be next to no work.
    if (extent_of(*queries()) == volume(keys())) return 0;
    condition = is_equal(extent_of(*queries()), 1);
    std::erase(others, *queries());
  }
  const Dim count = volume(others);
  return count.is_constant() && count.value() > 0 && count.value() <= most_few_rows ? condition : 0;
}

Dim Attention::flops() const {
  constexpr std::int64_t softmax = 20;
  return volume(batch + rows + keys()) * (2 * volume(score->axes) + 2 * volume(columns) + softmax);
}

}  // namespace tensorkiln::ir
