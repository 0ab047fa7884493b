// DLPack's Python protocol: capsules, and who frees them.
#include "tensor/dlpack.h"

#include <algorithm>

#include "base/dtype.h"
#include "tensor/tensor_impl.h"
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

/// With `freezes`, the tensor is read-only whatever the capsule says.
Tensor from_capsule(nb::handle capsule, bool freezes = false) {
  const std::uint64_t extra = freezes ? dlpack::read_only_flag : 0;
  if (auto* managed = contents<dlpack::Versioned>(capsule.ptr())) {
    if (managed->version.major != dlpack::version.major) {
      fail(ErrorKind::buffer, "from_dlpack: cannot read DLPack version {}.{}, only {}.x",
           managed->version.major, managed->version.minor, dlpack::version.major);
    }
    return consume(capsule, managed, managed->flags | extra);
  }
  if (auto* managed = contents<dlpack::Legacy>(capsule.ptr())) return consume(capsule, managed, extra);
  fail(ErrorKind::buffer, "from_dlpack: expected a DLPack capsule that has not been used, got {}",
       nb::repr(capsule).c_str());
}

/// Whether it is a PyTorch tensor that requires gradients, at a time when none are recorded.
bool has_idle_gradient(nb::handle producer) {
  return nb::getattr(producer, "requires_grad", nb::none()).is(Py_True) &&
         nb::module_::import_("torch").attr("is_grad_enabled")().is(Py_False);
}

/// Calls `__dlpack__`. A producer that is too old for a keyword raises TypeError, and is asked with fewer.
nb::object request_capsule(nb::handle producer, std::optional<bool> copy, std::optional<Device> device = {}) {
  const bool is_pytorch = nb::hasattr(producer, "is_neg");
  if (is_pytorch && has_idle_gradient(producer))
    return request_capsule(producer.attr("detach")(), copy, device);
  // PyTorch exports a lazily negated tensor without the negation.
  if (is_pytorch && producer.attr("is_neg")().is(Py_True))
    fail(ErrorKind::buffer, "cannot share a tensor whose negative bit is set: use its resolve_neg()");
  const nb::object method = producer.attr("__dlpack__");
  nb::dict wishes;
  if (copy) wishes["copy"] = *copy;
  if (device) {
    const dlpack::DeviceId id = dlpack::device_id(*device);
    wishes["dl_device"] = nb::make_tuple(id.type, id.index);
  }
  while (true) {
    try {
      // None is CUDA's default stream, which is ours. Left out, it means no stream at all to PyTorch.
      return method(nb::arg("stream") = nb::none(),
                    nb::arg("max_version") = nb::make_tuple(dlpack::version.major, dlpack::version.minor),
                    **wishes);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
    }
    if (wishes.empty()) return method();
    wishes.clear();
  }
}

/// Null if the producer refuses, which the standard lets it signal with either of two exceptions.
nb::object try_request(nb::handle producer, std::optional<bool> copy, std::optional<Device> device = {}) {
  try {
    return request_capsule(producer, copy, device);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError) && !error.matches(PyExc_ValueError)) throw;
    return {};
  }
}

/// Calls `import`, and rethrows the producer's exceptions as tk.Error.
template <typename Import>
auto importing(nb::handle producer, Import import) {
  try {
    return import();
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, fmt::format("cannot share this {}", class_of(producer)));
  }
}

bool is_flagged_as_copy(nb::handle capsule) {
  const auto* managed = contents<dlpack::Versioned>(capsule.ptr());
  return managed != nullptr && managed->version.major == dlpack::version.major &&
         (managed->flags & dlpack::copied_flag) != 0;
}

struct Imported {
  Tensor tensor;
  bool is_copy = false;  ///< Whether the producer says that it made one.
};

Imported from_producer(nb::handle producer, std::optional<bool> copy, std::optional<Device> device) {
  // No producer can make memory in our OpenCL context.
  if (device && device->type() == DeviceType::opencl) device.reset();
  const nb::object capsule = importing(producer, [&] {
    if (!device || copy == false) return request_capsule(producer, copy, device);
    // If the producer cannot move it to the device, import it where it is and copy it here.
    const nb::object moved = try_request(producer, copy, device);
    return moved.is_valid() ? moved : request_capsule(producer, copy);
  });
  const bool is_copy = is_flagged_as_copy(capsule);
  if (copy == false && is_copy)
    fail(ErrorKind::buffer, "cannot share this {}: it gives only a copy of its memory", class_of(producer));
  return {from_capsule(capsule), is_copy};
}

bool has_negative_stride(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    if (tensor.strides()[axis] < 0 && tensor.shape()[axis] > 1 && tensor.numel() != 0) return true;
  }
  return false;
}

/// The protocol does not name the consumer, so this looks for it among the callers.
bool is_asked_by_pytorch() {
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame.is_valid() && !frame.is_none(); frame = frame.attr("f_back")) {
    if (frame.attr("f_globals").attr("get")("__name__").equal(nb::str("torch.utils.dlpack"))) return true;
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

/// From True, False or None.
std::optional<bool> as_copy(nb::handle copy) {
  return copy.is_none() ? std::nullopt : std::optional(static_cast<bool>(nb::bool_(copy)));
}

/// Copies if asked to or if the device differs.
Tensor moved(const Tensor& tensor, Device device, std::optional<bool> copy) {
  if (copy == false && device != tensor.device()) {
    fail(ErrorKind::buffer, "copy=False, but going from {} to {} needs a copy", tensor.device().str(),
         device.str());
  }
  return convert(tensor, device, tensor.dtype(), {.copy = copy == true});
}

nb::object export_capsule(const Tensor& self, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                          nb::handle copy) {
  const Device device = requested_device(self, dl_device);
  const dlpack::Stream consumer = requested_stream(device, stream);
  // A consumer of 1.0 would overlook the flag that says how elements of less than a byte are stored.
  const std::vector<std::int64_t> least = {1, bit_width(self.dtype()) < 8 ? 1 : 0};
  const bool versioned = !max_version.is_none() && as_pair(max_version, "max_version") >= least;
  const Tensor tensor = moved(self, device, as_copy(copy));
  // PyTorch has no negative strides, and up to release 2.12 it aborts the process on meeting one.
  if (has_negative_stride(tensor) && is_asked_by_pytorch())
    fail(ErrorKind::buffer, "PyTorch cannot share a reversed view: give it the view's contiguous()");
  const auto lend = [&](auto export_tensor) {
    const ReleaseGil release(!impl_of(tensor).is_direct());
    return export_tensor();
  };
  if (!versioned) return make_capsule(lend([&] { return dlpack::export_legacy(tensor, consumer); }));
  return make_capsule(
      lend([&] { return dlpack::export_versioned(tensor, !tensor.is_same(self), consumer); }));
}

/// NumPy's own `__dlpack__` lacks the types of ml_dtypes.
Tensor import_numpy(nb::handle array, std::optional<bool> copy) {
  if (copy != false) return as_tensor(array);
  try {
    return from_numpy(array, false);
  } catch (const Error& error) {
    fail(error.kind() == ErrorKind::value ? ErrorKind::buffer : error.kind(), "{}", error.what());
  }
}

Tensor import_any(nb::handle x, nb::handle device_name, nb::handle copy_flag) {
  const std::optional<bool> copy = as_copy(copy_flag);
  const auto device = device_name.is_none() ? std::nullopt : std::optional(as_device(device_name));
  const bool is_foreign = held_tensor(x) == nullptr && nb::hasattr(x, "__dlpack__");
  const auto [tensor, is_copy] = is_numpy(x)                     ? Imported{import_numpy(x, copy)}
                                 : PyCapsule_CheckExact(x.ptr()) ? Imported{from_capsule(x)}
                                 : is_foreign                    ? from_producer(x, copy, device)
                                                                 : Imported{as_tensor(x)};
  const bool is_done = copy == true && is_copy && !tensor.is_read_only();
  return moved(tensor, device.value_or(tensor.device()), is_done ? std::nullopt : copy);
}

}  // namespace

Tensor from_dlpack(nb::handle producer, bool may_copy) {
  if (!may_copy) return from_producer(producer, false, {}).tensor;
  return importing(producer, [&] {
    // A legacy capsule has no flag, so a refusal may be the only sign of a copy.
    const nb::object shared = try_request(producer, false);
    if (shared.is_valid()) return from_capsule(shared, is_flagged_as_copy(shared));
    return from_capsule(request_capsule(producer, {}), true);
  });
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
        "A tensor of a DLPack producer or capsule, whose memory it shares if it can, and keeps alive.\n\n"
        "With `copy=True` it is always a copy. With `copy=False`, what cannot be shared is a BufferError.");
}

}  // namespace tensorkiln::python
