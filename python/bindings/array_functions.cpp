// The array functions.
#include <algorithm>

#include "array_bindings.h"
#include "frontends/array/promotion.h"
#include "te_bindings.h"
#include "tensor_bindings.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::python {
namespace {

using array::Operands;

/// Converts numbers last, when the other operands show whether a huge integer should become a float.
Operands as_operands(std::string_view function, std::span<const nb::handle> objects) {
  Operands operands(objects.size());
  for (const bool integers : {false, true}) {
    const DType target = integers && is_inexact(array::promote(operands)) ? DType::float64 : DType::int64;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (static_cast<bool>(PyLong_Check(objects[i].ptr())) == integers)
        operands[i] = as_operand(objects[i], function, target);
    }
  }
  // A list is on no device, so it goes to that of the tensors.
  const auto remote = std::ranges::find_if(
      operands, [](const Operand& x) { return x.tensor().defined() && !x.tensor().device().is_cpu(); });
  for (std::size_t i = 0; remote != operands.end() && i < objects.size(); ++i) {
    if (const Tensor list = operands[i].tensor(); is_list(objects[i]))
      operands[i] = convert(list, remote->tensor().device(), list.dtype());
  }
  return operands;
}

/// The keywords `device`, `dtype` and `sizes` are of their own types, and the others are attributes. One that
/// is None is left out, but for `sizes`.
Operands call_with_keywords(const nb::str& name, const nb::args& args, const nb::kwargs& kwargs) {
  const std::string_view function = as_text(name, "name");
  Attributes options;
  std::vector<Dim> sizes;
  Operands symbolic_sizes;
  for (const auto [key, value] : kwargs) {
    const char* option = as_text(key, "keyword").data();
    if (value.is_none() && option != std::string_view("sizes")) continue;
    try {
      if (option == std::string_view("sizes")) {
        const bool is_many =
            is_list(value) || (is_array(value) ? as_tensor(value).ndim() > 0
                                               : PySequence_Check(value.ptr()) != 0 && !is_symbolic(value));
        for (const nb::handle size : is_many ? nb::tuple(value) : nb::make_tuple(value)) {
          sizes.push_back(as_dim(size, "a size"));
          if (!sizes.back().is_constant()) symbolic_sizes.push_back(as_operand(size, function));
        }
      } else if (option == std::string_view("dtype")) {
        options[option] = std::string(dtype_name(as_dtype(value)));
      } else if (option == std::string_view("device")) {
        // A traced result ignores the device, so that need not exist on this machine.
        options[option] = nb::isinstance<nb::str>(value) ? as_string(value, option) : as_device(value).str();
      } else {
        options[option] = PyLong_Check(value.ptr()) ? as_integer(value, option) : as_attribute(value, option);
      }
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", function, error.what());
    }
  }
  Operands results =
      call_array_function(function, std::vector<nb::handle>(args.begin(), args.end()), options, sizes);
  for (Operand& result : results) result = array::relying_on(result, symbolic_sizes);
  return results;
}

void bind_dtype_functions(nb::module_& m) {
  m.def(
      "_can_cast", [](nb::handle from, nb::handle to) { return can_cast(as_dtype(from), as_dtype(to)); },
      nb::arg().none(), nb::arg().none());
  m.def(
      "_isdtype",
      [](nb::handle dtype, nb::handle kind) {
        const DType given = as_dtype(dtype);
        const std::optional<DType> one = find_dtype(kind);
        return one ? given == one : isdtype(given, as_text(kind, "isdtype: kind"));
      },
      nb::arg().none(), nb::arg().none());
  m.def(
      "_finfo",
      [](nb::handle dtype) {
        const FloatInfo info = finfo(as_dtype(dtype));
        return nb::make_tuple(info.bits, info.eps, info.max, info.min, info.smallest_normal, info.dtype);
      },
      nb::arg().none());
  m.def(
      "_iinfo",
      [](nb::handle dtype) {
        const IntegerInfo info = iinfo(as_dtype(dtype));
        return nb::make_tuple(info.bits, info.max, info.min, info.dtype);
      },
      nb::arg().none());
}

}  // namespace

Operands call_array_function(std::string_view function, std::span<const nb::handle> arguments,
                             const Attributes& options, std::span<const Dim> sizes) {
  std::vector<nb::handle> objects(arguments.begin(), arguments.end());
  nb::object exponent;
  // A known exponent has a quicker formula, so tk.jit must not make it an input.
  if (function == "pow" && !is_array(objects[1]) && nb::hasattr(objects[1].type(), "_as_input"))
    objects[1] = exponent = nb::float_(objects[1]);
  Operands operands = as_operands(function, objects);
  const ReleaseGil released;
  return detail::call_function(function, std::move(operands), options, sizes);
}

void bind_array_functions(nb::module_& m) {
  bind_dtype_functions(m);
  m.def("_broadcast_shapes", [](const nb::args& args) {
    std::vector<Integers> shapes;
    for (const nb::handle shape : args) shapes.emplace_back(as_integers(shape, "broadcast_shapes"));
    return to_tuple(broadcast_shapes(shapes));
  });
  m.def("_call", [](const nb::str& name, const nb::args& args, const nb::kwargs& kwargs) {
    return to_python(call_with_keywords(name, args, kwargs)[0]);
  });
  m.def("_call_for_list", [](const nb::str& name, const nb::args& args, const nb::kwargs& kwargs) {
    return to_list(call_with_keywords(name, args, kwargs),
                   [](const Operand& result) { return to_python(result); });
  });
  m.def(
      "result_type",
      [](const nb::args& args) {
        if (args.empty()) fail(ErrorKind::value, "result_type: there must be at least one array or dtype");
        Operands operands;
        for (const nb::handle arg : args) {
          const bool is_value = !nb::isinstance<nb::str>(arg) && is_array_operand(arg);
          operands.push_back(is_value ? as_operand(arg, "result_type") : Operand(empty({0}, as_dtype(arg))));
        }
        return array::promote(operands);
      },
      "The dtype that arithmetic on these arrays, dtypes and numbers promotes to.");
}

}  // namespace tensorkiln::python
