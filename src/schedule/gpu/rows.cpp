// Tile-level fusion for a device: a softmax or a layer norm as one kernel.
#include <algorithm>
#include <array>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/gpu/contraction_tile.h"
#include "schedule/gpu/subgroup.h"
#include "schedule/gpu/templates.h"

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

RowStorage plan_storage(const Kernel& kernel, const DeviceInfo& device) {
  RowStorage storage{std::vector<bool>(kernel.stages.size()), 0, device.shared_bytes};
  for (const Stage& stage : kernel.stages) {
    const bool is_single = row_length(stage, kernel.rows().axes) == 1;
    storage.bytes_to_spare -= is_single ? subgroup_bytes(stage.body, 1, device) : cache_line_bytes;
  }
  for (std::size_t i = 0; i + 1 < kernel.stages.size(); ++i) {
    const Dim length = row_length(kernel.stages[i], kernel.rows().axes);
    if (length == 1) continue;
    const std::int64_t bytes = size_hint(length) * itemsize(kernel.stages[i].tensor.dtype());
    storage.is_recomputed[i] =
        !length.is_constant() || storage.bytes_for_row + bytes > storage.bytes_to_spare;
    if (!storage.is_recomputed[i]) storage.bytes_for_row += bytes;
  }
  return storage;
}

bool can_recompute(const Kernel& kernel, const Stage& stage) {
  std::size_t reads = 0;
  for (const Stage& reader : kernel.stages) {
    for (const PrimExpr& read : expr::reads_of(reader.body)) {
      if (read->tensor != stage.tensor) continue;
      if (!expr::are_plain(read->args) || reader.body->depth > expr::max_expression_depth / 4) return false;
      ++reads;
    }
  }
  return !stage.body->has_reduce && reads <= most_recomputed_reads &&
         stage.body->depth <= expr::max_expression_depth / 4;
}

bool suits_a_subgroup(const Stage& stage, std::size_t row_axes, const DeviceInfo& device) {
  if (stage.contraction() != nullptr && choose_tile(*stage.contraction(), device)) return false;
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
  RowKernel(Builder& b, const Kernel& kernel, const Storage& arguments)
      : b_(b), kernel_(kernel), arguments_(arguments), storage_(plan_storage(kernel, device_of(b))) {}

  void write() {
    const Shape rows = extents_of(std::span(kernel_.stages.back().axes).first(kernel_.rows().axes));
    const SubgroupShape shape = choose_subgroups(product(rows));
    b_.note({Template::row_subgroups, {}, shape.str(), kernel_.stages.size()});
    b_.workgroups(ceildiv(product(rows), shape.count()), shape.threads,
                  [&](const Dim& group, const Dim& thread) {
                    const Subgroup subgroup(b_, shape, product(rows), group, thread);
                    const std::vector<Dim> row = b_.let_indices("row", subgroup.position, rows);
                    for (std::size_t i = 0; i < kernel_.stages.size(); ++i) add_stage(i, subgroup, row);
                  });
  }

 private:
  /// A stage's element in terms of the axes within a row.
  struct Held {
    std::vector<Dim> axes;
    PrimExpr element;
  };

  SubgroupShape choose_subgroups(const Dim& rows) const {
    Dim longest = 1;
    const auto consider = [&](const Dim& vectors) {
      const auto rank = [](const Dim& x) { return std::pair(!x.is_constant(), size_hint(x)); };
      if (rank(vectors) > rank(longest)) longest = vectors;
    };
    for (const Stage& stage : kernel_.stages) {
      const Dim length = row_length(stage, kernel_.rows().axes);
      if (length != 1) {
        consider(floordiv(length, vector_width(std::array{stage.body}, stage.axes.back())));
        continue;
      }
      for (const PrimExpr& reduce : expr::reductions_of(stage.body)) consider(vectors_of_terms(reduce));
    }
    if (storage_.bytes_for_row == 0) return subgroups_along(rows, longest, device_of(b_));
    SubgroupShape shape = subgroups_along(rows, size_hint(longest), device_of(b_));
    while (shape.count().value() * storage_.bytes_for_row > storage_.bytes_to_spare)
      shape.size = shape.size * 2;
    return shape;
  }

  void add_stage(std::size_t number, const Subgroup& subgroup, const std::vector<Dim>& row) {
    const Stage& stage = kernel_.stages[number];
    const auto first_inner = static_cast<std::ptrdiff_t>(kernel_.rows().axes);
    const Substitution in_row = assign(std::span(stage.axes).first(row.size()), row);
    const std::vector<Dim> inner(stage.axes.begin() + first_inner, stage.axes.end());
    const PrimExpr value =
        expr::redirect_reads(expr::substitute(nest_of(stage, arguments_).body, in_row), held_,
                             [&](const Held& held, const PrimExpr& read) {
                               return read_held(held, std::span(read->args).subspan(kernel_.rows().axes));
                             });
    if (storage_.is_recomputed[number]) {
      held_[stage.tensor.get()] = {inner, value};
      return;
    }

    const bool is_last = number + 1 == kernel_.stages.size(), is_single = volume(inner) == 1;
    PrimExpr element;
    if (is_last) {
      element = expr::substitute(nest_of(stage, arguments_).element, in_row);
    } else if (is_single) {
      element = b_.registers("value", value.dtype(), 1, 1)(0);
    } else {
      Shape shape = extents_of(inner);
      shape.insert(shape.begin(), subgroup.count);
      std::vector<Dim> at = inner;
      at.insert(at.begin(), subgroup.index);
      element = b_.scratch("row", value.dtype(), shape)(at);
    }
    held_[stage.tensor.get()] = {inner, element};

    const Nest nest = collapse(b_, {{inner, value}, element});
    const PrimExpr stores = is_last ? subgroup.has_work : expr::make_constant(DType::bool_, true);
    if (is_single) {
      const Dim lane = make_variable("lane", 1);
      const PrimExpr result = reduce_in_subgroup(b_, nest.body, subgroup, lane);
      return b_.branch(is_last ? stores & expr::eq(subgroup.member, 0) : stores,
                       [&] { store_lanes(b_, lane, nest.element, result); });
    }
    b_.branch(stores, [&] { fill_row(nest, subgroup); });
    if (!is_last && subgroup.size != 1) b_.barrier();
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

  void fill_row(const Nest& nest, const Subgroup& subgroup) {
    const Vectors vectors{nest.axes, vector_width(std::array{nest.element, nest.body}, nest.axes.back())};
    b_.loop("step", ceildiv(vectors.count(), subgroup.size), [&](const Dim& step) {
      const Dim vector = step * subgroup.size + subgroup.member, lane = make_variable("lane", vectors.width);
      b_.branch(expr::lt(vector, vectors.count()), [&] {
        const Substitution point = vectors.locate(b_, vector, lane);
        store_lanes(b_, lane, expr::substitute(nest.element, point), expr::substitute(nest.body, point));
      });
    });
  }

  Builder& b_;
  const Kernel& kernel_;
  const Storage& arguments_;
  RowStorage storage_;
  expr::TensorMap<Held> held_;
};

}  // namespace

bool runs_by_rows(const Kernel& kernel, const DeviceInfo& device) {
  const auto suits = [&](const Stage& stage) { return suits_a_subgroup(stage, kernel.rows().axes, device); };
  if (!std::ranges::all_of(kernel.stages, suits)) return false;
  const RowStorage storage = plan_storage(kernel, device);
  std::size_t recomputed = 0;
  for (std::size_t i = 0; i < kernel.stages.size(); ++i) {
    if (storage.is_recomputed[i] &&
        (++recomputed > most_recomputed_stages || !can_recompute(kernel, kernel.stages[i])))
      return false;
  }
  return storage.bytes_to_spare >= 0;
}

void schedule_rows(Builder& b, const Kernel& kernel, const Storage& arguments) {
  RowKernel(b, kernel, arguments).write();
}

}  // namespace tensorkiln::schedule::gpu
