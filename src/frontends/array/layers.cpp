// Products, and the layers of neural networks.
#include <algorithm>

#include "expr/complex.h"
#include "frontends/array/common.h"
#include "ops/views.h"
#include "ops/window.h"

namespace tensorkiln::array {
namespace {

void settle_all(Request& request) { settle(request.operands, promote(request.operands)); }

Operands call_product(Request& request) {
  settle_all(request);
  return {request.compute(request.options)};
}

Formula product_by(const char* type) {
  return [type](Call& call) {
    const DType dtype = promote(call.inputs());
    // A product of truths is whether any term is true.
    const Tensors operands = inputs_as(call, dtype == DType::bool_ ? DType::float32 : dtype);
    return ops::cast_to(dtype, use_operator(call, type, operands, call.attributes()));
  };
}

/// One side of a contraction.
struct Factor {
  Factor(Operand operand, const Ints& axes) : x(std::move(operand)), summed(ops::to_axes(axes, rank_of(x))) {
    const Shape shape = shape_of(x);
    for (const int axis : summed) summed_sizes.push_back(shape[axis]);
    for (int axis = 0; axis < rank_of(x); ++axis) {
      if (ops::contains(summed, axis)) continue;
      kept.push_back(axis);
      kept_sizes.push_back(shape[axis]);
    }
  }

  Operand as_matrix(bool is_left) const {
    Ints order(kept.begin(), kept.end());
    order.insert(is_left ? order.end() : order.begin(), summed.begin(), summed.end());
    const Dim outer = product(kept_sizes), inner = product(summed_sizes);
    return reshaped(invoke("permute_dims", {x}, {{"axes", order}}),
                    is_left ? Shape{outer, inner} : Shape{inner, outer});
  }

  Operand x;
  ops::Axes summed, kept;
  Shape summed_sizes, kept_sizes;
};

Operands tensordot(Request& request) {
  settle_all(request);
  if (!request.has("axes") && !request.has("axes1")) fail(ErrorKind::type, "axes is missing");
  Ints left_axes = request.integers("axes1"), right_axes = request.integers("axes2");
  const auto count = request.get<std::int64_t>("axes", 0);
  if (count < 0 || count > std::min(request.rank(), rank_of(request.operands[1])))
    fail(ErrorKind::value, "axes is {}, expected from 0 to the lower of the two ranks", count);
  for (std::int64_t k = 0; k < count; ++k) {
    left_axes.push_back(k - count);
    right_axes.push_back(k);
  }
  if (left_axes.size() != right_axes.size()) fail(ErrorKind::value, "the two lists of axes differ in length");
  const Factor left(request.operands[0], left_axes), right(request.operands[1], right_axes);
  std::vector<Guard> guards;
  for (std::size_t k = 0; k < left_axes.size(); ++k) {
    const Dim &a = left.summed_sizes[k], &b = right.summed_sizes[k];
    guards.push_back({is_equal(a, b), {"tensordot: axes to contract have the sizes ", a, " and ", b}});
  }
  const Operand matrix = invoke("matmul", {guarded(left.as_matrix(true), guards), right.as_matrix(false)});
  return {reshaped(matrix, ops::joined(left.kept_sizes, right.kept_sizes))};
}

Operands call_vecdot(Request& request) {
  return {request.compute({{"axis", request.get<std::int64_t>("axis", -1)}})};
}

expr::Tensor vecdot(Call& call) {
  const DType dtype = promote(call.inputs());
  Tensors x = inputs_as(call, dtype == DType::bool_ ? DType::float32 : dtype);
  for (expr::Tensor& side : x)
    side = ops::move_axis(side, ops::to_axis(call.integer("axis"), side.rank()), side.rank() - 1);
  call.shape_env.require_equal(x[0].shape().back(), x[1].shape().back(), "the vectors differ in length");
  if (is_complex(dtype)) x[0] = ops::map(x[0], [](const PrimExpr& z) { return expr::conj(z); }, "conjugate");
  return ops::cast_to(dtype, use_operator(call, "Einsum", x, {{"equation", "...i,...i->..."}}));
}

// Layer normalisation

Operands call_layer_norm(Request& request) {
  settle_all(request);
  const Shape shape = shape_of(request.operands[0]);
  const auto agree = [](const Dim& a, const Dim& b) {
    return a == b || !a.is_constant() || !b.is_constant();
  };
  Shape row(request.sizes.begin(), request.sizes.end());
  if (row.empty() && request.operands[1].defined()) row = shape_of(request.operands[1]);
  if (row.empty() && !shape.empty()) row = {shape.back()};
  const std::size_t count = row.size();
  if (count == 0 || count > shape.size() || !std::ranges::equal(std::span(shape).last(count), row, agree))
    fail(ErrorKind::value, "normalized_shape is {}, which is not the end of the input's shape",
         to_string(row));

  Attributes attributes = {{"epsilon", request.get("eps", 1e-5)}, {"axis", -1}};
  const auto is_row = [&](const Operand& x) { return !x.defined() || std::ranges::equal(shape_of(x), row); };
  if (!request.is_traced() && is_row(request.operands[1]) && is_row(request.operands[2])) {
    const std::int64_t rows = product(std::span(shape).first(shape.size() - count)).value(),
                       columns = product(row).value();
    const auto flat = [&](const Operand& x) {
      return x.defined() ? x.tensor().reshape({columns}) : Tensor();
    };
    const Tensor& x = request.tensor();
    if (auto result = request.try_rearranged(
            {{x.reshape({rows, columns}), flat(request.operands[1]), flat(request.operands[2])},
             attributes,
             Ints(x.shape().begin(), x.shape().end())}))
      return {std::move(*result)};
  }
  attributes["axis"] = -std::ssize(row);
  return {request.compute(std::move(attributes))};
}

expr::Tensor layer_norm(Call& call) {
  const DType dtype = for_quotients(promote(call.inputs()));
  const ops::Dims row = ops::Dims(call.input(0).shape()).last(-call.integer("axis"));
  for (const std::size_t parameter : {1, 2}) {
    if (call.has_input(parameter)) ops::input_of_shape(call, parameter, row);
  }
  Tensors inputs = inputs_as(call, dtype);
  if (!inputs[1].defined()) inputs[1] = ops::filled({}, expr::make_constant(dtype, 1));
  return use_operator(call, "LayerNormalization", inputs, call.attributes());
}

// Windows

/// An option with one value for both of height and width, or one for each.
Ints pair_of(const Request& request, std::string_view option, std::int64_t least, const Ints& otherwise) {
  Ints values = request.integers(option);
  if (values.empty()) values = otherwise;
  if (values.size() == 1) values.push_back(values[0]);
  if (values.size() != 2 || std::ranges::min(values) < least) {
    fail(ErrorKind::value, "{} is {}, expected one or two integers of at least {}", option,
         to_string(Shape(values.begin(), values.end())), least);
  }
  return values;
}

Ints pads_of(const Request& request) {
  const Ints padding = pair_of(request, "padding", 0, {0});
  return {padding[0], padding[1], padding[0], padding[1]};
}

Operands call_conv(Request& request) {
  settle_all(request);
  const auto groups = request.get<std::int64_t>("groups", 1);
  if (groups < 1) fail(ErrorKind::value, "groups is {}, expected at least 1", groups);
  Attributes attributes = {{"strides", pair_of(request, "stride", 1, {1})},
                           {"dilations", pair_of(request, "dilation", 1, {1})},
                           {"group", groups}};
  const std::string* mode =
      request.has("padding") ? request.options.find("padding")->second.get_if<std::string>() : nullptr;
  if (mode == nullptr) {
    attributes["pads"] = pads_of(request);
  } else if (*mode == "same" || *mode == "valid") {
    attributes["auto_pad"] = *mode == "same" ? "SAME_UPPER" : "VALID";
  } else {
    fail(ErrorKind::value, "padding is '{}', expected 'same', 'valid' or integers", *mode);
  }
  // A depthwise schedule needs to know that each group has one channel, and how large the window is.
  if (groups > 1 && !request.is_traced()) {
    Rearranged grouped{.attributes = attributes, .fixed = {Fixed::nothing, Fixed::shape}};
    for (const Operand& operand : request.operands) grouped.inputs.push_back(operand.tensor());
    if (auto result = request.try_rearranged(std::move(grouped))) return {std::move(*result)};
  }
  return {request.compute(std::move(attributes))};
}

Attributes window_of(const Request& request) {
  const Ints kernel = pair_of(request, "kernel_size", 1, {}), pads = pads_of(request);
  if (pads[0] > kernel[0] / 2 || pads[1] > kernel[1] / 2)
    fail(ErrorKind::value, "padding may be at most half of kernel_size");
  return {{"kernel_shape", kernel},
          {"strides", pair_of(request, "stride", 1, kernel)},
          {"pads", pads},
          {"dilations", pair_of(request, "dilation", 1, {1})},
          {"ceil_mode", request.flag("ceil_mode")}};
}

Operands call_max_pool(Request& request) { return {request.compute(window_of(request))}; }

Operands call_average_pool(Request& request) {
  Attributes attributes = window_of(request);
  attributes["count_include_pad"] = request.flag("count_include_pad", true);
  return {request.compute(std::move(attributes))};
}

/// An operator on [N, C, H, W], which also takes one image, [C, H, W].
Formula on_images(const char* type, DType (*rule)(DType)) {
  return [=](Call& call) {
    Tensors inputs = inputs_as(call, rule(promote(call.inputs())));
    const int rank = inputs[0].rank();
    if (rank != 3 && rank != 4) fail(ErrorKind::value, "input must be [N, C, H, W] or [C, H, W]");
    if (call.has_input(1)) ops::input_of_rank(call, 1, 4);
    if (call.has_input(2)) ops::input_of_shape(call, 2, Shape{inputs[1].shape()[0]});
    if (rank == 3) inputs[0] = ops::reshape(call, inputs[0], ops::joined(Shape{1}, inputs[0].shape()));
    Attributes attributes = call.attributes();
    attributes[ops::strict_window] = true;
    const expr::Tensor result = use_operator(call, type, inputs, std::move(attributes));
    return ops::reshape(call, result, Shape(result.shape().end() - rank, result.shape().end()));
  };
}

}  // namespace

void define_layers(FunctionTable& table) {
  constexpr std::string_view window =
      "auto_pad ceil_mode count_include_pad dilations group kernel_shape pads strides";
  table.add("matmul", "x1 x2", call_product, "", product_by("MatMul"));
  table.add("einsum", "operands*", call_product, "equation", product_by("Einsum"));
  table.add("tensordot", "x1 x2", tensordot);
  table.add("vecdot", "x1 x2", call_vecdot, "axis", vecdot);
  table.add("layer_norm", "input weight? bias?", call_layer_norm, "axis epsilon", layer_norm);
  table.add("conv2d", "input weight bias?", call_conv, window, on_images("Conv", unchanged));
  table.add("max_pool2d", "input", call_max_pool, window, on_images("MaxPool", unchanged));
  table.add("avg_pool2d", "input", call_average_pool, window, on_images("AveragePool", for_quotients));
}

}  // namespace tensorkiln::array
