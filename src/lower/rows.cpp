#include "lower/rows.h"

#include "expr/build.h"
#include "expr/compute.h"

namespace tensorkiln::graph {

using expr::Indices;

expr::Tensor zeros_of(const expr::TensorType& type) {
  return expr::compute(
      type.shape, [&](const Indices&) { return expr::make_constant(type.dtype, 0); }, "zeros");
}

expr::Tensor as_row(const expr::Tensor& x) {
  return expr::compute(
      prefixed(1, x.shape()), [&](const Indices& i) { return x(std::span(i).subspan(1)); }, x->name);
}

expr::Tensor concatenated(std::vector<Rows> pieces) {
  const expr::Tensor like = pieces[0].source;
  std::erase_if(pieces, [](const Rows& piece) { return piece.count == 0; });
  std::vector<Dim> starts = {0};
  for (const Rows& piece : pieces) starts.push_back(starts.back() + piece.count);
  const Shape shape = prefixed(max(starts.back(), 0), tail(like.shape()));
  if (product(shape) == 0) return zeros_of({like.dtype(), shape});
  starts.pop_back();
  const auto element = [&](const Indices& i) {
    return expr::by_piece(i[0], starts, [&](std::size_t k) {
      return pieces[k].source(prefixed(i[0] - starts[k] + pieces[k].first, tail(i)));
    });
  };
  return expr::compute(shape, element, "sequence");
}

expr::Tensor join_rows(const expr::Tensor& first, const expr::Tensor& second) {
  return first.shape()[0] == 0 ? second : concatenated({first, second});
}

expr::Tensor spliced(const expr::Tensor& x, const Dim& first, const Dim& count, const expr::Tensor& rows) {
  std::vector<Rows> pieces = {{x, 0, first}, {x, first + count, x.shape()[0] - first - count}};
  if (rows.defined()) pieces.emplace(pieces.begin() + 1, rows);
  return concatenated(std::move(pieces));
}

}  // namespace tensorkiln::graph
