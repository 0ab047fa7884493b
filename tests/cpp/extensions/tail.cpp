// An extension for the tests to load.
#include <tensorkiln/extension.h>

TENSORKILN_EXTENSION(m) {
  m.def("unused", [] { return 1; });
  m.def_op(
      "test", "Tail", [](const tk::TensorDesc& x) { return tk::TensorDesc{{x.shape.at(0) - 1}, x.dtype}; },
      [](const tk::Tensor& x, const tk::Tensor& y) { y.copy_from(x.slice(0, 1, x.size(0))); });
}
