// Classification losses.
#include "ops/softmax.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// `log_probabilities` is [N, C, ...]. Input 1 has the target classes, and the optional input 2 their
/// weights.
expr::Tensor negative_log_likelihood(Call& call, const expr::Tensor& log_probabilities) {
  const Shape& shape = log_probabilities.shape();
  const Shape samples = Over(shape, {1}).others();
  const expr::Tensor& labels = input_of_shape(call, 1, samples);
  const DType dtype = call.input(0).dtype(), wide = widen(dtype);
  const auto per_sample = [&](bool with_likelihood) {
    const auto element = [&](const Indices& i) {
      const PrimExpr label = cast(DType::int64, labels(i));
      const auto term = [&] {
        const PrimExpr at = checked_index(label, shape[1], "the classes");
        PrimExpr weight = call.has_input(2) ? cast(wide, input_of_shape(call, 2, Shape{shape[1]})(at))
                                            : expr::make_constant(wide, 1);
        if (!with_likelihood) return weight;
        return -widen(log_probabilities(with_index(joined(Indices{i[0], 0}, Dims(i).subspan(1)), 1, at))) *
               weight;
      };
      return only_where(call.has("ignore_index") ? ne(label, call.integer("ignore_index")) : truth(true),
                        term, expr::make_constant(wide, 0));
    };
    return expr::compute(samples, element, "loss");
  };
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return cast_to(dtype, per_sample(true));
  const Over all(samples, axis_range(0, labels.rank()));
  const auto total = [&](bool with_likelihood) {
    return all.reduce(expr::sum, per_sample(with_likelihood), "sum")(Indices(samples.size()));
  };
  return filled({}, cast(dtype, reduction == "sum" ? total(true) : total(true) / total(false)));
}

}  // namespace

void define_losses(Table& table) {
  table.add({"NegativeLogLikelihoodLoss", 12, "input target weight? -> loss", "ignore_index reduction"},
            [](Call& call) { return negative_log_likelihood(call, float_input(call, 0, 2)); });
  table.add(
      {"SoftmaxCrossEntropyLoss", 12, "scores labels weights? -> output log_prob?", "ignore_index reduction"},
      [](Call& call) {
        const expr::Tensor logs = log_softmax(float_input(call, 0, 2), {1});
        return Tensors{negative_log_likelihood(call, logs), cast_to(call.input(0).dtype(), logs)};
      });
}

}  // namespace tensorkiln::ops
