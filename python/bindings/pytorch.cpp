// What the PyTorch adapter needs beyond the public interface: to build a program from a lowered graph, and to
// call one at little cost.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <xxhash.h>

#include "adapters.h"
#include "frontends/te/frontend.h"
#include "graph/graph.h"
#include "program_bindings.h"
#include "te_bindings.h"
#include "tensor/dlpack.h"
#include "tensorkiln/parallel.h"

namespace tensorkiln::python {
namespace {

/// DLPackExchangeAPI, of DLPack 1.2 and later: a library's C functions for its own tensors. Each gives 0, or
/// sets a Python exception.
struct ExchangeFunctions {
  dlpack::Version version;
  const void *older, *allocate, *export_owned;
  int (*import_owned)(dlpack::Versioned* tensor, void** object);
  int (*view)(void* object, dlpack::Array* array);
};

/// Passes PyTorch's tensors to and from programs, with no capsule and no call into Python.
class Exchange {
 public:
  explicit Exchange(nb::handle tensor_type) {
    const nb::object capsule = tensor_type.attr("__dlpack_c_exchange_api__");
    functions_ =
        static_cast<const ExchangeFunctions*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (functions_ == nullptr) throw nb::python_error();
    if (functions_->version.major != dlpack::version.major)
      fail(ErrorKind::buffer, "cannot read DLPack version {}.x", functions_->version.major);
  }

  /// Runs it on the arguments at those positions. Each result is row-major, in memory of its own.
  nb::list run(const Program& program, const nb::tuple& arguments, const nb::tuple& positions) const {
    detail::TensorList list(positions.size());
    const std::span<Tensor> inputs = list.span();
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] =
          dlpack::import_array(view(arguments, positions[i]), dlpack::read_only_flag, [](void*) {}, nullptr);
    nb::list results;
    for (const auto [name, tensor] : without_gil([&] { return program(inputs); })) {
      void* result = nullptr;
      if (functions_->import_owned(dlpack::export_versioned(tensor.contiguous(), false), &result) != 0)
        throw nb::python_error();
      results.append(nb::steal(static_cast<PyObject*>(result)));
    }
    return results;
  }

  /// A hash of the addresses of the arguments at those positions, and with `reads` of their bytes too.
  std::uint64_t fingerprint(const nb::tuple& arguments, const nb::tuple& positions, bool reads) const {
    constexpr std::size_t part = 1 << 18;
    std::vector<std::uint64_t> sums;
    std::vector<std::span<const std::byte>> pieces;
    sums.reserve(2 * positions.size());
    pieces.reserve(positions.size());
    std::size_t total = 0;
    for (const nb::handle position : positions) {
      const std::span<const std::byte> bytes = memory_of(view(arguments, position));
      sums.push_back(reinterpret_cast<std::uintptr_t>(bytes.data()));
      for (std::size_t at = 0; reads && at < bytes.size(); at += part) {
        pieces.push_back(bytes.subspan(at, std::min(part, bytes.size() - at)));
        total += pieces.back().size();
      }
    }
    const std::size_t first_sum = sums.size();
    sums.resize(first_sum + pieces.size());
    const auto hash = [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i)
        sums[first_sum + i] = XXH3_64bits(pieces[i].data(), pieces[i].size());
    };
    if (total <= part) {
      hash(0, std::ssize(pieces));
    } else {
      without_gil([&] { parallel_for(0, std::ssize(pieces), 1, hash); });
    }
    return XXH3_64bits(sums.data(), sums.size() * sizeof(std::uint64_t));
  }

 private:
  /// Valid while the tensor lives.
  dlpack::Array view(const nb::tuple& arguments, nb::handle position) const {
    const nb::object tensor = arguments[nb::cast<std::size_t>(position)];
    dlpack::Array array{};
    if (functions_->view(tensor.ptr(), &array) != 0) throw nb::python_error();
    return array;
  }

  /// From the first element to the last. PyTorch has no negative strides.
  static std::span<const std::byte> memory_of(const dlpack::Array& array) {
    std::int64_t last = 0;
    for (int axis = 0; axis < array.ndim; ++axis) {
      if (array.shape[axis] == 0) return {};
      last += (array.shape[axis] - 1) * array.strides[axis];
    }
    return {static_cast<const std::byte*>(array.data) + array.byte_offset,
            static_cast<std::size_t>(last + 1) * array.dtype.bits * array.dtype.lanes / 8};
  }

  const ExchangeFunctions* functions_;
};

/// `constants` has an array, which is copied, for some of the inputs, by position. `examples` has a shape
/// for each of the others.
Program compile_lowered(const te::Tensors& inputs, const te::Tensors& outputs,
                        const te::Tensors& requirements, const nb::dict& constants,
                        const std::vector<std::vector<std::int64_t>>& examples, const nb::dict& options) {
  std::map<std::size_t, Tensor> copies;
  for (const auto [position, array] : constants)
    copies.emplace(nb::cast<std::size_t>(position), as_tensor(array).to(Device(), {.copy = true}));
  auto graph =
      std::make_shared<graph::Graph>(*api::graph_with_constants(inputs, outputs, requirements, copies));
  for (std::size_t i = 0; i < graph->inputs.size(); ++i)
    graph->example_shapes[graph->inputs[i].desc.name] = examples.at(i);
  return compile_source(std::move(graph), as_options(options));
}

}  // namespace

void bind_pytorch(nb::module_& m) {
  nb::class_<Exchange>(m, "_Exchange")
      .def(nb::init<nb::handle>())
      .def("run", &Exchange::run)
      .def("fingerprint", &Exchange::fingerprint);
  m.def("_compile_lowered", compile_lowered);
  m.def("_as_node", [](const std::string& node, nb::handle build) {
    nb::object result;
    api::as_node(node, [&] { result = build(); });
    return result;
  });
  m.def("_make_complex", api::make_complex);
  m.def("_checked_index", [](nb::handle index, nb::handle extent, const std::string& what) {
    return api::checked_index(as_expr(index), as_expr(extent), what);
  });
  m.def("_requirement", [](nb::handle condition, const std::string& message) {
    return api::requirement(as_expr(condition), message);
  });
  m.def("_worth_saving", api::worth_saving);
  m.def("_substituted", api::substituted);
  m.def("_iterate", [](nb::handle count, const te::Tensors& initial, nb::handle step) {
    return api::iterate(as_expr(count), initial, [&](const te::Tensors& states) {
      return as_te_tensors(step(*nb::cast(states)), "a loop's states");
    });
  });
}

}  // namespace tensorkiln::python
