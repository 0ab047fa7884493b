// The arguments of tensorkiln/ops.h, as the operands and keywords that Python passes.
#include "frontends/te/handles.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::detail {

Attributes to_attributes(const ReduceOptions& options) {
  Attributes attributes = {{"keepdims", options.keepdims}, {"correction", options.correction}};
  if (options.axis) attributes["axis"] = *options.axis;
  if (options.dtype) attributes["dtype"] = std::string(dtype_name(*options.dtype));
  return attributes;
}

Attributes to_attributes(const CumulativeOptions& options) {
  Attributes attributes = {{"axis", options.axis}, {"include_initial", options.include_initial}};
  if (options.dtype) attributes["dtype"] = std::string(dtype_name(*options.dtype));
  return attributes;
}

Attributes to_attributes(const CreationOptions& options, Attributes others) {
  others["device"] = options.device.str();
  if (options.dtype) others["dtype"] = std::string(dtype_name(*options.dtype));
  return others;
}

Attributes to_attributes(const ConvOptions& options) {
  return {{"stride", options.stride},
          {"padding", options.padding},
          {"dilation", options.dilation},
          {"groups", options.groups}};
}

Attributes to_attributes(const Integers& kernel_size, const PoolOptions& options) {
  return {{"kernel_size", kernel_size},     {"stride", options.stride},
          {"padding", options.padding},     {"dilation", options.dilation},
          {"ceil_mode", options.ceil_mode}, {"count_include_pad", options.count_include_pad}};
}

Operand transform(std::string_view name, const Operand& x, const fft::Options& options) {
  return call_function(name, {x}, {{"axis", options.axis}, {"norm", options.norm}},
                       options.n ? DimList{*options.n} : DimList())[0];
}

Operand transform(std::string_view name, const Operand& x, const fft::AxesOptions& options) {
  Attributes attributes = {{"norm", options.norm}};
  if (options.axes) attributes["axes"] = *options.axes;
  return call_function(name, {x}, attributes, DimList(options.s))[0];
}

Operand to_operand(const te::PrimExpr& number) {
  if (!api::is_weak(number)) return api::as_tensor(number);
  return Operand(api::as_tensor(number.astype(api::unwrap(number).dtype()))).weak();
}

}  // namespace tensorkiln::detail
