#include "schedule/gpu/rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/gpu/contraction_tile.h"
#include "schedule/gpu/subgroup.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// Of a stage that has a whole row of reductions, each of which one thread does alone.
constexpr std::int64_t most_terms_in_thread = 64;
/// More would take one workgroup longer than it takes the whole device to run a kernel for each stage.
constexpr std::int64_t most_work_in_few_rows = 16384;
/// These bound the growth of the formulas that recomputed stages are put into.
constexpr std::size_t most_recomputed_stages = 2, most_recomputed_reads = 4;

Dim row_length(const Stage& stage, std::size_t row_axes) {
  return volume(std::span(stage.axes).subspan(row_axes));
}

/// Where the stages before the last keep their rows.
struct RowStorage {
  std::vector<bool> is_recomputed;
  std::int64_t bytes_for_row = 0;  ///< Of shared memory,
  std::int64_t bytes_to_spare;     ///< and what the rows may take in all.
};

RowStorage plan_storage(const Group& group, const DeviceInfo& device) {
  RowStorage storage{std::vector<bool>(group.stages.size()), 0, device.shared_bytes};
  for (const Stage& stage : group.stages) {
    const bool is_single = row_length(stage, group.row_axes) == 1;
    storage.bytes_to_spare -= is_single ? team_bytes(stage.body, 1, device) : cache_line_bytes;
  }
  for (std::size_t i = 0; i + 1 < group.stages.size(); ++i) {
    const Dim length = row_length(group.stages[i], group.row_axes);
    if (length == 1) continue;
    const std::int64_t bytes = size_hint(length) * itemsize(group.stages[i].tensor.dtype());
    storage.is_recomputed[i] =
        !length.is_constant() || storage.bytes_for_row + bytes > storage.bytes_to_spare;
    if (!storage.is_recomputed[i]) storage.bytes_for_row += bytes;
  }
  return storage;
}

bool can_recompute(const Group& group, const Stage& stage) {
  std::size_t reads = 0;
  for (const Stage& reader : group.stages) {
    for (const PrimExpr& read : expr::reads_of(reader.body)) {
      if (read->tensor != stage.tensor) continue;
      if (!expr::are_plain(read->args) || reader.body->depth > expr::max_expression_depth / 4) return false;
      ++reads;
    }
  }
  return !stage.body->has_reduce && reads <= most_recomputed_reads &&
         stage.body->depth <= expr::max_expression_depth / 4;
}

bool suits_a_team(const Stage& stage, std::size_t row_axes, const DeviceInfo& device) {
  if (match_tiled(stage.axes, stage.body, device)) return false;
  const Dim rows = volume(std::span(stage.axes).first(row_axes)), length = row_length(stage, row_axes);
  Dim terms = 1;
  for (const PrimExpr& reduce : expr::reductions_of(stage.body)) {
    terms = max(terms, volume(reduce->axes));
    const bool is_shared = length == 1 && reduces_along(reduce, stage.axes);
    if (!is_shared && size_hint(volume(reduce->axes)) > (length == 1 ? 8 : most_terms_in_thread))
      return false;
  }
  if (rows.is_constant() && rows.value() <= 4 && !(length * terms).is_constant()) return false;
  return size_hint(rows) >= std::int64_t{2} * device.compute_units ||
         size_hint(length * terms) <= most_work_in_few_rows;
}

class RowKernel {
 public:
  RowKernel(Builder& b, const Group& group, const PrimExpr& element)
      : b_(b), group_(group), element_(element), storage_(plan_storage(group, device_of(b))) {}

  void write() {
    const Shape rows = extents_of(std::span(group_.stages.back().axes).first(group_.row_axes));
    const TeamShape shape = choose_teams(product(rows));
    b_.note(fmt::format("{} stages by rows, {}", group_.stages.size(), shape.str()));
    b_.workgroups(ceildiv(product(rows), shape.count()), shape.threads,
                  [&](const Dim& group, const Dim& thread) {
                    const Subgroup team(b_, shape, product(rows), group, thread);
                    const std::vector<Dim> row = b_.let_indices("row", team.position, rows);
                    for (std::size_t i = 0; i < group_.stages.size(); ++i) add_stage(i, team, row);
                  });
  }

 private:
  /// A stage's element in terms of the axes within a row.
  struct Held {
    std::vector<Dim> axes;
    PrimExpr element;
  };

  TeamShape choose_teams(const Dim& rows) const {
    Dim longest = 1;
    const auto consider = [&](const Dim& vectors) {
      const auto rank = [](const Dim& x) { return std::pair(!x.is_constant(), size_hint(x)); };
      if (rank(vectors) > rank(longest)) longest = vectors;
    };
    for (const Stage& stage : group_.stages) {
      const Dim length = row_length(stage, group_.row_axes);
      if (length != 1) {
        consider(floordiv(length, vector_width(std::array{stage.body}, stage.axes.back())));
        continue;
      }
      for (const PrimExpr& reduce : expr::reductions_of(stage.body)) consider(vectors_of_terms(reduce));
    }
    if (storage_.bytes_for_row == 0) return teams_along(rows, longest, device_of(b_));
    TeamShape shape = teams_along(rows, size_hint(longest), device_of(b_));
    while (shape.count().value() * storage_.bytes_for_row > storage_.bytes_to_spare)
      shape.size = shape.size * 2;
    return shape;
  }

  void add_stage(std::size_t number, const Subgroup& team, const std::vector<Dim>& row) {
    const Stage& stage = group_.stages[number];
    const auto first_inner = static_cast<std::ptrdiff_t>(group_.row_axes);
    const Substitution in_row = assign(std::span(stage.axes).first(row.size()), row);
    const std::vector<Dim> inner(stage.axes.begin() + first_inner, stage.axes.end());
    const PrimExpr value = expr::redirect_reads(
        expr::substitute(stage.body, in_row), held_, [&](const Held& held, const PrimExpr& read) {
          return read_held(held, std::span(read->args).subspan(group_.row_axes));
        });
    if (storage_.is_recomputed[number]) {
      held_[stage.tensor.get()] = {inner, value};
      return;
    }

    const bool is_last = number + 1 == group_.stages.size(), is_single = volume(inner) == 1;
    PrimExpr element;
    if (is_last) {
      element = expr::substitute(element_, in_row);
    } else if (is_single) {
      element = b_.registers("value", value.dtype(), 1, 1)(0);
    } else {
      Shape shape = extents_of(inner);
      shape.insert(shape.begin(), team.count);
      std::vector<Dim> at = inner;
      at.insert(at.begin(), team.index);
      element = b_.scratch("row", value.dtype(), shape)(at);
    }
    held_[stage.tensor.get()] = {inner, element};

    const Nest nest = collapse(b_, {inner, element, value});
    const PrimExpr stores = is_last ? team.has_work : expr::make_constant(DType::bool_, true);
    if (is_single) {
      const Dim lane = make_variable("lane", 1);
      const PrimExpr result = reduce_in_team(b_, nest.value, team, lane);
      return b_.branch(is_last ? stores & expr::eq(team.member, 0) : stores,
                       [&] { store_lanes(b_, lane, nest.element, result); });
    }
    b_.branch(stores, [&] { fill_row(nest, team); });
    if (!is_last && team.size != 1) b_.barrier();
  }

  /// An index into an axis of one element may be no more than a check, which must still be made.
  static PrimExpr read_held(const Held& held, std::span<const PrimExpr> indices) {
    if (volume(held.axes) != 1) return expr::substitute(held.element, held.axes, indices);
    PrimExpr offset = 0;
    for (const PrimExpr& index : indices) {
      if (index.op() != Op::index) offset = index + offset;
    }
    return expr::make_read(held.element->tensor, {offset});
  }

  void fill_row(const Nest& nest, const Subgroup& team) {
    const Vectors vectors{nest.axes, vector_width(std::array{nest.element, nest.value}, nest.axes.back())};
    b_.loop("step", ceildiv(vectors.count(), team.size), [&](const Dim& step) {
      const Dim vector = step * team.size + team.member, lane = make_variable("lane", vectors.width);
      b_.branch(expr::lt(vector, vectors.count()), [&] {
        const Substitution point = vectors.locate(b_, vector, lane);
        store_lanes(b_, lane, expr::substitute(nest.element, point), expr::substitute(nest.value, point));
      });
    });
  }

  Builder& b_;
  const Group& group_;
  const PrimExpr& element_;
  RowStorage storage_;
  expr::TensorMap<Held> held_;
};

}  // namespace

bool runs_by_rows(const Group& group, const DeviceInfo& device) {
  const auto suits = [&](const Stage& stage) { return suits_a_team(stage, group.row_axes, device); };
  if (!std::ranges::all_of(group.stages, suits)) return false;
  const RowStorage storage = plan_storage(group, device);
  std::size_t recomputed = 0;
  for (std::size_t i = 0; i < group.stages.size(); ++i) {
    if (storage.is_recomputed[i] &&
        (++recomputed > most_recomputed_stages || !can_recompute(group, group.stages[i])))
      return false;
  }
  return storage.bytes_to_spare >= 0;
}

void schedule_rows(Builder& b, const Group& group, const PrimExpr& element) {
  RowKernel(b, group, element).write();
}

}  // namespace tensorkiln::schedule::gpu
