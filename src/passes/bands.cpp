#include "passes/bands.h"

#include <algorithm>

#include "expr/traverse.h"
#include "ir/contraction.h"
#include "ir/estimate.h"

namespace tensorkiln::passes {
namespace {

using schedule::Halo;
using schedule::volume;

/// The rows that an index covers around a multiple of `row`.
std::optional<Halo> reach_of(const PrimExpr& index, const Dim& row) {
  const auto stride = index.op() == Op::index ? stride_of(index->index, row) : std::nullopt;
  if (!stride || !stride->is_constant() || stride->value() < 1) return std::nullopt;
  const Interval rest = range_of(index->index - *stride * row);
  constexpr std::int64_t farthest = 16;
  if (stride->value() > farthest || rest.low < -farthest || rest.high > farthest) return std::nullopt;
  return Halo{stride->value(), rest.low, rest.high};
}

}  // namespace

std::optional<Banding> plan_bands(const Stage& producer, std::span<const Stage* const> readers,
                                  std::size_t row_axes, const Target& target) {
  if (producer.axes.empty() || !producer.unrolled.empty()) return std::nullopt;
  // An unknown first size is likely to be a batch, which may well be one; any other may well be small.
  const std::size_t batch = extent_of(producer.axes[0]).is_constant() ? 0 : 1;
  const Dim bytes = volume(std::span(producer.axes).subspan(batch)) * itemsize(producer.tensor.dtype());
  if (!bytes.is_constant() || bytes.value() <= 4 * target.l2_bytes) return std::nullopt;
  const auto form = schedule::match_contraction(producer.axes, producer.body);
  if (!form || !expr::is_constant({}, form->column_operand) || !form->batch.empty() ||
      size_hint(volume(form->columns) * volume(form->reduce->axes)) * itemsize(form->reduce.dtype()) >
          target.l2_bytes / 2) {
    return std::nullopt;
  }

  std::optional<Banding> bands;
  for (const Stage* reader : readers) {
    for (const PrimExpr& read : expr::reads_of(reader->body)) {
      if (read->tensor != producer.tensor) continue;
      std::size_t axis = 0;
      const auto is_shared = [&] {
        return read.arg(axis).same_as(reader->axes[axis]) &&
               extent_of(reader->axes[axis]) == extent_of(producer.axes[axis]);
      };
      const std::size_t limit = std::min(row_axes, form->rows.size());
      while (axis < limit && is_shared()) ++axis;
      const auto halo = axis < limit ? reach_of(read.arg(axis), reader->axes[axis]) : std::nullopt;
      if (!halo || producer.axes[axis] != form->rows[axis] ||
          (bands && (bands->row_axes != axis + 1 || bands->halo != halo)))
        return std::nullopt;
      bands = {axis + 1, *halo};
    }
  }
  if (!bands || bands->row_axes <= batch) return std::nullopt;
  // Enough bands for the threads, each of which fits the last level of cache with room to spare.
  constexpr std::int64_t enough_bands = 8;
  const std::span<const Dim> rows = std::span(readers[0]->axes).first(bands->row_axes).subspan(batch);
  const std::int64_t count = size_hint(volume(rows)) / bands->halo.least_height();
  const bool suits = count >= enough_bands && bytes.value() / count <= 4 * target.l2_bytes;
  return suits ? bands : std::nullopt;
}

}  // namespace tensorkiln::passes
