// The fast Walsh-Hadamard transform: log2(n) rounds of sums and differences.
#include "expr/build.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

void transform(Builder& b, const PrimExpr& element, const PrimExpr& operand, const Dim& axis) {
  const auto length = static_cast<int>(extent_of(axis).value());
  const int width = std::min(length, b.target().lanes());
  b.lanes(width, width, [&](const Dim& lane) {
    const auto at = [&](const PrimExpr& e, int first) { return expr::substitute(e, {{axis, first + lane}}); };
    const auto fresh = [&] { return b.registers("butterflies", operand.dtype(), length / width, width); };
    expr::Tensor values = fresh();
    for (int first = 0; first < length; first += width) b.store(values(first + lane), at(operand, first));
    for (int distance = 1; distance < length; distance *= 2) {
      const expr::Tensor next = fresh();
      for (int first = 0; first < length; first += width) {
        // 1 in the lower half of a pair, and -1 in the upper. Its product is exact, fused or not.
        const Dim own = first + lane, sign = 1 - 2 * mod(floordiv(own, distance), 2);
        const PrimExpr other = values(own + sign * distance);
        b.store(next(own), !sign.is_constant()
                               ? expr::fma(values(own), expr::cast(operand.dtype(), sign), other)
                           : sign == 1 ? other + values(own)
                                       : other - values(own));
      }
      values = next;
    }
    for (int first = 0; first < length; first += width) b.store(at(element, first), values(first + lane));
  });
}

}  // namespace

void schedule_butterflies(Builder& b, const Nest& whole) {
  b.note({Template::butterflies});
  Axes axes(whole.axes.begin(), whole.axes.end() - 1);
  Exprs parts = {b.flatten(whole.element), b.flatten(whole.butterflies()->operand)};
  merge_axes(axes, parts);
  constexpr int transforms_in_chunk = 128;
  std::vector<Dim> sizes(axes.size(), 1);
  if (!axes.empty()) sizes.back() = b.at_top() ? transforms_in_chunk : extent_of(axes.back());
  for_each_tile(b, extents_of(axes), sizes, [&](const std::vector<Span>& tile) {
    b.loop("block", tile.empty() ? 1 : tile.back().count, [&](const Dim& block) {
      Substitution point = tile_origin(axes, tile);
      if (!point.empty()) point.back().second = tile.back().start + block;
      transform(b, expr::substitute(parts[0], point), expr::substitute(parts[1], point), whole.axes.back());
    });
  });
}

}  // namespace tensorkiln::schedule
