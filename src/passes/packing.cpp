#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "passes/passes.h"
#include "schedule/cpu/blocking.h"
#include "schedule/gpu/contraction_tile.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::passes {
namespace {

/// Whether `b` depends on the columns only through plain reads, all of which it always makes.
bool reads_columns_plainly(const Contraction& form) {
  bool plain = true;
  expr::visit(form.b.value, [&](const PrimExpr& e) {
    plain = plain && (e.op() == Op::read    ? expr::are_plain(e->args)
                      : e.op() == Op::index ? axes_used(e, form.columns).empty()
                                            : e.op() != Op::if_then_else && !expr::is_check(e.op()));
    return plain && e.op() != Op::read;
  });
  return plain;
}

/// Orders the axes of a reduction so that the operand is walked forwards, with those that its guard tests
/// outermost.
std::vector<Dim> depth_order(std::vector<Dim> depth, const PrimExpr& operand) {
  const auto plain = as_plain_operand(operand);
  if (!plain) return depth;
  std::ranges::stable_sort(depth, std::greater(), [&](const Dim& axis) {
    const auto stride = stride_along(plain->read, axis);
    return std::pair(plain->guard.defined() && expr::uses(plain->guard, axis),
                     stride ? std::abs(size_hint(*stride)) : INT64_MAX);
  });
  return depth;
}

/// Which axis of the tensor would have to be innermost for the read to be contiguous along `axis`. Its rank,
/// if none would help.
std::ptrdiff_t axis_to_move(const PrimExpr& read, const Dim& axis) {
  const auto stride = stride_along(read, axis);
  const auto steps = [&](const PrimExpr& index) {
    return index.op() == Op::index && stride_of(index->index, axis) == 1;
  };
  const std::ptrdiff_t position = std::ranges::find_if(read->args, steps) - read->args.begin(),
                       rank = std::ssize(read->args);
  return stride == 0 || stride == 1 || position + 1 == rank ? rank : position;
}

/// An operand that is safe to pack although the product's `other` axes may be empty.
PrimExpr unless_empty(const PrimExpr& operand, std::span<const Dim> other) {
  if (can_stand_alone(operand, other)) return operand;
  return expr::if_then_else(expr::lt(0, volume(other)), operand, expr::make_constant(operand.dtype(), 0));
}

/// Rewrites one stage, and appends the packing stages that it needs to a list.
class Packer {
 public:
  Packer(Stage& stage, std::vector<Stage>& stages, const PanelWidths& known)
      : stage_(stage), stages_(stages), known_(known) {}

  void pack_contraction(const Contraction& form, std::int64_t best_width, const Target& target) {
    const std::int64_t known = known_width(form).value_or(best_width);
    const std::int64_t width = schedule::tallest_register_tile(form, target, known) ? known : best_width;
    // For a dot instruction, `choose_dots` has settled both of these.
    const PrimExpr a = form.dot ? form.a.value : contiguous_rows(form, width);
    const Axes depth = form.dot ? form.products()->axes : depth_order(form.products()->axes, a);
    set_operands(form, {a}, panels(form, depth, width), depth);
  }

  /// A device's template stages its operands itself, so only weights are worth a copy.
  void pack_weights(const Contraction& form) {
    const Axes depth = depth_order(form.reduce->axes, form.a.value);
    set_operands(form, form.a,
                 form.has_weights() ? panels(form, depth, schedule::gpu::panel_width(form)) : form.b, depth);
  }

  void pack_constants() {
    if (stage_.is_foldable() || stage_.attention() != nullptr) return;
    // Vectors will go along the axis that the other operands are contiguous along: the stage's, or a
    // reduction's.
    std::vector<Dim> axes(stage_.axes.end() - (stage_.axes.empty() ? 0 : 1), stage_.axes.end());
    for (const PrimExpr& reduce : expr::reductions_of(stage_.body)) axes = axes + reduce->axes;
    const Exprs reads = expr::reads_of(stage_.body);
    const auto axis = std::ranges::find_if(axes, [&](const Dim& candidate) {
      return std::ranges::any_of(reads, [&](const PrimExpr& read) {
        return !read->tensor->is_constant && stride_along(read, candidate) == 1;
      });
    });
    if (axis == axes.end()) return;
    stage_.body = expr::rewrite(stage_.body, [&](const PrimExpr& e) {
      return e.op() == Op::read && e->tensor->is_constant ? contiguous_along(e, *axis) : e;
    });
  }

 private:
  /// A tile of another width would be a little faster at some sizes, but need its own copy of the weights.
  std::optional<std::int64_t> known_width(const Contraction& form) const {
    for (const PrimExpr& read : expr::reads_of(form.b.value)) {
      if (!read->tensor->is_data()) continue;
      if (const auto found = known_.find(identity_of(read->tensor->data())); found != known_.end())
        return found->second;
    }
    return std::nullopt;
  }

  void set_operands(const Contraction& form, const Operand& a, const Operand& b, const Axes& depth) {
    const bool has_scales = b.packing && b.packing->group_term.defined();
    stage_.replace_contraction(form.with_operands(
        a, b, depth, has_scales ? by_columns(form, *b.packing, b.packing->group_term) : PrimExpr()));
  }

  /// A formula of the panel and the column, in the contraction's own axes.
  static PrimExpr by_columns(const Contraction& form, const Packing& packing, const PrimExpr& e) {
    const Dim n = flatten_index(form.columns, extents_of(form.columns));
    return expr::substitute(
        e, {{packing.panel, floordiv(n, packing.width())}, {packing.column, mod(n, packing.width())}});
  }

  /// Stores `element` over `axes`, and reads it at `indices`.
  PrimExpr store(const std::vector<Dim>& axes, const PrimExpr& element, Exprs indices) {
    const Exprs reads = expr::reads_of(element);
    const std::string name = (reads.empty() ? stage_.tensor : reads[0]->tensor)->name + ".packed";
    Stage& packing = stages_.emplace_back(derive_stage(stage_, name, axes, element));
    packing.origins.clear();
    packing.is_packing = true;
    return expr::make_read(packing.tensor, std::move(indices));
  }

  /// The same element from a copy of the tensor, with the axis at `position` moved innermost and as `dtype`.
  PrimExpr from_copy(const PrimExpr& read, std::ptrdiff_t position, DType dtype) {
    std::vector<Dim> axes;
    for (const Dim& extent : filled_shape(read->tensor))
      axes.push_back(make_variable("i" + std::to_string(axes.size()), extent));
    const PrimExpr element = expr::cast(dtype, read->tensor(axes));
    Exprs indices = read->args;
    if (position < std::ssize(axes)) {
      std::rotate(axes.begin() + position, axes.begin() + position + 1, axes.end());
      std::rotate(indices.begin() + position, indices.begin() + position + 1, indices.end());
    }
    return store(axes, element, indices);
  }

  PrimExpr contiguous_along(const PrimExpr& read, const Dim& axis) {
    const std::ptrdiff_t position = axis_to_move(read, axis);
    return position == std::ssize(read->args) ? read : from_copy(read, position, read.dtype());
  }

  PrimExpr contiguous_rows(const Contraction& form, std::int64_t width) {
    const PrimExpr& operand = form.a.value;
    const Dim inner = depth_order(form.products()->axes, operand).back();
    const auto plain = as_plain_operand(operand);
    // With one panel, each element is read once, so a copy would cost as much as it saved.
    const bool is_reread = size_hint(volume(form.columns)) > width;
    if (plain && stride_along(plain->read, inner)) {
      const PrimExpr& read = plain->read;
      const bool moves = (is_reread || plain->guard.defined()) && size_hint(extent_of(inner)) >= 16;
      const std::ptrdiff_t position = moves ? axis_to_move(read, inner) : std::ssize(read->args);
      // The tile would otherwise convert each element again for every panel, one at a time.
      const bool converts = operand.op() == Op::cast && operand.arg(0).same_as(plain->guarded);
      if (!converts && position == std::ssize(read->args)) return operand;
      if (!converts) return expr::replace(operand, read, from_copy(read, position, read.dtype()));
      const PrimExpr wide = from_copy(read, position, operand.dtype());
      return plain->guard.defined() ? expr::if_then_else(plain->guard, wide, 0) : wide;
    }
    const std::vector<Dim> axes = form.batch + form.rows + form.depth();
    if (!is_reread || expands(operand, axes) || axes.size() > expr::max_rank) return operand;
    return store(axes, unless_empty(operand, form.columns), Exprs(axes.begin(), axes.end()));
  }

  Operand panels(const Contraction& form, const Axes& depth, std::int64_t width) {
    const Shape extents = extents_of(form.columns);
    Packing packing{make_variable("panel", ceildiv(product(extents), width)), make_variable("column", width)};
    const Dim position = packing.panel * width + packing.column;
    const std::vector<Dim> indices = unflatten_index(position, extents);
    const auto pack = [&](const PrimExpr& part, const Axes& batch, const Axes& inner) {
      const PrimExpr element =
          expr::if_then_else(expr::lt(position, product(extents)),
                             expr::substitute(unless_empty(part, form.rows), form.columns,
                                              Exprs(indices.begin(), indices.end())),
                             expr::make_constant(part.dtype(), 0));
      Axes axes = batch + Axes{packing.panel} + inner + Axes{packing.column};
      const bool has_words = form.dot && !inner.empty() && inner.back() == depth.back();
      if (has_words) std::swap(axes.back(), axes[axes.size() - 2]);
      PrimExpr read = store(axes, element, Exprs(axes.begin(), axes.end()));
      stages_.back().panels = Panels{batch.size(), extents, axes.size() - (has_words ? 2 : 1)};
      return read;
    };

    const Axes terms = form.group_sum.defined() ? form.reduce->axes + depth : depth;
    const auto pack_reads = [&](const PrimExpr& formula) {
      return expr::replace(formula, [&](const PrimExpr& e) {
        if (e.op() != Op::read) return PrimExpr();
        return axes_used(e, form.columns).empty() ? e
                                                  : pack(e, axes_used(e, form.batch), axes_used(e, terms));
      });
    };
    if (form.group_sum.defined()) packing.group_term = pack_reads(form.group_term());

    // A narrow operand stays narrow, and the template widens it.
    const PrimExpr& b = form.b.value;
    const bool stays_narrow =
        form.dot ? unpacks_in_words(b, depth.back()) : is_dequantising(b, form.batch + form.columns + terms);
    if (reads_columns_plainly(form) && stays_narrow) {
      packing.element = pack_reads(b);
    } else {
      const bool widens = b.op() == Op::cast && itemsize(b.arg(0).dtype()) < itemsize(b.dtype());
      packing.element = expr::cast(b.dtype(), pack(widens ? b.arg(0) : b, form.batch, terms));
    }
    return {by_columns(form, packing, packing.element), packing};
  }

  Stage& stage_;
  std::vector<Stage>& stages_;
  const PanelWidths& known_;
};

/// The product, stored in the layout of a packing stage that only rearranges it, if its columns stay
/// innermost.
std::optional<Stage> stored_as(const Stage& product, const Stage& packing) {
  // Each of the product's indices must count through some of the packing's axes, and each of those serve
  // once.
  const Exprs& indices = packing.body->args;
  std::unordered_map<Dim, Axes, DimHash> digits;

  for (std::size_t i = 0; i < indices.size(); ++i) {
    Axes axes = axes_used(indices[i], packing.axes);
    std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) == 1; });
    if (volume(axes) != extent_of(product.axes[i]) ||
        substitute(indices[i]->index, units_at_zero(packing.axes)) != flatten_index(axes, extents_of(axes))) {
      return std::nullopt;
    }

    digits[product.axes[i]] = std::move(axes);
  }
  const auto split = [&](const Axes& part) {
    Axes axes;
    for (const Dim& axis : part) axes = axes + digits[axis];
    return axes;
  };
  Contraction form = *product.contraction();
  for (Axes* part : {&form.batch, &form.rows, &form.columns}) *part = split(*part);
  const auto is_once = [&](const Dim& axis) {
    return extent_of(axis) == 1 || std::ranges::count(split(product.axes), axis) == 1;
  };
  if (!std::ranges::all_of(packing.axes, is_once) || form.columns.back() != packing.axes.back())
    return std::nullopt;

  Stage stage = product;
  stage.form = std::move(form);
  stage.rewrite([&](const PrimExpr& e) { return expr::substitute(e, product.axes, indices); });
  stage.axes = packing.axes;
  stage.tensor = packing.tensor;
  return stage;
}

}  // namespace

void store_products_packed(Module& module, const Target&) {
  expr::TensorMap<int> readers;
  for (const Stage& stage : module.stages) {
    for (const PrimExpr& read : expr::reads_of(stage.body)) ++readers[read->tensor.get()];
  }
  expr::TensorMap<Stage*> products;
  std::unordered_set<const Stage*> absorbed;
  for (Stage& stage : module.stages) {
    if (stage.contraction() != nullptr && stage.result < 0 && !stage.is_foldable())
      products[stage.tensor.get()] = &stage;
    if (!stage.is_packing || stage.body.op() != Op::read || !expr::are_plain(stage.body->args)) continue;
    const auto found = products.find(stage.body->tensor.get());
    if (found == products.end() || readers[found->first] > 1 || found->second->block != stage.block) continue;
    if (auto packed = stored_as(*found->second, stage)) {
      *found->second = std::move(*packed);
      absorbed.insert(&stage);
    }
  }
  std::erase_if(module.stages, [&](const Stage& stage) { return absorbed.contains(&stage); });
}

void pack_operands(Module& module, const Target& target) {
  std::unordered_map<const Stage*, std::int64_t> shared_widths;
  for (const std::vector<const Stage*>& siblings : find_siblings(module.stages)) {
    std::vector<const Contraction*> forms;
    std::ranges::transform(siblings, std::back_inserter(forms), &Stage::contraction);
    const std::int64_t width = schedule::choose_register_tile(forms, target).columns();
    for (const Stage* sibling : siblings) shared_widths[sibling] = width;
  }
  std::vector<Stage> stages;
  for (Stage& stage : module.stages) {
    Packer packer(stage, stages, module.panel_widths);
    const Contraction* form = stage.contraction();
    if (form == nullptr) {
      packer.pack_constants();
    } else if (target.device && !stage.is_foldable()) {
      packer.pack_weights(*form);
    } else if (const auto shared = shared_widths.find(&stage); shared != shared_widths.end()) {
      packer.pack_contraction(*form, shared->second, target);
    } else {
      packer.pack_contraction(*form, schedule::choose_register_tile({&form, 1}, target).columns(), target);
    }
    stages.push_back(std::move(stage));
  }
  module.stages = std::move(stages);
}

PrimExpr unpack(const Stage& packing, const PrimExpr& read) {
  return rejoin_indices(expr::substitute(packing.body, packing.axes, read->args));
}

}  // namespace tensorkiln::passes
