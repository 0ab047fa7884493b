#include "runtime/formats.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/ports.h"
#include "tensor/format.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::runtime {

void check_formats(const Plan& plan, std::span<const Tensor> inputs) {
  for (std::size_t port = 0; port < std::min(inputs.size(), plan.inputs.size()); ++port) {
    const TensorDesc& desc = plan.inputs[port].desc;
    if (desc.format == Format::ND || !inputs[port].defined()) continue;
    if (const auto& given = impl_of(inputs[port]).formatted; given && given->format != desc.format) {
      fail(ErrorKind::value, "input '{}' is in the format {}, expected {}; to_format converts it", desc.name,
           format_name(given->format), format_name(desc.format));
    }
  }
}

void apply_formats(const Plan& plan, std::span<const Tensor> inputs, std::span<Tensor> results) {
  for (std::size_t port = 0; port < results.size(); ++port) {
    if (plan.outputs[port].format == Format::ND) continue;
    Substitution sizes;
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      const Shape& shape = plan.inputs[input].desc.shape;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (!shape[axis].is_constant())
          sizes.emplace_back(shape[axis], chosen_input(plan, inputs, input).shape()[axis]);
      }
    }
    TensorDesc desc = plan.outputs[port];
    for (Dim& size : desc.origin_shape) size = substitute(size, sizes);
    // An origin that depends on data is not known here.
    if (std::ranges::all_of(desc.origin_shape, &Dim::is_constant))
      results[port] = with_format_of(desc, results[port]);
  }
}

}  // namespace tensorkiln::runtime
