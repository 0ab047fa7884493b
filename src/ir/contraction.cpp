#include "ir/contraction.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule {
namespace {

using expr::Op;
using expr::PrimExpr;

constexpr std::int64_t most_vectors = 4;  // Across a register tile.
/// The register tile repeats the term some fifty times.
constexpr int most_operations_in_term = 5;
constexpr std::int64_t widest_panel = most_vectors * 16;
constexpr std::int64_t most_decoding_operations = 24;

bool is_zero(const PrimExpr& e) {
  const auto value = expr::as_constant(e);
  return value && value->bits == 0;
}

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

Contraction classify(std::span<const Dim> axes, const PrimExpr& reduce, const PrimExpr& rows,
                     const PrimExpr& columns) {
  Contraction form{reduce, rows, columns, {}, {}, {}};
  for (const Dim& axis : axes) {
    if (extent_of(axis) == 1) continue;
    (!expr::uses(columns, axis) ? form.rows
     : expr::uses(rows, axis)   ? form.batch
                                : form.columns)
        .push_back(axis);
  }
  return form;
}

/// For the term `if_then_else(guard, rows * columns, 0)`. It has no columns if those need the guard too.
Contraction classify_guarded(std::span<const Dim> axes, const PrimExpr& reduce, const PrimExpr& guard,
                             const PrimExpr& rows, const PrimExpr& columns) {
  const expr::Exprs reads = expr::reads_of(columns);
  if (!std::ranges::all_of(reads, expr::is_provably_inside)) return {};
  const bool has_guard = rows.op() == Op::if_then_else && rows.arg(0).same_as(guard);
  Contraction form = classify(axes, reduce, has_guard ? rows : expr::if_then_else(guard, rows, 0), columns);
  form.guard = guard;
  return form;
}

/// How well the column operand suits its part; the first member says whether it can play it at all.
std::tuple<bool, bool, bool, bool> suitability(const Contraction& form, std::span<const Dim> axes) {
  if (form.columns.empty()) return {};
  if (as_panels(form)) return {true, true, true, true};

  std::vector<Dim> packed_axes = form.reduce->axes;
  for (const auto* part : {&form.batch, &form.columns})
    packed_axes.insert(packed_axes.end(), part->begin(), part->end());
  const bool constant = expr::is_constant({}, form.column_operand);
  // Packing at run time costs about as much as a few rows do.
  const bool pays = size_hint(volume(form.columns)) >= 4 && (constant || size_hint(volume(form.rows)) >= 4);
  return {
      pays && (!expands(form.column_operand, packed_axes) || is_decoding(form.column_operand, packed_axes)),
      false, constant, form.columns.back() == *innermost_axis(axes)};
}

/// The axis of a read that counts panels, if the read is of a packed tensor.
std::optional<std::size_t> panel_axis_of(const Contraction& form, const PrimExpr& read) {
  const std::vector<Dim> depth = axes_used(read, form.reduce->axes);
  const std::size_t rank = read->args.size();
  if (rank < depth.size() + 2 || !read->tensor.shape().back().is_constant()) return std::nullopt;

  const std::size_t panel_axis = rank - depth.size() - 2;
  const std::int64_t width = read->tensor.shape().back().value();
  const Dim column = flatten_index(form.columns, extents_of(form.columns));
  if (width == 0 || width > widest_panel || read.arg(rank - 1)->index != mod(column, width) ||
      read.arg(panel_axis)->index != floordiv(column, width)) {
    return std::nullopt;
  }
  for (std::size_t i = 0; i + 1 < rank; ++i) {
    if (i > panel_axis && read.arg(i)->index != depth[i - panel_axis - 1]) return std::nullopt;
    if (i < panel_axis &&
        !(axes_used(read.arg(i), form.columns).empty() && axes_used(read.arg(i), depth).empty()))
      return std::nullopt;
  }
  return panel_axis;
}

}  // namespace

PrimExpr Contraction::term(const PrimExpr& row, const PrimExpr& column) const {
  if (guard.defined()) return expr::if_then_else(guard, row * column, 0);
  return expr::replace(expr::Reduction(reduce).sources[0], [&](const PrimExpr& e) {
    return e.same_as(row_operand) ? row : e.same_as(column_operand) ? column : PrimExpr();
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

std::optional<Contraction> match_contraction(std::span<const Dim> axes, const PrimExpr& value) {
  const expr::Exprs reductions = expr::reductions_of(value);
  if (reductions.size() != 1 || is_guarded(value)) return std::nullopt;
  const PrimExpr& reduce = reductions[0];
  const expr::Reduction reduction(reduce);
  const PrimExpr& term = reduction.sources[0];
  const auto is_fold = [&](Op op) { return reduction.is_fold(op); };
  if (std::ranges::none_of(std::array{Op::add, Op::min, Op::max}, is_fold) ||
      !expr::as_constant(reduction.identities[0]) || term->has_reduce) {
    return std::nullopt;
  }
  const bool has_guard = is_fold(Op::add) && term.op() == Op::if_then_else && !term.arg(0)->has_read &&
                         term.arg(1).op() == Op::mul && is_zero(term.arg(2));
  const auto operands =
      has_guard ? std::pair(term.arg(1).arg(0), term.arg(1).arg(1)) : find_operands(axes, term);
  if (!operands) return std::nullopt;
  const auto with_roles = [&](const PrimExpr& rows, const PrimExpr& columns) {
    return has_guard ? classify_guarded(axes, reduce, term.arg(0), rows, columns)
                     : classify(axes, reduce, rows, columns);
  };
  const Contraction one = with_roles(operands->first, operands->second);
  const Contraction other = with_roles(operands->second, operands->first);
  const auto one_suits = suitability(one, axes), other_suits = suitability(other, axes);
  if (!std::get<0>(std::max(one_suits, other_suits))) return std::nullopt;
  return one_suits >= other_suits ? one : other;
}

PrimExpr summed_product(const PrimExpr& e) {
  if (e.op() != Op::reduce || !expr::Reduction(e).is_fold(Op::add)) return {};
  PrimExpr term = expr::Reduction(e).sources[0];
  while (term.op() == Op::if_then_else) term = PrimExpr(term.arg(1));
  return term.op() == Op::mul ? term : PrimExpr();
}

bool expands(const PrimExpr& operand, std::span<const Dim> axes) {
  std::int64_t stored = 0;
  for (const PrimExpr& read : expr::reads_of(operand))
    stored = std::max(stored, size_hint(product(read->tensor.shape())));
  return size_hint(volume(axes)) > 2 * stored;
}

std::optional<PlainOperand> as_plain_operand(const PrimExpr& operand) {
  PlainOperand plain{.guarded = operand};
  while (plain.guarded.op() == Op::cast) plain.guarded = PrimExpr(plain.guarded.arg(0));
  plain.read = plain.guarded;
  if (plain.guarded.op() == Op::if_then_else && is_zero(plain.guarded.arg(2))) {
    plain.guard = plain.guarded.arg(0);
    plain.read = plain.guarded.arg(1);
  }
  if (plain.read.op() != Op::read || !expr::are_plain(plain.read->args)) return std::nullopt;
  return plain;
}

bool is_decoding(const PrimExpr& formula, std::span<const Dim> axes) {
  if (formula->has_reduce || !expr::is_constant(axes, formula)) return false;
  const std::int64_t elements = size_hint(volume(axes)), size = itemsize(formula.dtype());
  std::int64_t bytes = 0;
  bool widens = false;
  for (const PrimExpr& read : expr::reads_of(formula)) {
    if (!expr::are_plain(read->args)) return false;
    const std::int64_t count = size_hint(volume(axes_used(read, axes)));
    bytes += count * itemsize(read.dtype());
    // A mere broadcast is small too, but an element of real data has at least a bit.
    widens = widens || (itemsize(read.dtype()) < size && 8 * count >= elements);
  }
  return widens && 4 * bytes <= 3 * elements * size &&
         size_hint(operation_count(formula)) <= most_decoding_operations;
}

bool reads_columns_plainly(const Contraction& form) {
  bool plain = true;
  expr::visit(form.column_operand, [&](const PrimExpr& e) {
    plain = plain && (e.op() == Op::read    ? expr::are_plain(e->args)
                      : e.op() == Op::index ? axes_used(e, form.columns).empty()
                                            : e.op() != Op::if_then_else && !expr::is_check(e.op()));
    return plain && e.op() != Op::read;
  });
  return plain;
}

std::optional<Panels> as_panels(const Contraction& form) {
  if (!reads_columns_plainly(form)) return std::nullopt;
  Panels panels;
  for (const PrimExpr& read : expr::reads_of(form.column_operand)) {
    if (axes_used(read, form.columns).empty()) continue;
    const auto panel_axis = panel_axis_of(form, read);
    if (!panel_axis || (panels.width != 0 && read->tensor.shape().back() != panels.width))
      return std::nullopt;
    panels.width = read->tensor.shape().back().value();
    panels.reads.push_back({read, *panel_axis});
  }
  return panels.reads.empty() ? std::nullopt : std::optional(panels);
}

bool fits_register_tile(const Contraction& form, const Panels& panels, const Target& target) {
  const int lanes = target.lanes(form.reduce.dtype());
  return panels.width % lanes == 0 && panels.width / lanes <= most_vectors;
}

RegisterTile tallest_register_tile(const Contraction& form, const Target& target, std::int64_t columns) {
  const int lanes = target.lanes(form.reduce.dtype());
  const std::int64_t vectors = columns / lanes;
  // Beside the accumulators, a step holds a row of column vectors and one broadcast: on AVX2, 6 x 2 + 2 + 1
  // of 16. Each row may also need an address register, and x86-64 has about eight to spare.
  const std::int64_t fit = (target.vector_registers - vectors - target.broadcast_registers) / vectors;
  const std::int64_t rows = std::min({fit, std::int64_t{8}, size_hint(volume(form.rows))});
  return {std::max<std::int64_t>(rows, 1), vectors, lanes};
}

RegisterTile choose_register_tile(const Contraction& form, const Target& target) {
  const int lanes = target.lanes(form.reduce.dtype());
  const std::int64_t columns = size_hint(volume(form.columns));
  RegisterTile best{};
  double least = 0;
  for (std::int64_t vectors = 1; vectors <= most_vectors; ++vectors) {
    const RegisterTile tile = tallest_register_tile(form, target, vectors * lanes);
    // Cycles for one step, on a core with two FMA units of latency 4 and two load ports, which are best kept
    // idle.
    const auto products = static_cast<double>(tile.rows * vectors),
               loads = static_cast<double>(tile.rows + vectors);
    const double cycles =
        std::max({products / 2, loads / 2, 4.0}) + loads / 20 + static_cast<double>(vectors) / 8;
    const std::int64_t panels = (columns + tile.columns() - 1) / tile.columns();
    const double time = cycles * static_cast<double>(panels) / static_cast<double>(tile.rows);
    if (vectors == 1 || time < least) std::tie(best, least) = std::pair(tile, time);
  }
  return best;
}

}  // namespace tensorkiln::schedule
