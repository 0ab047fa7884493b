// Horizontal fusion of contractions that multiply one operand by different weights.
#include <algorithm>
#include <map>

#include "expr/compute.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

// A sibling's output is made earlier than it was, and held for longer. These bound that memory.
constexpr std::size_t most_siblings = 4, most_steps_apart = 16;

/// The stage's contraction, if it is a plain matrix product with weights that each run computes.
const Contraction* candidate(const Stage& stage) {
  const Contraction* form = stage.contraction();
  const bool suits = form != nullptr && form->batch.empty() && !form->guard.defined() &&
                     form->has_weights() && !stage.tensor->is_constant && volume(form->columns).is_constant();
  return suits ? form : nullptr;
}

/// A contraction's rows and columns as the single indices `m` and `n`, however they are split into axes.
Substitution as_matrix(const Contraction& form, const Dim& m, const Dim& n) {
  return assign(form.rows, unflatten_index(m, extents_of(form.rows))) +
         assign(form.columns, unflatten_index(n, extents_of(form.columns)));
}

/// Whether they differ only in `b` and in their epilogues.
bool are_siblings(const Contraction& x, const Contraction& y) {
  const auto reducer = [](const Contraction& form) { return std::span(form.products()->args).subspan(1); };
  if (volume(x.rows) != volume(y.rows) || extents_of(x.depth()) != extents_of(y.depth()) ||
      x.reduce->axes.size() != y.reduce->axes.size() || x.b.value.dtype() != y.b.value.dtype() ||
      x.dot != y.dot || !std::ranges::equal(reducer(x), reducer(y), {}, &PrimExpr::get, &PrimExpr::get)) {
    return false;
  }
  const Dim m = make_variable("m", volume(x.rows));
  const PrimExpr b = expr::placeholder({1}, x.b.value.dtype(), "b")(0);
  const auto term = [&](const Contraction& form) {
    return expr::substitute(form.term(form.a.value, b),
                            as_matrix(form, m, 0) + assign(form.depth(), x.depth()));
  };
  return term(x).same_as(term(y));
}

/// Whether one micro-kernel can read the panels of both, given only their addresses.
bool are_packed_alike(const Contraction& x, const Contraction& y) {
  if (!x.b.packing || !y.b.packing || x.b.packing->width() != y.b.packing->width()) return false;
  const Packing &first = *x.b.packing, &second = *y.b.packing;
  const Exprs xs = first.reads(), ys = second.reads();
  if (xs.size() != ys.size()) return false;
  expr::TensorMap<expr::Tensor> counterparts;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    // The first size is no part of an element's offset.
    const auto strides = [](const PrimExpr& read) { return std::span(read->tensor.shape()).subspan(1); };
    if (xs[i].dtype() != ys[i].dtype() || xs[i]->args.empty() || ys[i]->args.empty() ||
        !std::ranges::equal(strides(xs[i]), strides(ys[i]))) {
      return false;
    }
    // The micro-kernel has one address for each tensor, so the two must repeat their tensors alike.
    for (std::size_t j = 0; j < i; ++j) {
      if ((xs[j]->tensor == xs[i]->tensor) != (ys[j]->tensor == ys[i]->tensor)) return false;
    }
    counterparts.emplace(ys[i]->tensor.get(), xs[i]->tensor);
  }
  const Dim m = make_variable("m", volume(x.rows));
  const Substitution renaming = Substitution{{second.panel, first.panel}, {second.column, first.column}} +
                                assign(y.depth(), x.depth()) + as_matrix(y, m, 0);
  const auto are_alike = [&](const PrimExpr& a, const PrimExpr& b) {
    return expr::substitute(expr::redirect_reads(b, counterparts), renaming)
        .same_as(expr::substitute(a, as_matrix(x, m, 0)));
  };
  return are_alike(first.element, second.element) &&
         (!first.group_term.defined() || are_alike(first.group_term, second.group_term));
}

/// Whether `read`, in the epilogue of `reader`, is the result of `gate` at the same row and column.
bool is_same_element(const Stage& gate, const Stage& reader, const PrimExpr& read) {
  const Contraction &x = *gate.contraction(), &y = *reader.contraction();
  if (volume(x.columns) != volume(y.columns)) return false;
  const Dim m = make_variable("m", volume(x.rows)), n = make_variable("n", volume(x.columns));
  const auto offset = [&](const Stage& stage, const PrimExpr& element) {
    return expr::substitute(expr::offset_of(element),
                            as_matrix(*stage.contraction(), m, n) + units_at_zero(stage.axes));
  };
  return offset(gate, gate.tensor(gate.axes)).same_as(offset(reader, read));
}

/// The ranges of a tensor's last axis that its readers take: each end by its start.
using Slices = std::map<std::int64_t, std::int64_t>;

/// Whether the stage multiplies by weights for two or three layers at once, which have these columns each.
bool is_fused_projection(const Stage& stage, const Slices& slices) {
  // Narrower parts are the gates of a small recurrent cell, which are best left in one loop.
  constexpr std::int64_t least_columns = 256, alignment = 64;
  if (slices.size() < 2 || slices.size() > 3 || stage.result >= 0 || stage.tensor->is_constant) return false;
  std::int64_t reached = 0;
  for (const auto& [first, end] : slices) {
    if (first != reached || first % alignment != 0 || end - first < least_columns) return false;
    reached = end;
  }
  const Exprs reductions = expr::reductions_of(stage.body);
  if (extent_of(stage.axes.back()) != reached || reductions.size() != 1) return false;
  Exprs by_column = expr::reads_of(reductions[0]);
  std::erase_if(by_column, [&](const PrimExpr& read) { return !expr::uses(read, stage.axes.back()); });
  return !by_column.empty() &&
         std::ranges::all_of(by_column, [](const PrimExpr& read) { return read->tensor->is_data(); });
}

/// Rewrites one block's steps, moving each product up into the kernel of an earlier sibling.
class Merger {
 public:
  Merger(const Module& module, const expr::TensorMap<int>& readers, Block& block)
      : module_(module), readers_(readers), block_(block) {}

  void run() {
    for (Step& step : std::exchange(block_.steps, {})) {
      const auto* kernel = std::get_if<Kernel>(&step);
      if (kernel != nullptr && kernel->stages.size() == 1 && move_up(kernel->root())) continue;
      const std::size_t position = block_.steps.size();
      if (kernel != nullptr) {
        for (const Stage& output : kernel->outputs()) note_made(output, position);
      } else if (const auto* update = std::get_if<Update>(&step)) {
        made_at_[update->target.get()] = position;
      } else {
        // It may bind a symbol, and with that check a guard that later reads rely on.
        first_open_ = position + 1;
      }
      block_.steps.push_back(std::move(step));
    }
  }

 private:
  void note_made(const Stage& stage, std::size_t position) {
    made_at_[stage.tensor.get()] = made_at_[module_.stored_by(stage).get()] = position;
  }

  bool is_ready(const expr::Tensor& tensor, std::size_t position) const {
    const auto found = made_at_.find((tensor->is_view() ? tensor->memory_of() : tensor).get());
    return found == made_at_.end() || found->second < position;
  }

  bool move_up(const Stage& stage) {
    const Contraction* form = candidate(stage);
    if (form == nullptr) return false;
    const std::size_t end = block_.steps.size();
    for (std::size_t at = std::max(first_open_, end - std::min(end, most_steps_apart)); at < end; ++at) {
      auto* host = std::get_if<Kernel>(&block_.steps[at]);
      if (host == nullptr || std::holds_alternative<RowTiling>(host->tiling) ||
          host->stages[0].is_in_scratch || host->stages.size() == most_siblings) {
        continue;
      }
      const Stage& first = host->stages[0];
      if (candidate(first) == nullptr || !are_siblings(*first.contraction(), *form) ||
          !are_packed_alike(*first.contraction(), *form)) {
        continue;
      }
      Exprs missing = expr::reads_of(stage.body);
      std::erase_if(missing, [&](const PrimExpr& read) { return is_ready(read->tensor, at); });
      const bool is_gated = missing.size() == 1 && host->stages.size() == 1 &&
                            missing[0]->tensor == first.tensor && first.result < 0 &&
                            readers_.at(first.tensor.get()) == 1 && is_same_element(first, stage, missing[0]);
      if (!missing.empty() && !is_gated) continue;
      host->tiling = SiblingTiling();
      host->stages.push_back(stage);
      host->stages[0].is_in_scratch = is_gated;
      note_made(stage, at);
      return true;
    }
    return false;
  }

  const Module& module_;
  const expr::TensorMap<int>& readers_;
  Block& block_;
  expr::TensorMap<std::size_t> made_at_;
  std::size_t first_open_ = 0;  ///< The earliest step that a product may move up to.
};

}  // namespace

void split_fused_projections(Module& module, const Target& target) {
  expr::TensorMap<Slices> slices;
  for (const Stage& stage : module.stages) {
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      if (read->args.empty()) continue;
      const Dim* column = expr::as_index(read->args.back());
      const Interval range = column != nullptr ? range_of(*column) : Interval{-1, -1};
      std::int64_t& end = slices[read->tensor.get()][range.low];
      end = std::max(end, std::min(range.high, INT64_MAX - 1) + 1);
    }
  }
  expr::TensorMap<std::map<std::int64_t, expr::Tensor>> parts;
  const auto from_part = [](const auto& by_start, const PrimExpr& read) {
    Exprs indices = read->args;
    const auto& [first, part] = *std::prev(by_start.upper_bound(range_of(indices.back()->index).low));
    indices.back() = indices.back()->index - first;
    return expr::make_read(part, std::move(indices));
  };
  // They keep the keys of those maps alive.
  std::vector<Stage> originals = std::exchange(module.stages, {});
  for (Stage& stage : originals) {
    if (!parts.empty()) stage.body = expr::redirect_reads(stage.body, parts, from_part);
    const Slices& taken = slices[stage.tensor.get()];
    if (!is_fused_projection(stage, taken)) {
      module.stages.push_back(std::move(stage));
      continue;
    }
    for (const auto& [first, end] : taken) {
      Axes axes = stage.axes;
      axes.back() = make_variable("n", end - first);
      const PrimExpr body = expr::substitute(stage.body, {{stage.axes.back(), first + axes.back()}});
      parts[stage.tensor.get()][first] =
          module.stages.emplace_back(derive_stage(stage, stage.tensor->name, axes, body)).tensor;
    }
  }
  if (!parts.empty()) fuse(module, target);
}

std::vector<std::vector<const Stage*>> find_siblings(std::span<const Stage> stages) {
  std::vector<std::vector<const Stage*>> sets;
  expr::TensorMap<std::size_t> latest;  // By the first tensor that `a` reads.
  for (const Stage& stage : stages) {
    const Contraction* form = candidate(stage);
    const Exprs reads = form != nullptr ? expr::reads_of(form->a.value) : Exprs();
    if (reads.empty()) continue;
    const auto [entry, is_new] = latest.try_emplace(reads[0]->tensor.get());
    if (is_new || sets[entry->second].size() == most_siblings ||
        !are_siblings(*sets[entry->second][0]->contraction(), *form)) {
      entry->second = sets.size();
      sets.emplace_back();
    }
    sets[entry->second].push_back(&stage);
  }
  return sets;
}

void fuse_siblings(Module& module, const Target&) {
  expr::TensorMap<int> readers;
  for (const Kernel* kernel : module.kernels()) {
    for (const Stage& stage : kernel->stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) ++readers[read->tensor.get()];
    }
  }
  for (Block& block : std::span(module.blocks).subspan(main_block)) Merger(module, readers, block).run();
}

}  // namespace tensorkiln::passes
