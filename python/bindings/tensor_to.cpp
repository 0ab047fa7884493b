// The arguments of Tensor.to, which has three signatures.
#include <array>

#include "array_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

enum Parameter { other, device, dtype, non_blocking, copy };
constexpr std::array names = {"other", "device", "dtype", "non_blocking", "copy"};
using Arguments = std::array<nb::handle, names.size()>;

/// The first argument picks the signature. After None, the second one does.
std::span<const Parameter> positional_parameters(const nb::args& args, bool is_traced) {
  static constexpr std::array by_other = {other, non_blocking, copy};
  static constexpr std::array by_dtype = {dtype, non_blocking, copy};
  static constexpr std::array by_device = {device, dtype, non_blocking, copy};
  if (args.empty()) return {};
  const nb::handle first = args[0];
  if (first.is_none()) {
    if (args.size() > 1 && PyBool_Check(args[1].ptr())) return by_dtype;
    return by_device;
  }
  if (nb::isinstance<Device>(first)) return by_device;
  if (find_dtype(first)) return by_dtype;
  if (is_array(first) || nb::isinstance<te::Tensor>(first)) return by_other;
  if (!nb::isinstance<nb::str>(first)) {
    fail(ErrorKind::type, "to: expected a dtype, a device or a tensor, got {}", nb::repr(first).c_str());
  }
  // Under tracing the device is ignored, so it need not exist on this machine.
  if (is_traced && nb::cast<bool>(first.attr("lower")().attr("startswith")(nb::make_tuple("cuda", "opencl"))))
    return by_device;
  try {
    as_device(first);
  } catch (const Error& error) {
    fail(ErrorKind::value, "to: {} is not a dtype, and {}", nb::repr(first).c_str(), error.what());
  }
  return by_device;
}

Arguments bind_arguments(const nb::args& args, const nb::kwargs& kwargs, bool is_traced) {
  const std::span<const Parameter> parameters = positional_parameters(args, is_traced);
  if (args.size() > parameters.size()) {
    fail(ErrorKind::type, "to({}, ...) takes at most {} arguments, got {}", names[parameters[0]],
         parameters.size(), args.size());
  }
  Arguments given;
  for (std::size_t i = 0; i < args.size(); ++i) given[parameters[i]] = args[i];
  for (const auto [key, value] : kwargs) {
    const std::string_view name = as_text(key, "to");
    std::size_t i = 0;
    while (i < names.size() && name != names[i]) ++i;
    if (i == names.size()) fail(ErrorKind::type, "to: unexpected keyword argument '{}'", name);
    if (given[i]) fail(ErrorKind::type, "to: got two values for '{}'", name);
    given[i] = value;
  }
  return given;
}

bool flag(const Arguments& given, Parameter parameter) {
  const nb::handle value = given[parameter];
  if (!value) return false;
  if (!PyLong_Check(value.ptr()) && !is_numpy_scalar(value)) {
    fail(ErrorKind::type, "to: {} must be a bool, got {}", names[parameter], nb::repr(value).c_str());
  }
  return static_cast<bool>(nb::bool_(value));
}

}  // namespace

nb::object call_to(nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
  const bool is_traced = held_tensor(self) == nullptr;
  const Arguments given = bind_arguments(args, kwargs, is_traced);
  const auto has = [&](Parameter parameter) { return given[parameter] && !given[parameter].is_none(); };
  if (given[other] && (has(device) || has(dtype))) {
    fail(ErrorKind::type, "to: `other` gives the device and the dtype, so neither can be passed with it");
  }
  if (is_traced || (given[other] && nb::isinstance<te::Tensor>(given[other]))) {
    const Operand source = as_operand(self, "to");
    const DType target = has(dtype)
                             ? as_dtype(given[dtype])
                             : array::dtype_of_operand(has(other) ? as_operand(given[other], "to") : source);
    return target == array::dtype_of_operand(source) ? nb::borrow(self)
                                                     : to_python(array::cast(source, target));
  }
  const Tensor source = as_tensor(self);
  const Tensor model = given[other] ? as_tensor(given[other]) : source;
  Tensor result = convert(source, has(device) ? as_device(given[device]) : model.device(),
                          has(dtype) ? as_dtype(given[dtype]) : model.dtype(),
                          {.non_blocking = flag(given, non_blocking), .copy = flag(given, copy)});
  return result.is_same(source) ? nb::borrow(self) : to_python(std::move(result));
}

}  // namespace tensorkiln::python
