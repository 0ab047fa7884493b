// The operators of the domain "ge": Graph Engine's ports and attributes, mostly over ONNX's definitions.
#include <algorithm>
#include <cmath>

#include "graph/conversion.h"
#include "ops/common.h"
#include "ops/contraction.h"
#include "ops/dtype_codes.h"
#include "ops/registry.h"
#include "ops/softmax.h"
#include "ops/views.h"
#include "ops/window.h"
#include "tensor/format.h"

namespace tensorkiln::ops {
namespace {

using Integers = std::vector<std::int64_t>;

/// The ONNX opset that these delegate to.
constexpr int opset = 21;

/// Runs `compute` as an operator with other inputs and attributes. Its errors still name the call's ports.
Tensors call_with(Call& call, Tensors inputs, Attributes attributes, FunctionRef<Tensors(Call&)> compute) {
  graph::Definition labels;
  for (std::size_t i = 0; i < inputs.size(); ++i) labels.inputs.push_back({call.label(i)});
  const graph::Operator op{.definition = std::make_shared<const graph::Definition>(std::move(labels)),
                           .version = opset,
                           .outputs = std::vector(call.output_count(), TensorDesc{.name = "y"}),
                           .attributes = std::move(attributes)};
  Call inner(op, std::move(inputs), call.shape_env, call.scope);
  return compute(inner);
}

Tensors onnx(Call& call, const std::string& type, Tensors inputs, Attributes attributes = {}) {
  return call_with(call, std::move(inputs), std::move(attributes), registry().find("", type, opset)->compute);
}

Integers required_list(const Call& call, std::string_view name) {
  call.require_attribute(name);
  return call.integers(name);
}

/// Adds any bias, input 2, along an axis. A sum of narrow integers stays int32, as in Graph Engine.
expr::Tensor finish(Call& call, const expr::Tensor& sums, int axis) {
  if (call.has_input(3) || call.integer("offset_x", 0) != 0) {
    fail(ErrorKind::unsupported, "offset_w and offset_x are not supported");
  }
  const DType dtype = is_float(sums.dtype()) ? call.input(0).dtype() : sums.dtype();
  if (call.has_input(2) && call.input(2).dtype() != dtype && call.input(2).dtype() != sums.dtype()) {
    fail(ErrorKind::type, "bias must have the result's dtype, {}", dtype_name(dtype));
  }
  return add_bias(call, sums, 2, axis, dtype);
}

expr::Tensor product_of(Call& call, std::string_view first_flag, std::string_view second_flag) {
  shared_dtype(call, 0, 2);
  const auto operand = [&](std::size_t input, std::string_view flag) {
    const expr::Tensor& x = input_of_least_rank(call, input, 2);
    return call.flag(flag) ? transpose_matrices(x) : x;
  };
  const expr::Tensor sums = matmul(call, operand(0, first_flag), operand(1, second_flag));
  return finish(call, sums, sums.rank() - 1);
}

/// Adapts an image operator's data_format to NCHW, the only layout that ONNX defines.
class Images {
 public:
  Images(const Call& call, bool last_by_default)
      : call_(call),
        channels_last_((last_by_default ? call.choice("data_format", {"NHWC", "NCHW"})
                                        : call.choice("data_format", {"NCHW", "NHWC"})) == "NHWC") {}

  bool channels_last() const { return channels_last_; }
  expr::Tensor input() const {
    const expr::Tensor& x = input_of_rank(call_, 0, 4);
    return channels_last_ ? transpose(x, {0, 3, 1, 2}) : x;
  }
  expr::Tensor output(const expr::Tensor& y) const { return channels_last_ ? transpose(y, {0, 2, 3, 1}) : y; }

  /// The entries for H and W, from an attribute that has one for each axis.
  Integers spatial(std::string_view name) const {
    const Integers all = required_list(call_, name);
    if (all.size() != 4 || all[0] != 1 || all[channels_last_ ? 3 : 1] != 1) {
      fail(ErrorKind::value, "{} is {}, expected {} for the format {}", name, Attribute(all).str(),
           channels_last_ ? "[1, H, W, 1]" : "[1, 1, H, W]", channels_last_ ? "NHWC" : "NCHW");
    }
    return channels_last_ ? Integers{all[1], all[2]} : Integers{all[2], all[3]};
  }

  /// ONNX's attributes for the strides and for a padding: SAME, VALID, or else that of `pads`.
  Attributes window(std::string_view padding) const {
    Attributes attributes = {{"strides", spatial("strides")}, {strict_window, true}};
    const Integers pads = call_.has("pads") ? call_.integers("pads") : Integers(4);
    if (padding == "SAME" || pads == Integers(4, -1)) {
      attributes["auto_pad"] = "SAME_UPPER";
    } else if (padding != "VALID") {
      if (pads.size() != 4)
        fail(ErrorKind::value, "pads is {}, expected [top, bottom, left, right]", Attribute(pads).str());
      attributes["pads"] = Integers{pads[0], pads[2], pads[1], pads[3]};
    }
    return attributes;
  }

 private:
  const Call& call_;
  bool channels_last_;
};

expr::Tensor conv2d(Call& call) {
  shared_dtype(call, 0, 2);
  const Images images(call, true);
  const std::string_view order = images.channels_last()
                                     ? call.choice("filter_format", {"HWCN", "NCHW", "NHWC"})
                                     : call.choice("filter_format", {"NCHW", "HWCN", "NHWC"});
  const expr::Tensor& filter = input_of_rank(call, 1, 4);
  const expr::Tensor w =
      order == "NCHW" ? filter : transpose(filter, order == "HWCN" ? Axes{3, 2, 0, 1} : Axes{0, 3, 1, 2});
  const expr::Tensor x = images.input();
  const std::int64_t groups = positive_attribute(call, "groups", 1);
  call.shape_env.require_equal(
      x.shape()[1], w.shape()[1] * groups,
      fmt::format("the channels of x, read as {}, are not those of filter, read as {}, times groups",
                  images.channels_last() ? "NHWC" : "NCHW", order));
  Attributes attributes = images.window(call.choice("padding", {"EXPLICIT", "SAME", "VALID"}));
  attributes["group"] = groups;
  if (call.has("dilations")) attributes["dilations"] = images.spatial("dilations");
  const Tensors sums =
      call_with(call, {x, w}, attributes, [&](Call& inner) { return Tensors{convolve(inner, x, w)}; });
  return images.output(finish(call, sums[0], 1));
}

expr::Tensor pool(Call& call, const Images& images, const std::string& type, Attributes attributes) {
  attributes["kernel_shape"] = images.spatial("ksize");
  return images.output(onnx(call, type, {images.input()}, std::move(attributes))[0]);
}

expr::Tensor max_pool_v3(Call& call) {
  const Images images(call, false);
  if (call.flag("global_pooling")) return images.output(onnx(call, "GlobalMaxPool", {images.input()})[0]);
  const std::string_view padding = call.choice("padding_mode", {"CALCULATED", "SAME", "VALID"});
  Attributes attributes = images.window(padding);
  attributes["ceil_mode"] = padding == "CALCULATED" && call.flag("ceil_mode");
  return pool(call, images, "MaxPool", std::move(attributes));
}

expr::Tensor bias_add(Call& call) {
  shared_dtype(call);
  const expr::Tensor& x = input_of_least_rank(call, 0, 2);
  const int axis = call.choice("data_format", {"NHWC", "NCHW"}) == "NHWC" ? x.rank() - 1 : 1;
  const expr::Tensor& bias = input_of_shape(call, 1, Shape{x.shape()[axis]});
  return expr::compute(x.shape(), [&](const Indices& i) { return x(i) + bias(i[axis]); }, "y");
}

expr::Tensor softmax(Call& call) {
  const expr::Tensor& x = float_input(call, 0);
  Axes axes = to_axes(call.has("axes") ? call.integers("axes") : Integers{-1}, x.rank());
  std::ranges::sort(axes);
  return softmax_over(x, axes);
}

Tensors concat_d(Call& call) {
  // N is not checked at its default, which much code leaves unset.
  if (const std::int64_t count = call.integer("N", 1); count != 1 && count != std::ssize(call.inputs())) {
    fail(ErrorKind::value, "N is {}, but there are {} inputs", count, call.inputs().size());
  }
  return onnx(call, "Concat", call.inputs(), {{"axis", call.integer("concat_dim")}});
}

Tensors split_d(Call& call) {
  if (std::cmp_not_equal(call.integer("num_split"), call.output_count())) {
    fail(ErrorKind::value, "num_split is {}, but there are {} outputs", call.integer("num_split"),
         call.output_count());
  }
  return onnx(call, "Split", call.inputs(), {{"axis", call.integer("split_dim")}});
}

expr::Tensor trans_data(Call& call) {
  expr::Tensor x = call.input(0);
  const TensorDesc source =
      graph::conversion_source(call.attributes(), {.shape = x.shape(), .dtype = x.dtype()});
  const Shape plain = plain_shape(source), origin(plain.size());
  const PrimExpr zero = expr::make_constant(x.dtype(), 0);
  const auto axes = [](const Integers& order) { return Axes(order.begin(), order.end()); };

  const Tiling from(source.format, plain, is_blocked(source.format) ? x.shape().back().value() : 0);
  for (std::size_t i = 0; i < from.stored.size(); ++i) {
    call.shape_env.require_equal(x.shape()[i], from.stored[i],
                                 "src does not have the shape that origin_shape gives");
  }
  x = reshape(call, transpose(reshape(call, x, from.permuted), axes(from.inverse_order)), from.padded);
  x = view(x, plain, [](const Indices& i) { return i; }, "plain");

  const Tiling to(format_from_name(call.text("dst_format")), plain, block_size(x.dtype()));
  return reshape(call, transpose(reshape(call, embed(x, to.padded, origin, zero), to.split), axes(to.order)),
                 to.stored);
}

/// A list of slopes has one for each channel. Any other shape broadcasts.
expr::Tensor prelu(Call& call) {
  const expr::Tensor& x = float_input(call, 0);
  const bool channels_last = call.choice("data_format", {"NCHW", "NHWC"}) == "NHWC" && x.rank() == 4;
  expr::Tensor weight = call.input(1);
  if (weight.rank() == 1 && x.rank() > 2 && !channels_last)
    weight = reshape(call, weight, joined(weight.shape(), Shape(x.rank() - 2, 1)));
  return onnx(call, "PRelu", {x, weight})[0];
}

expr::Tensor leaky_relu(Call& call) {
  if (call.has("alpha") && call.has("negative_slope"))
    fail(ErrorKind::value, "alpha and negative_slope are two names for one slope, and both are given");
  const double slope = call.real("negative_slope", call.real("alpha", 0));
  return delegate(call, "LeakyRelu", {float_input(call, 0)}, {{"alpha", slope}});
}

/// Applies `function` to a float input, in float32 or wider, and rounds once.
expr::Tensor map_floats(const Call& call, FunctionRef<PrimExpr(const PrimExpr&)> function) {
  return map(
      float_input(call, 0), [&](const PrimExpr& x) { return cast(x.dtype(), function(widen(x))); }, "y");
}

// Exp and Log are Caffe's: they take `shift + scale * x`, in any base.

PrimExpr scaled_and_shifted(const Call& call, const PrimExpr& x) {
  return x * call.real("scale", 1) + call.real("shift", 0);
}

double log_of_base(const Call& call) {
  const double base = call.real("base", -1);
  if (base != -1 && !(base > 0))
    fail(ErrorKind::value, "base is {}, expected a positive one or -1 for e", base);
  return base == -1 ? 1 : std::log(base);
}

expr::Tensor elu(Call& call) {
  return map_floats(call, [&](const PrimExpr& x) {
    const PrimExpr negative = apply(Op::expm1, {x * call.real("input_scale", 1)}) * call.real("alpha", 1);
    return select(lt(x, 0), negative, x) * call.real("scale", 1);
  });
}

/// A function that adds a row to the table in the domain "ge".
auto adder(Table& table) {
  return [&table](std::string_view type, std::string_view ports, std::string_view attributes, auto compute,
                  std::string_view limits = "") {
    table.add({type, 1, ports, attributes, limits, graph::ge_domain}, compute);
  };
}

/// The operators that a user's REG_OP may declare. They are listed one by one, because ONNX's operator of the
/// same name often differs: its Mod, Slice, Where, Pad and many more read the same inputs in another way.
void define_namesakes(Table& table) {
  const auto add = adder(table);
  const auto same = [](const char* type) {
    return [type](Call& call) { return delegate(call, type, call.inputs()); };
  };
  const auto same_for_floats = [](const char* type) {
    return [type](Call& call) {
      float_input(call, 0);
      return delegate(call, type, call.inputs(), call.attributes());
    };
  };
  for (const char* type : {"Abs", "Identity", "Neg", "Sign"}) add(type, "x -> y", "", same(type));
  for (const char* type : {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Greater", "Less", "Pow"})
    add(type, "x1 x2 -> y", "", same(type));
  add("Tile", "x multiples -> y", "", same("Tile"));
  for (const char* type : {"Acos",  "Acosh", "Asin",  "Asinh", "Atan",      "Atanh",    "Ceil", "Cos",
                           "Cosh",  "Erf",   "Expm1", "Floor", "HardSwish", "Log1p",    "Mish", "Reciprocal",
                           "Round", "Selu",  "Sin",   "Sinh",  "Softplus",  "Softsign", "Sqrt", "Tan"})
    add(type, "x -> y", "", same_for_floats(type));
  // The prototype does not say which way a quotient of integers rounds.
  add("Div", "x1 x2 -> y", "", same_for_floats("Div"), "No integers");
  add("Shrink", "input_x -> output_y", "bias lambd", same_for_floats("Shrink"));
  add("ThresholdedRelu", "x -> y", "alpha", same_for_floats("ThresholdedRelu"));

  add("Elu", "x -> y", "alpha input_scale scale", elu);
  add("Exp", "x -> y", "base scale shift", [](Call& call) {
    return map_floats(
        call, [&](const PrimExpr& x) { return exp(scaled_and_shifted(call, x) * log_of_base(call)); });
  });
  add("Log", "x -> y", "base scale shift", [](Call& call) {
    return map_floats(
        call, [&](const PrimExpr& x) { return log(scaled_and_shifted(call, x)) / log_of_base(call); });
  });
  add("HardSigmoid", "input_x -> output_y", "alpha beta", [](Call& call) {
    return delegate(call, "HardSigmoid", {float_input(call, 0)},
                    {{"alpha", call.real("alpha", 1.0F / 6)}, {"beta", call.real("beta", 0.5)}});
  });
  add("LeakyRelu", "x -> y", "alpha negative_slope", leaky_relu);
  add("PRelu", "x weight -> y", "data_format", prelu);
  add("Swish", "x -> y", "scale", [](Call& call) {
    return delegate(call, "Swish", {float_input(call, 0)}, {{"alpha", call.real("scale", 1)}});
  });
}

}  // namespace

void define_graph_engine(Table& table) {
  const auto add = adder(table);
  const auto same_as = [](const char* type) {
    return [type](Call& call) { return onnx(call, type, call.inputs()); };
  };
  for (const char* type : {"Add", "Sub", "Mul"}) add(type, "x1 x2 -> y", "", same_as(type));
  add("RealDiv", "x1 x2 -> y", "", same_as("Div"));
  for (const char* type : {"Relu", "Sigmoid", "Tanh"}) add(type, "x -> y", "", same_as(type));
  add("Relu6", "x -> y", "", [](Call& call) {
    return map(call.input(0), [](const PrimExpr& x) { return minimum(maximum(x, 0), 6); }, "y");
  });
  add("Cast", "x -> y", "dst_type",
      [](Call& call) { return cast_to(dtype_from_ge(call.integer("dst_type")), call.input(0)); });
  add("BiasAdd", "x bias -> y", "data_format", bias_add);

  const auto mat_mul = [](Call& call) { return product_of(call, "transpose_x1", "transpose_x2"); };
  add("MatMul", "x1 x2 bias? -> y", "transpose_x1 transpose_x2", mat_mul);
  add("MatMulV2", "x1 x2 bias? offset_w? -> y", "offset_x transpose_x1 transpose_x2", mat_mul, "No offsets");
  add("BatchMatMul", "x1 x2 -> y", "adj_x1 adj_x2",
      [](Call& call) { return product_of(call, "adj_x1", "adj_x2"); });

  add("Conv2D", "x filter bias? offset_w? -> y",
      "data_format dilations filter_format groups offset_x padding pads strides", conv2d, "No offsets");
  for (const auto& [type, theirs] : {std::pair("MaxPool", "MaxPool"), {"AvgPool", "AveragePool"}}) {
    add(type, "x -> y", "data_format ksize padding strides", [theirs = theirs](Call& call) {
      const Images images(call, true);
      return pool(call, images, theirs, images.window(call.choice("padding", {"VALID", "SAME"})));
    });
  }
  add("MaxPoolV3", "x -> y", "ceil_mode data_format global_pooling ksize padding_mode pads strides",
      max_pool_v3);

  add("ReduceMeanD", "x -> y", "axes keep_dims", [](Call& call) {
    return onnx(call, "ReduceMean", call.inputs(),
                {{"axes", required_list(call, "axes")}, {"keepdims", call.flag("keep_dims")}});
  });
  add("SoftmaxV2", "x -> y", "axes", softmax);

  add("Flatten", "x -> y", "axis",
      [](Call& call) { return onnx(call, "Flatten", call.inputs(), call.attributes()); });
  add(
      "Reshape", "x shape -> y", "axis num_axes",
      [](Call& call) {
        if (call.integer("axis", 0) != 0 || call.integer("num_axes", -1) != -1) {
          fail(ErrorKind::unsupported, "axis and num_axes must be 0 and -1");
        }
        return onnx(call, "Reshape", call.inputs());
      },
      "Of all the axes");
  add("TransposeD", "x -> y", "perm", [](Call& call) {
    return onnx(call, "Transpose", call.inputs(), {{"perm", required_list(call, "perm")}});
  });
  add("ConcatD", "x* -> y", "N concat_dim", concat_d);
  add("SplitD", "x -> y*", "num_split split_dim", split_d);
  add("TransData", "src -> dst", "dst_format origin_shape src_format", trans_data);
  define_namesakes(table);
}

}  // namespace tensorkiln::ops
