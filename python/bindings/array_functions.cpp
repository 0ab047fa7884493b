// The array functions.
#include <algorithm>

#include "array_bindings.h"
#include "frontends/array/promotion.h"
#include "frontends/array/shortcuts.h"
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
    if (integers && std::ranges::none_of(objects, [](nb::handle x) { return PyLong_Check(x.ptr()); })) break;
    const DType target = integers && is_inexact(array::promote(operands)) ? DType::float64 : DType::int64;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (static_cast<bool>(PyLong_Check(objects[i].ptr())) == integers)
        operands[i] = as_operand(objects[i], function, target);
    }
  }
  // A list is on no device, so it goes to that of the tensors.
  if (std::ranges::none_of(objects, is_list)) return operands;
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
Operands call_with_keywords(std::span<const nb::handle> args, nb::handle keywords) {
  if (args.empty()) fail(ErrorKind::type, "the function's name is missing");
  const std::string_view function = as_text(args[0], "name");
  Attributes options;
  std::vector<Dim> sizes;
  Operands symbolic_sizes;
  for (std::size_t i = 0; keywords.is_valid() && i < nb::borrow<nb::tuple>(keywords).size(); ++i) {
    const char* option = as_text(NB_TUPLE_GET_ITEM(keywords.ptr(), i), "keyword").data();
    const nb::handle value = args.data()[args.size() + i];  // The vectorcall protocol puts them last.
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
  Operands results = call_array_function(function, args.subspan(1), options, sizes);
  if (symbolic_sizes.empty()) return results;
  for (Operand& result : results) result = array::relying_on(result, symbolic_sizes);
  return results;
}

/// Written against the C API, since gathering the arguments into a tuple and a dict would take as long as a
/// whole small call.
template <bool GivesList>
PyObject* call(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* keywords) noexcept {
  static_assert(sizeof(nb::handle) == sizeof(PyObject*));
  try {
    const Operands results = call_with_keywords(
        {reinterpret_cast<const nb::handle*>(args), static_cast<std::size_t>(count)}, keywords);
    const auto convert = [](const Operand& result) { return to_python(result); };
    return (GivesList ? to_list(results, convert) : convert(results[0])).release().ptr();
  } catch (...) {
    set_python_error();
    return nullptr;
  }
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
  // A known exponent has a quicker formula, so tk.jit must not make it an input.
  if (function == "pow" && is_tracing() && nb::hasattr(arguments[1].type(), "_as_input"))
    return call_array_function(function, std::array<nb::handle, 2>{arguments[0], nb::float_(arguments[1])});
  Operands operands = as_operands(function, arguments);
  if (Tensor result = array::take_shortcut({function, operands, options, sizes}); result.defined()) {
    operands.resize(1);
    operands[0] = std::move(result);
    return operands;
  }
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
  const auto method = [](const char* name, auto* function) {
    return PyMethodDef{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
                       METH_FASTCALL | METH_KEYWORDS, nullptr};
  };
  static PyMethodDef calls[] = {method("_call", call<false>), method("_call_for_list", call<true>), {}};
  if (PyModule_AddFunctions(m.ptr(), calls) != 0) throw nb::python_error();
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
