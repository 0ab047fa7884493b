// Gather and its relatives: reading at indices that come from a tensor.
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// Normalises and checks an index, which may be negative. One that is a formula of sizes is checked by a
/// guard, so that the read stays a plain view.
PrimExpr index_into(Call& call, const PrimExpr& index, int axis) {
  const Dim& size = call.input(0).shape()[axis];
  const auto known = call.input(1).rank() == 0 || product(call.input(1).shape()) == 1
                         ? call.shape_env.try_value(index)
                         : std::nullopt;
  if (!known) return wrapped_index(index, size, fmt::format("axis {} of {}", axis, call.label(0)));
  const std::string what =
      fmt::format("the index {}is out of range for axis {}",
                  call.shape_env.depends_on_data(*known) ? "" : known->str() + " ", axis);
  if (provably_le(size, *known) || provably_lt(*known, -size)) fail(ErrorKind::index, "{}", what);
  call.shape_env.require_le(-size, *known, what);
  call.shape_env.require_le(*known + 1, size, what);
  return call.shape_env.simplify(*known + size * is_less_equal(*known, -1));
}

expr::Tensor gather(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = integer_input(call, 1);
  const int axis = to_axis(call.integer("axis", 0), x.rank());
  const Dims from = x.shape();
  const auto element = [&](const Indices& all) {
    const Dims i = all;
    const PrimExpr index = index_into(call, indices(i.subspan(axis, indices.rank())), axis);
    return x(with_index(joined(i.first(axis), Shape{0}, i.subspan(axis + indices.rank())), axis, index));
  };
  return expr::compute(joined(from.first(axis), indices.shape(), from.subspan(axis + 1)), element,
                       "gathered");
}

expr::Tensor gather_elements(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = integer_input(call, 1);
  const int axis = indexed_axis(call);
  const auto element = [&](const Indices& i) {
    return x(with_index(i, axis, index_into(call, indices(i), axis)));
  };
  return expr::compute(indices.shape(), element, "gathered");
}

expr::Tensor gather_nd(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = integer_input(call, 1, 1);
  const std::int64_t batch = call.integer("batch_dims", 0);
  const Dim depth = call.shape_env.specialise(indices.shape().back(), "the last size of indices");
  if (batch < 0 || batch >= indices.rank() || depth.value() > x.rank() - batch) {
    fail(ErrorKind::value, "with batch_dims {}, the last size of indices must fit the rank of data", batch);
  }
  Shape outer(indices.shape().begin(), indices.shape().end() - 1);
  for (int k = 0; k < batch; ++k)
    outer[k] = call.shape_env.require_equal(outer[k], x.shape()[k], "the batch sizes differ");
  const auto element = [&](const Indices& all) {
    const Dims i = all;
    Exprs source(i.begin(), i.begin() + batch);
    for (int k = 0; k < depth.value(); ++k) {
      source.push_back(
          index_into(call, indices(joined(i.first(outer.size()), Shape{k})), static_cast<int>(batch) + k));
    }
    for (const Dim& index : i.subspan(outer.size())) source.emplace_back(index);
    return x(source);
  };
  return expr::compute(joined(outer, Dims(x.shape()).subspan(batch + depth.value())), element, "gathered");
}

expr::Tensor reverse_sequence(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 2);
  const Axes axes = to_axes(std::vector{call.integer("batch_axis", 1), call.integer("time_axis", 0)}, 2);
  const int batch = axes[0], time = axes[1];
  const expr::Tensor& lengths = input_of_shape(call, 1, Shape{x.shape()[batch]});
  const auto element = [&](const Indices& i) {
    const PrimExpr length =
        checked_index(lengths(i[batch]), x.shape()[time] + 1, "the lengths that the input allows");
    return x(with_index(i, time, select(expr::lt(i[time], length), length - 1 - i[time], i[time])));
  };
  return expr::compute(x.shape(), element, "reversed");
}

}  // namespace

void define_gathers(Table& table) {
  table.add({"Gather", 1, "data indices -> output", "axis"}, gather);
  table.add({"GatherElements", 11, "data indices -> output", "axis"}, gather_elements);
  table.add({"GatherND", 11, "data indices -> output", "batch_dims"}, gather_nd);
  table.add({"ReverseSequence", 10, "input sequence_lens -> Y", "batch_axis time_axis"}, reverse_sequence);
}

}  // namespace tensorkiln::ops
