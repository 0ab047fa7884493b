#include "schedule/cpu/contraction_results.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule {

bool Consumer::is_small() const { return size_hint(operation_count(value)) <= 8; }

TileResults::TileResults(Builder& b, const Consumer& consumer, const RegisterTile& shape, Substitution origin,
                         Dim first_row, Dim rows, Dim panel)
    : b_(b),
      consumer_(consumer),
      shape_(shape),
      origin_(std::move(origin)),
      first_row_(std::move(first_row)),
      rows_(std::move(rows)),
      panel_(std::move(panel)) {}

PrimExpr TileResults::at(const PrimExpr& e, const Dim& row, const Dim& column) const {
  return expr::substitute(e, origin_ + Substitution{{consumer_.m, first_row_ + row},
                                                    {consumer_.n, panel_ * shape_.columns() + column}});
}

PrimExpr TileResults::value_at(const Dim& row, const Dim& column, const PrimExpr& sum) const {
  return expr::replace(at(consumer_.value, row, column), consumer_.total, sum);
}

PrimExpr TileResults::is_whole() const {
  const Dim& columns = extent_of(consumer_.n);
  if (mod(columns, shape_.columns()) == 0) return expr::make_constant(DType::bool_, true);
  return expr::le((panel_ + 1) * shape_.columns(), columns);
}

void TileResults::prefetch() const {
  Exprs elements = expr::reads_of(consumer_.value);
  elements.push_back(consumer_.element);
  std::erase_if(elements, [&](const PrimExpr& e) {
    return !expr::uses(e, consumer_.m) || stride_along(e, consumer_.n) != 1 || !expr::are_plain(e->args) ||
           size_hint(e->tensor.shape()[0]) * itemsize(e.dtype()) <= b_.target().l2_bytes;
  });
  if (elements.empty()) return;
  b_.loop("row", rows_, [&](const Dim& row) {
    for (const PrimExpr& element : elements) {
      for (std::int64_t column = 0; column < shape_.columns();
           column += cache_line_bytes / itemsize(element.dtype()))
        b_.prefetch(at(element, row, column));
    }
  });
}

void TileResults::store_vector(const Dim& row, const Dim& column, const PrimExpr& sum) const {
  b_.store(at(consumer_.element, row, column), value_at(row, column, sum));
}

void TileResults::store_whole(Sum sum) const {
  const std::int64_t height =
      std::clamp<std::int64_t>(chains_side_by_side(consumer_.value) / shape_.vectors, 1, shape_.rows);
  b_.loop("row", ceildiv(rows_, height), [&](const Dim& step) {
    b_.lanes(shape_.lanes, shape_.lanes, [&](const Dim& lane) {
      Exprs elements, values;
      for (std::int64_t r = 0; r < height; ++r) {
        // Where the rows do not come out even, the last is stored twice.
        const Dim row = r == 0 ? step * height : min(step * height + r, rows_ - 1);
        for (std::int64_t v = 0; v < shape_.vectors; ++v) {
          const Dim column = v * shape_.lanes + lane;
          elements.push_back(at(consumer_.element, row, column));
          values.push_back(value_at(row, column, sum(row, column)));
        }
      }
      b_.store_together(std::move(elements), std::move(values));
    });
  });
}

void TileResults::store_partial(Sum sum) const {
  const Dim& columns = extent_of(consumer_.n);
  b_.loop("row", rows_, [&](const Dim& row) {
    for_each_vector(b_, {0, mod(columns, shape_.columns()), columns}, shape_.lanes,
                    [&](const Dim& column, const Dim&) { store_vector(row, column, sum(row, column)); });
  });
}

}  // namespace tensorkiln::schedule
