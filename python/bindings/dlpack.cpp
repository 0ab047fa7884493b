// DLPack's Python protocol: capsules, and who frees them.
#include "core/dlpack.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/tensor_impl.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

template <typename Managed>
constexpr bool is_versioned = std::is_same_v<Managed, dlpack::Versioned>;
template <typename Managed>
constexpr const char* fresh_name = is_versioned<Managed> ? "dltensor_versioned" : "dltensor";
template <typename Managed>
constexpr const char* used_name = is_versioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

/// Null unless this is such a capsule, not yet consumed.
template <typename Managed>
Managed* contents(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, fresh_name<Managed>) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, fresh_name<Managed>));
}

template <typename Managed>
void run_deleter(void* pointer) {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
}

template <typename Managed>
nb::object make_capsule(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, fresh_name<Managed>,
                                    [](PyObject* self) { run_deleter<Managed>(contents<Managed>(self)); });
  if (capsule == nullptr) run_deleter<Managed>(managed);
  return checked(capsule);
}

template <typename Managed>
Tensor consume(nb::handle capsule, Managed* managed, std::uint64_t flags) {
  // Not every producer's deleter takes the GIL for itself, or survives the interpreter.
  const auto release = [](void* pointer) { call_with_gil(run_deleter<Managed>, pointer); };
  Tensor tensor = dlpack::import_array(managed->array, flags, release, managed);
  PyCapsule_SetName(capsule.ptr(), used_name<Managed>);
  return tensor;
}

Tensor from_capsule(nb::handle capsule) {
  if (auto* managed = contents<dlpack::Versioned>(capsule.ptr())) {
    if (managed->version.major != dlpack::version.major) {
      fail(ErrorKind::buffer, "from_dlpack: cannot read DLPack version {}.{}, only {}.x",
           managed->version.major, managed->version.minor, dlpack::version.major);
    }
    return consume(capsule, managed, managed->flags);
  }
  if (auto* managed = contents<dlpack::Legacy>(capsule.ptr())) return consume(capsule, managed, 0);
  fail(ErrorKind::buffer, "from_dlpack: expected a DLPack capsule that has not been used, got {}",
       nb::repr(capsule).c_str());
}

nb::object request_capsule(nb::handle producer) {
  const nb::object method = producer.attr("__dlpack__");
  try {
    // None is CUDA's default stream, which is ours. Left out, it means no stream at all to PyTorch.
    return method(nb::arg("stream") = nb::none(),
                  nb::arg("max_version") = nb::make_tuple(dlpack::version.major, dlpack::version.minor));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method();  // A producer from before 1.0.
}

bool has_negative_stride(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    if (tensor.strides()[axis] < 0 && tensor.shape()[axis] > 1 && tensor.numel() != 0) return true;
  }
  return false;
}

std::vector<std::int64_t> as_pair(nb::handle object, const char* what) {
  std::vector<std::int64_t> pair = as_integers(object, what);
  if (pair.size() != 2) fail(ErrorKind::type, "{}: expected two integers, got {}", what, pair.size());
  return pair;
}

Device requested_device(const Tensor& tensor, nb::handle dl_device) {
  if (dl_device.is_none()) return tensor.device();
  const std::vector<std::int64_t> wanted = as_pair(dl_device, "dl_device");
  const auto narrow = [](std::int64_t x) {
    return static_cast<std::int32_t>(std::clamp<std::int64_t>(x, -1, INT32_MAX));
  };
  return dlpack::device_for({narrow(wanted[0]), narrow(wanted[1])});
}

dlpack::Stream requested_stream(Device device, nb::handle stream) {
  if (stream.is_none()) return dlpack::default_stream;
  const dlpack::Stream number = as_integer(stream, "stream");
  if (number == dlpack::unknown_stream) return number;
  if (device.type() != DeviceType::cuda) {
    fail(ErrorKind::buffer, "__dlpack__: {} has no streams, but got stream={}",
         device.is_cpu() ? "the CPU" : device.str(), number);
  }
  if (number > 0) return number;
  fail(ErrorKind::buffer,
       "__dlpack__: got stream={}, expected a stream's address, 1 or None for the default stream, 2 "
       "for the thread's, or -1 for none",
       number);
}

/// Copies if asked to or if the device differs. `copy` is True, False or None.
Tensor moved(const Tensor& tensor, Device device, nb::handle copy, bool by_default) {
  const bool must_copy = copy.is_none() ? by_default : static_cast<bool>(nb::bool_(copy));
  if (!copy.is_none() && !must_copy && device != tensor.device()) {
    fail(ErrorKind::buffer, "copy=False, but going from {} to {} needs a copy", tensor.device().str(),
         device.str());
  }
  return convert(tensor, device, tensor.dtype(), {.copy = must_copy});
}

nb::object export_capsule(const Tensor& self, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                          nb::handle copy) {
  const Device device = requested_device(self, dl_device);
  const dlpack::Stream consumer = requested_stream(device, stream);
  // A consumer of 1.0 would overlook the flag that says how elements of less than a byte are stored.
  const std::vector<std::int64_t> least = {1, bit_width(self.dtype()) < 8 ? 1 : 0};
  const bool versioned = !max_version.is_none() && as_pair(max_version, "max_version") >= least;
  // Some PyTorch releases abort on a negative stride.
  const Tensor tensor = moved(self, device, copy, has_negative_stride(self));
  const auto lend = [&](auto export_tensor) {
    const ReleaseGil release(!impl_of(tensor).is_direct());
    return export_tensor();
  };
  if (!versioned) return make_capsule(lend([&] { return dlpack::export_legacy(tensor, consumer); }));
  return make_capsule(
      lend([&] { return dlpack::export_versioned(tensor, !tensor.is_same(self), consumer); }));
}

Tensor import_any(nb::handle x, nb::handle device, nb::handle copy) {
  const Tensor tensor = is_numpy(x)                     ? from_numpy(x, static_cast<bool>(nb::bool_(copy)))
                        : PyCapsule_CheckExact(x.ptr()) ? from_capsule(x)
                                                        : as_tensor(x);
  return moved(tensor, device.is_none() ? tensor.device() : as_device(device), copy, false);
}

}  // namespace

Tensor from_dlpack(nb::handle object) {
  nb::object capsule;
  try {
    // PyTorch exports a lazily negated tensor without the negation.
    if (nb::hasattr(object, "is_neg") && object.attr("is_neg")().is(Py_True)) {
      fail(ErrorKind::buffer, "cannot share a tensor whose negative bit is set: use its resolve_neg()");
    }
    capsule = request_capsule(object);
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, fmt::format("cannot share this {}", class_of(object)));
  }
  return from_capsule(capsule);
}

void bind_dlpack(nb::module_& m) {
  def_method("__dlpack__", export_capsule, nb::kw_only(), nb::arg("stream") = nb::none(),
             nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(),
             nb::arg("copy") = nb::none());
  def_method("__dlpack_device__", [](const Tensor& self) {
    const dlpack::DeviceId id = dlpack::device_id(self.device());
    return nb::make_tuple(id.type, id.index);
  });
  m.def("from_dlpack", import_any, nb::arg("x").none(), nb::kw_only(), nb::arg("device") = nb::none(),
        nb::arg("copy") = nb::none(),
        "A tensor that shares the memory of a DLPack producer or capsule, and keeps it alive.");
}

}  // namespace tensorkiln::python
