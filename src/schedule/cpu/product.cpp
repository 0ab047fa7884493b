#include "schedule/cpu/product.h"

#include <algorithm>
#include <numeric>

#include "expr/build.h"
#include "expr/compute.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule {
namespace {

/// Up to this many terms, a tile would spend much of its time on the way through memory to its epilogue.
constexpr std::int64_t longest_short_sum = 256;

/// Only a bound on indices: each block of rows sizes the buffer for itself.
constexpr std::int64_t max_passed_on = std::int64_t{1} << 30;

Substitution unflatten(std::span<const Dim> axes, const Dim& index) {
  return assign(axes, unflatten_index(index, extents_of(axes)));
}

/// A flattened operand of a dot instruction, as the word that `term` counts through.
PrimExpr as_word(Builder& b, const PrimExpr& operand, const Dim& term, DType dtype) {
  const auto word_of = [&](const PrimExpr& read) {
    return b.word_at(expr::substitute(read, {{term, 0}}), dtype);
  };
  const auto plain = as_padded_operand(operand);
  if (!plain || plain->guarded.dtype() != operand.arg(0).dtype())
    return expr::in_words(operand, term, word_of);
  if (!plain->guard.defined()) return word_of(plain->read);
  return expr::if_then_else(plain->guard, word_of(plain->read),
                            expr::repeated_in_word(dtype, plain->guarded.arg(2)));
}

ProductSizes sizes_of(const Product& p) {
  const Dim terms = volume(p.depth);
  ProductSizes sizes{.batch = size_hint(volume(p.form.batch)),
                     .rows = size_hint(extent_of(p.m)),
                     .columns = size_hint(p.all_panels) * p.tile.columns(),
                     .depth = size_hint(terms),
                     .depth_unit = !terms.is_constant()  ? 0
                                   : p.depth.size() == 1 ? unrolled_steps
                                                         : size_hint(p.terms_in_step()),
                     .row_footprint = size_hint(terms),
                     .element_bytes = itemsize(p.dtype())};
  if (const auto plain = as_padded_operand(p.form.a.value); plain && sizes.rows > 0) {
    const std::int64_t words =
        size_hint(product(plain->read->tensor.shape())) / (p.form.dot ? p.form.dot->terms() : 1);
    sizes.row_footprint = std::min(sizes.depth, words / sizes.rows);
  }
  // Chunks that were cut for many rows would leave a few rows to one thread, and gain nothing on many.
  const SizeHintScope without_hints(nullptr);
  sizes.rows = std::min(sizes.rows, size_hint(extent_of(p.m)));
  return sizes;
}

}  // namespace

Product::Product(Builder& builder, std::span<const Nest> nests, const expr::Tensor& intermediate)
    : form(*nests[0].contraction()),
      is_alone(builder.at_top()),
      tile(tallest_register_tile(form, builder.target(), form.b.packing.value().width()).value()),
      depth(form.products()->axes),
      m(make_variable("m", volume(form.rows))),
      panel(form.b.packing->panel),
      column(form.b.packing->column) {
  if (intermediate.defined()) passed_on = expr::placeholder({max_passed_on}, intermediate.dtype(), "gate");
  const PrimExpr total = expr::placeholder({1}, dtype(), "total")(0);
  const Dim row_in_block = make_variable("row", max_passed_on / tile.columns());
  std::int64_t rounds = 0;
  for (const Nest& nest : nests) {
    const Contraction& own = *nest.contraction();
    const Dim n = make_variable("n", volume(own.columns));
    const Substitution flat = unflatten(own.rows, m) + unflatten(own.columns, n) + units_at_zero(nest.axes);
    const auto prepare = [&](const PrimExpr& e) {
      return builder.flatten(expr::replace(expr::substitute(e, flat), [&](const PrimExpr& node) {
        const bool is_passed_on = node.op() == Op::read && node->tensor == intermediate;
        return is_passed_on ? passed_on(row_in_block * tile.columns() + column) : PrimExpr();
      }));
    };
    PrimExpr packed = prepare(own.b.packing.value().element);
    if (own.dot) packed = as_word(builder, packed, own.products()->axes.back(), own.dot->b_word());
    const PrimExpr scaled = own.group_sum.defined() ? prepare(own.b.packing->group_term) : PrimExpr();
    siblings.push_back({Packing{.element = packed, .group_term = scaled}.reads(),
                        {m, n, prepare(nest.element), prepare(expr::replace(nest.body, own.reduce, total)),
                         total, row_in_block, column}});
    all_panels = all_panels + extent_of(own.b.packing->panel);
    if (nests.size() > 1) rounds = std::gcd(rounds, extent_of(own.b.packing->panel).value());
    if (&own != &form) continue;
    Exprs operands = {prepare(form.a.value), packed,
                      form.guard.defined() ? prepare(form.guard) : expr::make_constant(DType::bool_, true)};
    if (form.dot) {
      operands[0] = as_word(builder, operands[0], depth.back(), DType::int32);
      depth.pop_back();
    }
    merge_axes(depth, operands);
    if (form.group_sum.defined()) {
      Axes groups = form.reduce->axes;
      operands.push_back(scaled);
      merge_axes(groups, operands);
      std::tie(depth, group_axes, group_term) = std::tuple(groups + depth, groups.size(), operands.back());
    }
    std::tie(a, b, counts) = std::tie(operands[0], operands[1], operands[2]);
  }
  for (std::size_t i = 0; i < nests.size() && rounds > 0; ++i) {
    siblings[i].first_turn = i == 0 ? 0 : siblings[i - 1].first_turn + siblings[i - 1].turns;
    siblings[i].turns = extent_of(nests[i].contraction()->b.packing->panel).value() / rounds;
  }

  depth_step = extent_of(depth[0]);
  if (is_alone) {
    const ProductSizes sizes = sizes_of(*this);
    blocks = choose_blocks(sizes, tile, builder.target());
    if (passed_on.defined()) blocks.panels += blocks.panels % 2;
    if (sizes.depth_unit > 0 && blocks.k_block < sizes.depth)
      depth_step = floordiv(blocks.k_block, terms_in_step());
  } else {
    const Dim elements = volume(form.batch) * volume(depth) * volume(form.columns);
    blocks.prefetches = size_hint(elements) * itemsize(dtype()) > builder.target().l2_bytes / 2;
  }
}

bool Product::finishes_in_registers() const {
  // The epilogue is then written out for every register of a tile.
  const auto is_small = [](const Sibling& sibling) {
    return size_hint(operation_count(sibling.epilogue.value)) <= 8;
  };
  const Dim terms = volume(depth);
  return terms.is_constant() && terms.value() <= longest_short_sum && depth_step == extent_of(depth[0]) &&
         group_axes == 0 && std::ranges::all_of(siblings, is_small);
}

PrimExpr TileEpilogue::at(const PrimExpr& e, const Dim& row, const Dim& column) const {
  return expr::substitute(e, origin + Substitution{{epilogue.m, first_row + row},
                                                   {epilogue.n, panel * shape.columns() + column},
                                                   {epilogue.row_in_block, first_in_block + row},
                                                   {epilogue.column, column}});
}

PrimExpr TileEpilogue::value_at(const Dim& row, const Dim& column, const PrimExpr& sum) const {
  return expr::replace(at(epilogue.value, row, column), epilogue.total, sum);
}

PrimExpr TileEpilogue::is_whole() const {
  const Dim& columns = extent_of(epilogue.n);
  if (mod(columns, shape.columns()) == 0) return expr::make_constant(DType::bool_, true);
  return expr::le((panel + 1) * shape.columns(), columns);
}

void TileEpilogue::prefetch() const {
  Exprs elements = expr::reads_of(epilogue.value);
  elements.push_back(epilogue.element);
  std::erase_if(elements, [&](const PrimExpr& e) {
    return !expr::uses(e, epilogue.m) || stride_along(e, epilogue.n) != 1 || !expr::are_plain(e->args) ||
           size_hint(e->tensor.shape()[0]) * itemsize(e.dtype()) <= b.target().l2_bytes;
  });
  if (elements.empty()) return;
  b.loop("row", rows, [&](const Dim& row) {
    for (const PrimExpr& element : elements) {
      for (std::int64_t column = 0; column < shape.columns();
           column += cache_line_bytes / itemsize(element.dtype()))
        b.prefetch(at(element, row, column));
    }
  });
}

void TileEpilogue::store_vector(const Dim& row, const Dim& column, const PrimExpr& sum) const {
  b.store(at(epilogue.element, row, column), value_at(row, column, sum));
}

void TileEpilogue::store_whole(Sum sum) const {
  const std::int64_t height =
      std::clamp<std::int64_t>(chains_side_by_side(epilogue.value) / shape.vectors, 1, shape.rows);
  b.loop("row", ceildiv(rows, height), [&](const Dim& step) {
    b.lanes(shape.lanes, shape.lanes, [&](const Dim& lane) {
      Exprs elements, values;
      for (std::int64_t r = 0; r < height; ++r) {
        // Where the rows do not come out even, the last is stored twice.
        const Dim row = r == 0 ? step * height : min(step * height + r, rows - 1);
        for (std::int64_t v = 0; v < shape.vectors; ++v) {
          const Dim column = v * shape.lanes + lane;
          elements.push_back(at(epilogue.element, row, column));
          values.push_back(value_at(row, column, sum(row, column)));
        }
      }
      b.store_together(std::move(elements), std::move(values));
    });
  });
}

void TileEpilogue::store_partial(Sum sum) const {
  const Dim& columns = extent_of(epilogue.n);
  b.loop("row", rows, [&](const Dim& row) {
    for_each_vector(b, {0, mod(columns, shape.columns()), columns}, shape.lanes,
                    [&](const Dim& column, const Dim&) { store_vector(row, column, sum(row, column)); });
  });
}

void Prefetcher::fetch(Builder& b, const Dim& offset, std::int64_t count) const {
  const auto step = divide_exactly(offset - current, width);
  if (!step || stride == 0) return;
  const std::int64_t line = cache_line_bytes / itemsize(next.dtype());
  for (std::int64_t i = 0; i * fewest_tiles < count * width; i += line)
    b.prefetch(next->tensor(next.arg(0)->index + *step * stride + i));
}

}  // namespace tensorkiln::schedule
