// Devices, and the process's threads and memory.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <climits>

#include "bindings.h"
#include "devices/nvrtc.h"
#include "tensor/copy_queue.h"
#include "tensorkiln/threads.h"

namespace tensorkiln::python {
namespace {

bool equals(Device device, nb::handle other) {
  if (nb::isinstance<Device>(other)) return nb::cast<Device>(other) == device;
  try {
    return is_name_of(as_text(other, "device"), device);
  } catch (const Error&) {
    return false;
  }
}

/// NVIDIA's packages are found beside the others, without importing them.
void offer_packages() {
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  std::vector<std::filesystem::path> directories;
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(entry)) continue;
    // The working directory is no place to look for a library.
    std::filesystem::path directory = nb::bytes(encode(entry)).c_str();
    if (directory.is_absolute()) directories.push_back(std::move(directory));
  }
  drivers::set_package_directories(std::move(directories));
}

}  // namespace

Device as_device(nb::handle object) {
  if (nb::isinstance<Device>(object)) return nb::cast<Device>(object);
  return as_text(object, "device");
}

void bind_devices(nb::module_& m) {
  offer_packages();
  // Python's handlers run before the C library's, when a copy can still take the locks that it needs.
  nb::module_::import_("os").attr("register_at_fork")(nb::arg("before") =
                                                          nb::cpp_function(finish_device_copies));

  nb::class_<Device>(m, "Device", "A device that is present, such as 'cpu'. It equals its name.",
                     nb::is_final())
      .def(
          "__init__", [](Device* self, nb::handle name) { new (self) Device(as_device(name)); },
          nb::arg("name"))
      .def_prop_ro("type", [](Device self) { return self.str().substr(0, self.str().find(':')); })
      .def_prop_ro("index", &Device::index)
      .def_prop_ro(
          "name", [](Device self) { return self.is_cpu() ? "cpu" : device_info(self).name; },
          "As its vendor gives it.")
      .def("__str__", &Device::str)
      .def("__repr__", [](Device self) { return "Device('" + self.str() + "')"; })
      .def("__reduce__",
           [](Device self) { return nb::make_tuple(nb::type<Device>(), nb::make_tuple(self.str())); })
      .def("__hash__", [](Device self) { return nb::hash(nb::cast(self.str())); })
      .def("__eq__", equals, nb::arg().none())
      .attr("__module__") = "tensorkiln";

  m.def("devices", devices, nb::call_guard<ReleaseGil>(),
        "The devices present, the CPU first. It loads their drivers.");
  m.def("empty_cache", empty_cache, nb::call_guard<ReleaseGil>(),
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
