#include "schedule/cpu/contraction_product.h"

#include <algorithm>

#include "expr/build.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule {
namespace {

/// Up to this many terms, a tile would spend much of its time on the way through memory to its consumer.
constexpr std::int64_t longest_short_sum = 256;

Substitution unflatten(std::span<const Dim> axes, const Dim& index) {
  return assign(axes, unflatten_index(index, extents_of(axes)));
}

ProductSizes sizes_of(const Product& p) {
  const Dim terms = volume(p.depth);
  ProductSizes sizes{.batch = size_hint(volume(p.form.batch)),
                     .rows = size_hint(extent_of(p.m)),
                     .columns = size_hint(extent_of(p.n)),
                     .depth = size_hint(terms),
                     .depth_unit = !terms.is_constant()  ? 0
                                   : p.depth.size() == 1 ? unrolled_steps
                                                         : size_hint(p.terms_in_step()),
                     .row_footprint = size_hint(terms),
                     .element_bytes = itemsize(p.dtype())};
  if (const auto plain = as_plain_operand(p.form.row_operand); plain && sizes.rows > 0)
    sizes.row_footprint = std::min(sizes.depth, size_hint(product(plain->read->tensor.shape())) / sizes.rows);
  return sizes;
}

}  // namespace

Product::Product(Builder& b, const Nest& nest, const Contraction& contraction, const Panels& panels)
    : form(contraction),
      is_alone(b.at_top()),
      tile(tallest_register_tile(form, b.target(), panels.width)),
      depth(form.reduce->axes),
      m(make_variable("m", volume(form.rows))),
      n(make_variable("n", volume(form.columns))),
      panel(make_variable("panel", ceildiv(extent_of(n), panels.width))),
      column(make_variable("column", panels.width)) {
  const Substitution flat = unflatten(form.rows, m) + unflatten(form.columns, n) + units_at_zero(nest.axes);
  const auto prepare = [&](const PrimExpr& e) { return b.flatten(expr::substitute(e, flat)); };

  PrimExpr in_panels = form.column_operand;
  for (const auto& [read, panel_axis] : panels.reads) {
    Exprs indices = read->args;
    indices[panel_axis] = panel;
    indices.back() = column;
    in_panels = expr::replace(in_panels, read, expr::make_read(read->tensor, indices));
  }
  Exprs operands = {prepare(form.row_operand), prepare(in_panels),
                    form.guard.defined() ? prepare(form.guard) : expr::make_constant(DType::bool_, true)};
  merge_axes(depth, operands);
  rows = operands[0];
  columns = operands[1];
  counts = operands[2];

  const PrimExpr total = expr::placeholder({1}, dtype(), "total")(0);
  consumer = {m, n, prepare(nest.element), prepare(expr::replace(nest.value, form.reduce, total)), total};

  depth_step = extent_of(depth[0]);
  if (is_alone) {
    const ProductSizes sizes = sizes_of(*this);
    blocks = choose_blocks(sizes, tile, b.target());
    if (sizes.depth_unit > 0 && blocks.piece < sizes.depth)
      depth_step = floordiv(blocks.piece, terms_in_step());
  } else {
    const Dim elements = volume(form.batch) * volume(depth) * extent_of(n);
    blocks.prefetches = size_hint(elements) * itemsize(dtype()) > b.target().l2_bytes / 2;
  }
}

bool Product::finishes_in_registers() const {
  const Dim terms = volume(depth);
  return terms.is_constant() && terms.value() <= longest_short_sum && depth_step == extent_of(depth[0]) &&
         consumer.is_small();
}

}  // namespace tensorkiln::schedule
