// Normalisations. Variance always takes two passes, since E[x²] - E[x]² suffers from cancellation.
#include "ops/common.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

double epsilon_of(const Call& call) { return call.real("epsilon", 1e-5F); }

expr::Tensor mean_square(const Over& over, const expr::Tensor& x) {
  return over.average(
      over.reduce(expr::sum, [&](const Indices& i) { return widen(x(i)) * widen(x(i)); }, "squares"));
}

expr::Tensor inverse_root(const expr::Tensor& x, double epsilon) {
  return map(x, [&](const PrimExpr& value) { return 1 / sqrt(value + epsilon); }, "inverse_std");
}

struct Moments {
  Moments(const expr::Tensor& x, const Axes& axes)
      : over(x.shape(), axes),
        mean(over.average(over.reduce(expr::sum, x, "sum"))),
        centred(expr::compute(
            x.shape(), [&](const Indices& i) { return widen(x(i)) - over.read(mean, i); }, "centred")),
        variance(mean_square(over, centred)) {}

  Over over;
  expr::Tensor mean, centred, variance;
};

/// The input as it is to be normalised: in float64 if the attribute `stash_type` asks for that.
expr::Tensor stashed_input(const Call& call, int least_rank) {
  const expr::Tensor& x = float_input(call, 0, least_rank);
  return dtype_attribute(call, "stash_type", DType::float32) == DType::float64 ? cast_to(DType::float64, x)
                                                                               : x;
}

Axes trailing_axes(const Call& call) {
  const int rank = call.input(0).rank();
  const std::int64_t first = call.integer("axis", -1);
  return axis_range(first == rank ? rank : to_axis(first, rank), rank);
}

/// x times a factor for each row, then times input 1 and plus any input 2, which broadcast.
expr::Tensor scale_rows(Call& call, const Over& over, const expr::Tensor& x, const expr::Tensor& factor,
                        DType dtype) {
  const auto element = [&](const Indices& i) {
    const auto parameter = [&](std::size_t input) {
      return cast(factor.dtype(),
                  read_broadcast(call, input_broadcast_to(call, input, x.shape()), x.shape(), i));
    };
    const PrimExpr scaled = widen(x(i)) * over.read(factor, i) * parameter(1);
    return cast(dtype, call.has_input(2) ? scaled + parameter(2) : scaled);
  };
  return expr::compute(x.shape(), element, "normalized");
}

Tensors layer_normalization(Call& call) {
  const Moments moments(stashed_input(call, 0), trailing_axes(call));
  const expr::Tensor factor = inverse_root(moments.variance, epsilon_of(call));
  const DType stash = dtype_attribute(call, "stash_type", DType::float32);
  return {scale_rows(call, moments.over, moments.centred, factor, call.input(0).dtype()),
          cast_to(stash, moments.mean), cast_to(stash, factor)};
}

Tensors rms_normalization(Call& call) {
  const expr::Tensor x = stashed_input(call, 0);
  const Over over(x.shape(), trailing_axes(call));
  const expr::Tensor factor = inverse_root(mean_square(over, x), epsilon_of(call));
  return {scale_rows(call, over, x, factor, call.input(1).dtype()), factor};
}

/// Normalises each sample of `x` over the axes from 2 on. Inputs 1 and 2 have the shape `parameters`, that of
/// the axes from 1.
expr::Tensor normalize_groups(Call& call, const expr::Tensor& x, const Shape& parameters) {
  const Moments moments(x, axis_range(2, x.rank()));
  const expr::Tensor factor = inverse_root(moments.variance, epsilon_of(call));
  const auto parameter = [&](std::size_t input) {
    return reshape(call, input_of_shape(call, input, Shape{product(parameters)}), parameters);
  };
  const expr::Tensor scale = parameter(1), bias = parameter(2);
  const auto element = [&](const Indices& i) {
    const Dims channel = Dims(i).subspan(1, parameters.size());
    const PrimExpr scaled =
        moments.centred(i) * moments.over.read(factor, i) * cast(factor.dtype(), scale(channel));
    return cast(call.input(0).dtype(), scaled + cast(factor.dtype(), bias(channel)));
  };
  return expr::compute(x.shape(), element, "normalized");
}

expr::Tensor instance_normalization(Call& call) {
  const expr::Tensor& x = float_input(call, 0, 2);
  return normalize_groups(call, x, {x.shape()[1]});
}

expr::Tensor group_normalization(Call& call) {
  const expr::Tensor x = stashed_input(call, 2);
  const Dim groups = positive_attribute(call, "num_groups");
  const Dim members = divide_evenly(call, x.shape()[1], groups, "the channels do not divide into num_groups");
  const expr::Tensor grouped =
      reshape(call, x, joined(Shape{x.shape()[0], groups, members}, Dims(x.shape()).subspan(2)));
  // Opset 18 had a scale and a bias for each group.
  return reshape(
      call, normalize_groups(call, grouped, call.version() < 21 ? Shape{groups} : Shape{groups, members}),
      x.shape());
}

Tensors batch_normalization(Call& call) {
  const expr::Tensor& given = float_input(call, 0, 1);
  const expr::Tensor x = given.rank() == 1 ? unsqueeze(call, given, 1) : given;
  const Shape features =
      joined(Dims(x.shape()).subspan(1, call.flag("spatial", true) ? 1 : x.rank() - 1), {});
  const DType wide = widen(x.dtype());
  const auto parameter = [&](std::size_t input) {
    return cast_to(wide, input_of_shape(call, input, features));
  };
  const expr::Tensor gamma = parameter(1), beta = parameter(2);
  expr::Tensor mean = parameter(3), variance = parameter(4);

  Tensors outputs(1);
  const bool wants_statistics =
      call.wants_output(1) || call.wants_output(2) || call.wants_output(3) || call.wants_output(4);
  // Before opset 14, a model selects training mode by using the statistics outputs.
  if (call.version() < 14 ? wants_statistics && !call.flag("is_test") : call.flag("training_mode")) {
    Axes axes = axis_range(static_cast<int>(features.size()), x.rank());
    axes[0] = 0;
    const Moments moments(x, axes);
    const double momentum = call.real("momentum", 0.9F);
    const auto update = [&](expr::Tensor& statistic, const expr::Tensor& of_batch, std::size_t input) {
      const expr::Tensor running = std::exchange(statistic, reshape(call, of_batch, features));
      const auto blend = [&](const Indices& i) {
        return cast(call.input(input).dtype(), running(i) * momentum + statistic(i) * (1 - momentum));
      };
      outputs.push_back(expr::compute(features, blend, "running"));
    };
    update(mean, moments.mean, 3);
    update(variance, moments.variance, 4);
    // ONNX Runtime's saved_var is the inverse of the standard deviation, which a gradient needs.
    outputs.insert(outputs.end(),
                   {cast_to(x.dtype(), mean), cast_to(x.dtype(), inverse_root(variance, epsilon_of(call)))});
  } else if (wants_statistics) {
    fail(ErrorKind::value, "outputs other than Y are given only in training");
  }

  const expr::Tensor scale = expr::compute(
      features, [&](const Indices& c) { return gamma(c) / sqrt(variance(c) + epsilon_of(call)); }, "scale");
  const auto element = [&](const Indices& i) {
    const Dims c = Dims(i).subspan(1, features.size());
    return cast(x.dtype(), (widen(x(i)) - mean(c)) * scale(c) + beta(c));
  };
  outputs[0] = reshape(call, expr::compute(x.shape(), element, "normalized"), given.shape());
  return outputs;
}

expr::Tensor mean_variance_normalization(Call& call) {
  const expr::Tensor& x = float_input(call, 0);
  Axes axes = call.flag("across_channels") ? Axes{0, 1, 2, 3} : Axes{0, 2, 3};
  std::erase_if(axes, [&](int axis) { return axis >= x.rank(); });
  if (call.has("axes")) axes = to_axes(call.integers("axes"), x.rank());
  const Moments moments(x, axes.empty() ? axis_range(0, x.rank()) : axes);
  if (!call.flag("normalize_variance", true)) return cast_to(x.dtype(), moments.centred);
  const expr::Tensor spread =
      map(moments.variance, [&](const PrimExpr& v) { return sqrt(v) + call.real("epsilon", 1e-9F); }, "std");
  const auto element = [&](const Indices& i) {
    return cast(x.dtype(), moments.centred(i) / moments.over.read(spread, i));
  };
  return expr::compute(x.shape(), element, "normalized");
}

expr::Tensor lp_normalization(Call& call) {
  const expr::Tensor& x = float_input(call, 0);
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail(ErrorKind::value, "the attribute 'p' is {}, expected 1 or 2", p);
  const Over over(x.shape(), {to_axis(call.integer("axis", -1), x.rank())});
  expr::Tensor norm =
      over.reduce(expr::sum, [&](const Indices& i) { return pow(abs(widen(x(i))), p); }, "sum");
  if (p == 2) norm = map(norm, [](const PrimExpr& v) { return sqrt(v); }, "norm");
  const auto element = [&](const Indices& i) {
    const PrimExpr length = over.read(norm, i);
    return cast(x.dtype(), select(eq(length, 0), 0, widen(x(i)) / length));
  };
  return expr::compute(x.shape(), element, "normalized");
}

expr::Tensor local_response_normalization(Call& call) {
  const expr::Tensor& x = float_input(call, 0, 2);
  const std::int64_t size = positive_attribute(call, "size");
  const expr::Tensor squares =
      embed(map(
                x, [](const PrimExpr& v) { return widen(v) * widen(v); }, "squares"),
            with(x.shape(), 1, x.shape()[1] + (size - 1)), with(Shape(x.rank()), 1, (size - 1) / 2), 0);
  const Dim k = expr::reduce_axis(size);
  const expr::Tensor energy = expr::compute(
      x.shape(), [&](const Indices& i) { return sum(squares(with(i, 1, i[1] + k)), {k}); }, "sum");
  const auto element = [&](const Indices& i) {
    const PrimExpr base =
        energy(i) * (call.real("alpha", 1e-4F) / static_cast<double>(size)) + call.real("bias", 1);
    return cast(x.dtype(), widen(x(i)) / pow(base, call.real("beta", 0.75)));
  };
  return expr::compute(x.shape(), element, "normalized");
}

}  // namespace

void define_normalizations(Table& table) {
  // ONNX Runtime's optimiser writes LayerNormalization into models of any opset.
  table.add({"LayerNormalization", 1, "X Scale B? -> Y Mean? InvStdDev?", "axis epsilon stash_type"},
            layer_normalization);
  table.add({"RMSNormalization", 23, "X scale -> Y", "axis epsilon stash_type"}, rms_normalization);
  // It is not in the standard, but ONNX Runtime's optimiser writes it into this domain.
  table.add({"SimplifiedLayerNormalization", 1, "X scale -> Y inv_std_var?", "axis epsilon stash_type"},
            rms_normalization);
  table.add({"InstanceNormalization", 1, "input scale B -> output", "epsilon"}, instance_normalization);
  table.add({"GroupNormalization", 18, "X scale bias -> Y", "epsilon num_groups stash_type"},
            group_normalization);
  table.add({"BatchNormalization", 1, "X scale B mean var -> Y mean? var? saved_mean? saved_var?",
             "epsilon is_test momentum spatial"},
            batch_normalization);
  table.add({"BatchNormalization", 14, "X scale B input_mean input_var -> Y running_mean? running_var?",
             "epsilon momentum training_mode"},
            batch_normalization);
  table.add({"MeanVarianceNormalization", 1, "input -> output", "across_channels normalize_variance"},
            mean_variance_normalization);
  table.add({"MeanVarianceNormalization", 9, "X -> Y", "axes epsilon"}, mean_variance_normalization);
  table.add({"LpNormalization", 1, "input -> output", "axis p"}, lp_normalization);
  table.add({"LRN", 1, "X -> Y", "alpha beta bias size"}, local_response_normalization);
}

}  // namespace tensorkiln::ops
