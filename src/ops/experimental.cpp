// Operators of the default domain that are not in the standard, but that ONNX Runtime runs: those that were
// experimental until opset 10, which early converters wrote, and the copies that its own optimiser inserts.
#include "ops/activations.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

expr::Tensor scale_image(Call& call) {
  const expr::Tensor& x = float_input(call, 0, 2);
  const std::vector<double> listed = call.reals("bias");
  if (!listed.empty())
    call.shape_env.require_equal(x.shape()[1], listed.size(), "bias must have one value for each channel");
  const Tensor values = from_blob(listed.data(), {std::ssize(listed)}, DType::float64).clone();
  const expr::Tensor bias = cast_to(widen(x.dtype()), expr::constant(values, "bias"));
  const auto element = [&](const Indices& i) {
    const PrimExpr scaled = widen(x(i)) * call.real("scale", 1);
    return cast(x.dtype(), listed.empty() ? scaled : scaled + bias(i[1]));
  };
  return expr::compute(x.shape(), element, "scaled");
}

/// `border` is left, top, right and bottom. Any `scale` is a height and a width, and replaces the last two.
expr::Tensor crop(Call& call) {
  expr::Tensor x = input_of_rank(call, 0, 4);
  const std::vector<std::int64_t> border = call.integers("border"), scale = call.integers("scale");
  if (border.size() != 4) fail(ErrorKind::value, "border has {} values, expected 4", border.size());
  if (!scale.empty() && scale.size() != 2)
    fail(ErrorKind::value, "scale has {} values, expected 2", scale.size());
  constexpr std::string_view what = "the part to keep is not inside the image";
  for (const int axis : {2, 3}) {
    const Dim size = x.shape()[axis], start = as_size(call, border[3 - axis], what);
    const Dim length = as_size(call, scale.empty() ? size - start - border[5 - axis] : scale[axis - 2], what);
    call.shape_env.require_le(start + length, size, what);
    x = slice_axis(x, axis, start, length);
  }
  return x;
}

}  // namespace

void define_experimental(Table& table) {
  const auto row = [](std::string_view type, std::string_view ports, std::string_view attributes) {
    return Row{.type = type, .since = 1, .ports = ports, .attributes = attributes, .is_experimental = true};
  };
  using X = const PrimExpr&;
  const auto add = [&](const Row& named, PrimExpr (*function)(const Call&, X)) {
    table.add(named, [function](Call& call) {
      return map(float_input(call, 0), [&](X x) { return cast(x.dtype(), function(call, widen(x))); }, "y");
    });
  };
  add(row("Affine", "X -> Y", "alpha beta"),
      [](const Call& call, X x) { return x * call.real("alpha", 1) + call.real("beta", 0); });
  add(row("ParametricSoftplus", "X -> Y", "alpha beta"),
      [](const Call& call, X x) { return softplus(x * call.real("beta")) * call.real("alpha"); });
  add(row("Scale", "input -> output", "scale"),
      [](const Call& call, X x) { return x * call.real("scale", 1); });
  add(row("ScaledTanh", "input -> output", "alpha beta"),
      [](const Call& call, X x) { return tanh(x * call.real("beta")) * call.real("alpha"); });
  table.add(row("Crop", "input -> output", "border scale"), crop);
  table.add(row("ImageScaler", "input -> output", "bias scale"), scale_image);
  for (const char* type : {"MemcpyFromHost", "MemcpyToHost"})
    table.add(row(type, "X -> Y", ""), [](Call& call) { return call.input(0); });
}

}  // namespace tensorkiln::ops
