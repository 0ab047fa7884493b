// Devices, and the process's threads and memory.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <climits>

#include "bindings.h"
#include "tensorkiln/threads.h"

namespace tensorkiln::python {
namespace {

bool equals(Device device, nb::handle other) {
  try {
    return as_device(other) == device;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Device as_device(nb::handle object) {
  if (nb::isinstance<Device>(object)) return nb::cast<Device>(object);
  return as_text(object, "device");
}

void bind_devices(nb::module_& m) {
  nb::class_<Device>(m, "Device", "A device that is present, such as 'cpu'. It equals its name.",
                     nb::is_final())
      .def(
          "__init__", [](Device* self, nb::handle name) { new (self) Device(as_device(name)); },
          nb::arg("name"))
      .def_prop_ro("type", [](Device self) { return self.str().substr(0, self.str().find(':')); })
      .def_prop_ro("index", &Device::index)
      .def("__str__", &Device::str)
      .def("__repr__", [](Device self) { return "Device('" + self.str() + "')"; })
      .def("__reduce__",
           [](Device self) { return nb::make_tuple(nb::type<Device>(), nb::make_tuple(self.str())); })
      .def("__hash__", [](Device self) { return nb::hash(nb::cast(self.str())); })
      .def("__eq__", equals, nb::arg().none())
      .attr("__module__") = "tensorkiln";

  m.def("devices", devices, "The devices present, the CPU first.");
  m.def("empty_cache", empty_cache,
        "Returns to the system the freed buffers that were being kept for reuse.");
  m.def("get_num_threads", get_num_threads, "The size of the thread pool.");
  m.def(
      "set_num_threads",
      [](nb::handle count) {
        const std::int64_t value = as_integer(count, "set_num_threads");
        if (value < INT_MIN || value > INT_MAX)
          fail(ErrorKind::value, "set_num_threads: {} is out of range", value);
        set_num_threads(static_cast<int>(value));
      },
      nb::arg("count").none(), "Sizes the one thread pool, the calling thread included.");
}

}  // namespace tensorkiln::python
