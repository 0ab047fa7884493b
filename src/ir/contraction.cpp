#include "ir/contraction.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/quantise.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::ir {
namespace {

bool is_product_of_bytes(const PrimExpr& term) {
  const auto is_widened_byte = [](const PrimExpr& x) {
    return x.op() == Op::cast && expr::is_byte(x.arg(0).dtype());
  };
  return term.op() == Op::mul && term.dtype() == DType::int32 &&
         std::ranges::all_of(term->args, is_widened_byte);
}

/// The register tile repeats the term some fifty times.
constexpr int most_operations_in_term = 5;

/// For each element, and counting those that a group of elements shares.
constexpr std::int64_t most_dequantising_operations = 24, most_with_shared_operations = 128;

/// In a smaller group, scaling would cost more than the products do.
constexpr std::int64_t least_group = 16;

/// Whether the reduction is computed only where some condition holds.
bool is_guarded(const PrimExpr& value) {
  bool guarded = false;
  expr::visit(value, [&](const PrimExpr& e) {
    guarded = guarded || (e.op() == Op::if_then_else && (e.arg(1)->has_reduce || e.arg(2)->has_reduce));
    return e->has_reduce;
  });
  return guarded;
}

/// The two parts that a term joins, of which neither uses all the output's axes that it does.
std::optional<std::pair<PrimExpr, PrimExpr>> find_operands(std::span<const Dim> axes, const PrimExpr& term) {
  if (is_product_of_bytes(term)) return std::pair(term.arg(0), term.arg(1));
  const std::size_t all = axes_used(term, axes).size();
  expr::Exprs operands;
  int work = 0;
  bool is_plain = true;
  expr::visit(term, [&](const PrimExpr& e) {
    if (e.op() == Op::constant) return false;
    if (axes_used(e, axes).size() < all || e.op() == Op::read || e.op() == Op::index) {
      operands.push_back(e);
      return false;
    }
    // The columns that pad a panel go through the formula too, so it must not be able to fail.
    is_plain = is_plain && e.op() != Op::if_then_else && !expr::is_check(e.op());
    work += weight_of(e.op());
    return true;
  });
  if (is_plain && operands.size() == 2 && work <= most_operations_in_term)
    return std::pair(operands[0], operands[1]);
  return term.op() == Op::mul ? std::optional(std::pair(term.arg(0), term.arg(1))) : std::nullopt;
}

/// For the term `if_then_else(guard, rows * columns, 0)`. It has no columns if those need the guard too.
Contraction guarded_contraction(std::span<const Dim> axes, const PrimExpr& reduce, const PrimExpr& guard,
                                const PrimExpr& rows, const PrimExpr& columns) {
  const expr::Exprs reads = expr::reads_of(columns);
  if (!std::ranges::all_of(reads, expr::is_provably_inside)) return {};
  const bool has_guard = rows.op() == Op::if_then_else && rows.arg(0).same_as(guard);
  Contraction form =
      contraction_of(axes, reduce, has_guard ? rows : expr::if_then_else(guard, rows, 0), columns);
  form.guard = guard;
  return form;
}

/// Why packing `b` would not pay, or nothing if it would.
std::string_view objection(const Contraction& form) {
  if (size_hint(volume(form.columns)) < 4) return "it has fewer than four columns";
  if (!form.has_weights() && size_hint(volume(form.rows)) < 4)
    return "it has too few rows to pay for packing an operand on every run";
  const Axes packed = form.depth() + form.batch + form.columns;
  if (expands(form.b.value, packed) && !is_dequantising(form.b.value, packed))
    return "its packed operand would be far larger than its source";
  return {};
}

/// The ways to read a reduction as a contraction: either operand may be `b`, if it has axes of its own.
std::vector<Contraction> readings(std::span<const Dim> axes, const PrimExpr& reduce) {
  const expr::Reduction reduction(reduce);
  const PrimExpr& term = reduction.sources[0];
  const auto is_fold = [&](Op op) { return reduction.is_fold(op); };
  if (std::ranges::none_of(std::array{Op::add, Op::min, Op::max}, is_fold)) return {};
  const bool has_guard = is_fold(Op::add) && term.op() == Op::if_then_else && !term.arg(0)->has_read &&
                         term.arg(1).op() == Op::mul && is_zero(term.arg(2));
  const auto operands =
      has_guard ? std::pair(term.arg(1).arg(0), term.arg(1).arg(1)) : find_operands(axes, term);
  if (!operands) return {};
  std::vector<Contraction> forms;
  for (const auto& [a, b] : {*operands, std::pair(operands->second, operands->first)}) {
    Contraction form =
        has_guard ? guarded_contraction(axes, reduce, term.arg(0), a, b) : contraction_of(axes, reduce, a, b);
    // With no rows, as in a depthwise convolution, only weights are worth a register tile.
    if (!form.columns.empty() && (!form.rows.empty() || form.has_weights())) forms.push_back(std::move(form));
  }
  return forms;
}

/// The reading of a sum over groups whose term scales an integer product with weights.
std::optional<Contraction> grouped_reading(std::span<const Dim> axes, const PrimExpr& reduce) {
  const Exprs inner = expr::reductions_of(reduce.arg(0));
  if (!expr::Reduction(reduce).is_fold(Op::add) || !is_zero(reduce.arg(1)) || inner.size() != 1 ||
      size_hint(volume(inner[0]->axes)) < least_group) {
    return std::nullopt;
  }
  for (Contraction& form : readings(axes, inner[0])) {
    form.group_sum = std::exchange(form.reduce, reduce);
    bool suits = form.has_weights() && form.multiplies_bytes() && volume(form.depth()).is_constant();
    // What differs between columns is packed, and the columns that pad a panel go through the formula too.
    expr::visit(form.group_term(), [&](const PrimExpr& e) {
      if (axes_used(e, form.columns).empty()) return false;
      suits = suits && (e.op() == Op::read ? e->tensor->is_constant && expr::are_plain(e->args) &&
                                                 axes_used(e, form.rows).empty()
                                           : is_arithmetic(e.op()) || is_conversion(e.op()));
      return e.op() != Op::read;
    });
    if (suits && objection(form).empty()) return form;
  }
  return std::nullopt;
}

}  // namespace

Exprs Packing::reads() const {
  Exprs all = expr::reads_of(element);
  if (group_term.defined()) std::ranges::copy(expr::reads_of(group_term), std::back_inserter(all));
  return all;
}

PrimExpr Contraction::group_total() { return expr::intern({.op = Op::parameter, .dtype = DType::int32}); }

PrimExpr Contraction::group_term() const { return expr::replace(reduce.arg(0), group_sum, group_total()); }

bool Contraction::multiplies_bytes() const {
  const PrimExpr& source = products().arg(0);
  return expr::Reduction(products()).is_fold(Op::add) && is_zero(products().arg(1)) && !source->has_reduce &&
         is_product_of_bytes(source);
}

Contraction Contraction::with_operands(Operand row, Operand column, const Axes& axes, PrimExpr scaled) const {
  Contraction form = *this;
  form.reduce = expr::with_sources(products(), {term(row.value, column.value)}, axes);
  if (group_sum.defined()) {
    form.group_sum = form.reduce;
    if (!scaled.defined()) scaled = group_term();
    form.reduce =
        expr::with_sources(reduce, {expr::replace(scaled, group_total(), form.group_sum)}, reduce->axes);
  }
  form.a = std::move(row);
  form.b = std::move(column);
  return form;
}

bool Contraction::has_weights() const { return expr::is_constant({}, b.value); }

PrimExpr Contraction::term(const PrimExpr& row, const PrimExpr& column) const {
  if (guard.defined()) return expr::if_then_else(guard, row * column, 0);
  return expr::replace(products().arg(0), [&](const PrimExpr& e) {
    return e.same_as(a.value) ? row : e.same_as(b.value) ? column : PrimExpr();
  });
}

PrimExpr Contraction::unguarded_term(const PrimExpr& row, const PrimExpr& column) const {
  return guard.defined() ? row * column : term(row, column);
}

PrimExpr Contraction::fold(const PrimExpr& so_far, const PrimExpr& next) const {
  const expr::Reduction reduction(reduce);
  if (reduction.is_fold(Op::add) && next.op() == Op::mul) return expr::fma(next.arg(0), next.arg(1), so_far);
  return reduction.combine({&so_far, 1}, {&next, 1})[0];
}

void Contraction::replace_axis(const Dim& axis, const Dim& replacement) {
  for (Axes* part : {&batch, &rows, &columns}) {
    if (extent_of(replacement) == 1) std::erase(*part, axis);
    std::ranges::replace(*part, axis, replacement);
  }
}

void Contraction::rewrite(Rewrite rule) {
  const PrimExpr before = std::exchange(reduce, rule(reduce));
  if (reduce.same_as(before)) return;
  if (guard.defined()) guard = rule(guard);
  if (group_sum.defined()) group_sum = rule(group_sum);
  for (Operand* operand : {&a, &b}) {
    operand->value = rule(operand->value);
    if (!operand->packing) continue;
    for (PrimExpr* part : {&operand->packing->element, &operand->packing->group_term}) {
      if (part->defined()) *part = rule(*part);
    }
  }
}

bool Contraction::describes(const PrimExpr& body) const {
  const Exprs reductions = expr::reductions_of(body);
  if (reductions.size() != 1 || !reductions[0].same_as(reduce)) return false;
  if (group_sum.defined() && (group_sum.op() != Op::reduce || group_term()->has_reduce)) return false;
  const auto stand_in = [](const Operand& x) { return expr::placeholder({1}, x.value.dtype(), "x")(0); };
  return expr::free_variables(unguarded_term(stand_in(a), stand_in(b))).empty();
}

Contraction contraction_of(std::span<const Dim> axes, const PrimExpr& reduce, const PrimExpr& a,
                           const PrimExpr& b) {
  Contraction form{reduce, {a}, {b}};
  for (const Dim& axis : axes) {
    if (extent_of(axis) == 1) continue;
    (!expr::uses(b, axis) ? form.rows : expr::uses(a, axis) ? form.batch : form.columns).push_back(axis);
  }
  return form;
}

std::variant<Contraction, std::string> match_contraction(std::span<const Dim> axes, const PrimExpr& body) {
  const Exprs reductions = expr::reductions_of(body);
  for (const PrimExpr& reduce : reductions) {
    if (reduce.arg(0)->has_reduce && reductions.size() == 1 && !is_guarded(body)) {
      if (auto grouped = grouped_reading(axes, reduce)) return std::move(*grouped);
    }
    std::vector<Contraction> forms = readings(axes, reduce);
    if (forms.empty()) continue;
    const expr::Reduction reduction(reduce);
    if (reductions.size() > 1 || reduction.sources[0]->has_reduce) return "it has several reductions";
    if (is_guarded(body)) return "its sum is computed only under a condition";
    if (!expr::as_constant(reduction.identities[0])) return "its sum does not start from a constant";
    // Weights are packed once, and columns that are innermost are stored as vectors.
    const auto best = std::ranges::max_element(forms, {}, [&](const Contraction& form) {
      return std::tuple(objection(form).empty(), form.has_weights(),
                        form.columns.back() == *innermost_axis(axes));
    });
    if (const std::string_view reason = objection(*best); !reason.empty()) return std::string(reason);
    return std::move(*best);
  }
  return "";
}

bool expands(const PrimExpr& operand, std::span<const Dim> axes) {
  std::int64_t stored = 0;
  for (const PrimExpr& read : expr::reads_of(operand))
    stored = std::max(stored, size_hint(product(read->tensor.shape())));
  return size_hint(volume(axes)) > 2 * stored;
}

std::optional<PlainOperand> as_padded_operand(const PrimExpr& operand) {
  PlainOperand plain{.guarded = operand};
  while (plain.guarded.op() == Op::cast) plain.guarded = PrimExpr(plain.guarded.arg(0));
  plain.read = plain.guarded;
  if (plain.guarded.op() == Op::if_then_else && is_uniform(plain.guarded.arg(2))) {
    plain.guard = plain.guarded.arg(0);
    plain.read = plain.guarded.arg(1);
  }
  if (plain.read.op() != Op::read || !expr::are_plain(plain.read->args)) return std::nullopt;
  return plain;
}

std::optional<PlainOperand> as_plain_operand(const PrimExpr& operand) {
  auto plain = as_padded_operand(operand);
  return plain && !plain->has_nonzero_padding() ? plain : std::nullopt;
}

bool PlainOperand::has_nonzero_padding() const {
  const auto padding = guard.defined() ? expr::as_constant(guarded.arg(2)) : expr::Scalar{};
  return !padding || padding->bits != 0;
}

bool is_uniform(const PrimExpr& e) {
  return !e->has_reduce && (e->leaves & variable_bit) == 0 && !expr::may_fail(e) &&
         std::ranges::all_of(expr::reads_of(e), expr::is_provably_inside);
}

bool is_dequantising(const PrimExpr& formula, std::span<const Dim> axes) {
  if (formula->has_reduce || !expr::is_constant(axes, formula)) return false;
  const std::int64_t elements = size_hint(volume(axes)), size = itemsize(formula.dtype());
  std::int64_t bytes = 0;
  bool widens = false;
  for (const PrimExpr& read : expr::reads_of(formula)) {
    if (!expr::are_plain(read->args)) return false;
    const std::int64_t count = size_hint(volume(axes_used(read, axes)));
    bytes += count * itemsize(read.dtype());
    // A mere broadcast is small too, but an element of real data has at least a bit.
    widens = widens || ((itemsize(read.dtype()) < size || is_integer(read.dtype())) && 8 * count >= elements);
  }
  if (!widens || 4 * bytes > 3 * elements * size ||
      size_hint(operation_count(formula)) > most_with_shared_operations)
    return false;
  double work = 0;
  expr::visit(formula, [&](const PrimExpr& e) {
    work +=
        static_cast<double>(weight_of(e.op())) * static_cast<double>(size_hint(volume(axes_used(e, axes))));
    return true;
  });
  return work <= most_dequantising_operations * static_cast<double>(elements);
}

}  // namespace tensorkiln::ir
