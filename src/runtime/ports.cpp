#include "runtime/ports.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "tensor/format.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::runtime {
namespace {

using Role = prepared::Axis::Role;

/// A program on any device takes tensors on the CPU too, and copies them.
void check_type(std::string_view role, const TensorDesc& port, Device device, const Tensor& tensor) {
  if (const Device given = tensor.device(); !given.is_cpu() && given != device) {
    fail(ErrorKind::value,
         "{0} '{1}' is on {2}, expected {3}: move it with .to(\"{3}\"), or compile with device=\"{2}\"", role,
         port.name, given.str(), device.str());
  }
  if (tensor.dtype() != port.dtype) {
    fail(ErrorKind::type, "{} '{}' has dtype {}, expected {}", role, port.name, dtype_name(tensor.dtype()),
         dtype_name(port.dtype));
  }
  if (tensor.shape().size() != port.shape.size()) {
    fail(ErrorKind::value, "{} '{}' has rank {} (shape {}), expected rank {} (shape {})", role, port.name,
         tensor.ndim(), list_text(tensor.shape()), port.shape.size(), to_string(port.shape));
  }
}

/// Conservative test for self-overlap: false only if each axis's stride exceeds the span of all those with
/// smaller strides.
bool may_repeat_elements(const Tensor& tensor) {
  if (tensor.is_contiguous() || tensor.numel() == 0) return false;
  const auto shape = tensor.shape(), strides = tensor.strides();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t stride = std::abs(strides[axis]);
    std::int64_t span = 0;
    for (std::size_t other = 0; other < shape.size(); ++other) {
      const std::int64_t step = std::abs(strides[other]);
      if (other != axis && step <= stride) span += step * (shape[other] - 1);
    }
    if (shape[axis] > 1 && stride <= span) return true;
  }
  return false;
}

std::vector<std::intptr_t> sorted_addresses(const Tensor& tensor) {
  std::vector<std::intptr_t> addresses{reinterpret_cast<std::intptr_t>(impl_of(tensor).data)};
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    const std::int64_t step = tensor.stride(axis) * itemsize(tensor.dtype());
    const std::size_t count = addresses.size();
    for (std::int64_t i = 1; step != 0 && i < tensor.size(axis); ++i) {
      for (std::size_t j = 0; j < count; ++j) addresses.push_back(addresses[j] + i * step);
    }
  }
  std::ranges::sort(addresses);
  return addresses;
}

/// Exact, so that interleaved views of one array, such as its two halves by column, are allowed.
bool share_memory(const Tensor& a, const Tensor& b) {
  if (!may_overlap(a, b)) return false;
  if (a.is_contiguous() && b.is_contiguous()) return true;
  const std::vector<std::intptr_t> xs = sorted_addresses(a), ys = sorted_addresses(b);
  for (auto x = xs.begin(), y = ys.begin(); x != xs.end() && y != ys.end();) {
    if (*x + itemsize(a.dtype()) <= *y) {
      ++x;
    } else if (*y + itemsize(b.dtype()) <= *x) {
      ++y;
    } else {
      return true;
    }
  }
  return false;
}

const std::int64_t* strides_of(const ArrayWithCapacity& array, int axis, AxisArray& strides) {
  AxisArray sizes;
  std::ranges::copy(array.shape, sizes.begin());
  sizes[axis] += array.spare_capacity;
  return contiguous_strides(std::span(sizes).first(array.shape.size()), strides).data();
}

}  // namespace

std::string describe_wrong_size(const Plan& plan, const TensorDesc& port, IntList shape, std::size_t axis,
                                std::int64_t expected) {
  std::string reason;
  if (const Dim& size = port.shape[axis]; !size.is_constant()) {
    const auto binder = std::ranges::find_if(plan.inputs, [&](const Plan::Input& input) {
      return std::ranges::count(input.desc.shape, size) > 0;
    });
    reason = fmt::format(", since input '{}' has {} = {}", binder->desc.name, size.str(), expected);
  }
  return fmt::format("input '{}' has shape {}, expected {}: axis {} is {} but must be {}{}", port.name,
                     list_text(shape), to_string(port.shape), axis, shape[axis], expected, reason);
}

std::vector<std::size_t> ports_named(const Plan& plan, std::span<const std::string> names) {
  std::vector<std::size_t> ports;
  for (std::size_t port = 0; port < plan.inputs.size(); ++port) {
    if (std::ranges::count(names, plan.inputs[port].desc.name) > 0) ports.push_back(port);
  }
  return ports;
}

const Tensor& chosen_input(const Plan& plan, std::span<const Tensor> inputs, std::size_t port) {
  if (inputs[port].defined()) return inputs[port];
  const Plan::Input& input = plan.inputs[port];
  if (!input.default_value.defined()) {
    fail(ErrorKind::value, "input '{}' is missing, expected {}", input.desc.name, input.desc.str());
  }
  return input.default_value;
}

void bind_inputs(const Plan& plan, const prepared::Prepared& prepared, std::span<const Tensor> inputs,
                 std::int64_t* values) {
  if (inputs.size() != plan.inputs.size()) {
    fail(ErrorKind::type, "the program takes {} inputs, but got {}", plan.inputs.size(), inputs.size());
  }
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    const TensorDesc& desc = plan.inputs[port].desc;
    const Tensor& input = chosen_input(plan, inputs, port);
    check_type("input", desc, plan.device, input);
    const auto shape = input.shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto [slot, role] = prepared.inputs[port][axis];
      if (role == Role::binds) values[slot] = shape[axis];
      if (values[slot] != shape[axis])
        throw Error(ErrorKind::value, describe_wrong_size(plan, desc, shape, axis, values[slot]));
    }
  }
}

void check_destinations(const Plan& plan, const prepared::Prepared& prepared, std::span<const Tensor> inputs,
                        std::span<const Tensor> destinations, std::span<std::int64_t> ranges) {
  TK_ASSERT(destinations.size() == plan.outputs.size());
  // A decoder has a hundred ports, so most pairs are told apart by ranges that are worked out once.
  const auto note = [&](std::size_t port, const Tensor& tensor) {
    const Extent extent = extent_of(tensor);
    const auto start = reinterpret_cast<std::int64_t>(impl_of(tensor).data);
    ranges[2 * port] = start + extent.first;
    ranges[2 * port + 1] = start + extent.last;
  };
  const auto may_meet = [&](std::size_t a, std::size_t b) {
    return ranges[2 * a] < ranges[2 * b + 1] && ranges[2 * b] < ranges[2 * a + 1];
  };
  if (std::ranges::none_of(destinations, &Tensor::defined)) return;
  for (std::size_t i = 0; i < inputs.size(); ++i) note(i, chosen_input(plan, inputs, i));
  for (std::size_t port = 0; port < destinations.size(); ++port) {
    const Tensor& destination = destinations[port];
    if (!destination.defined()) continue;
    const std::string& name = plan.outputs[port].name;
    check_type("the buffer for output", plan.outputs[port], plan.device, destination);
    if (destination.is_read_only()) fail(ErrorKind::value, "the buffer for output '{}' is read-only", name);
    if (may_repeat_elements(destination)) {
      fail(ErrorKind::value, "the buffer for output '{}' may overlap itself: shape {}, strides {}", name,
           list_text(destination.shape()), list_text(destination.strides()));
    }
    const std::optional<prepared::UpdatePort>& update_port = prepared.update_ports[inputs.size() + port];
    note(inputs.size() + port, destination);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!may_meet(inputs.size() + port, i)) continue;
      const Tensor& input = chosen_input(plan, inputs, i);
      if (update_port && update_port->input == i && extends_in_place(destination, input, update_port->axis))
        continue;
      if (share_memory(destination, input)) {
        fail(ErrorKind::value, "the buffer for output '{}' overlaps input '{}'", name,
             plan.inputs[i].desc.name);
      }
    }
    for (std::size_t i = 0; i < port; ++i) {
      if (destinations[i].defined() && may_meet(inputs.size() + port, inputs.size() + i) &&
          share_memory(destination, destinations[i])) {
        fail(ErrorKind::value, "the buffers for outputs '{}' and '{}' overlap", plan.outputs[i].name, name);
      }
    }
  }
}

Tensor fit_destination(const TensorDesc& output, std::span<const prepared::Axis> axes, IntList shape,
                       const Tensor& destination) {
  Tensor result = destination;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const std::int64_t capacity = destination.shape()[axis];
    if (capacity == shape[axis]) continue;
    if (capacity < shape[axis] || axes[axis].role != Role::capacity) {
      fail(ErrorKind::value, "the buffer for output '{}' has shape {}, but the result has shape {}",
           output.name, list_text(destination.shape()), list_text(shape));
    }
    result = result.slice(static_cast<int>(axis), 0, shape[axis]);
  }
  return result;
}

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
    // An original shape that depends on data is not known here.
    if (std::ranges::all_of(desc.origin_shape, &Dim::is_constant))
      results[port] = with_format_of(desc, results[port]);
  }
}

std::optional<std::int64_t> spare_capacity_of(const Tensor& tensor, int axis) {
  if (tensor.is_contiguous()) return 0;
  std::int64_t expected = 1, spare_capacity = 0;
  bool is_measured = false;
  for (int k = tensor.ndim() - 1; k >= 0; --k) {
    const std::int64_t size = tensor.shape()[k], stride = tensor.strides()[k];
    if (size == 1) continue;
    if (k < axis && !std::exchange(is_measured, true)) {
      const std::int64_t step = expected / std::max<std::int64_t>(tensor.shape()[axis], 1);
      if (step == 0 || stride < expected || stride % step != 0) return std::nullopt;
      spare_capacity = (stride - expected) / step;
      expected = stride;
    }
    if (stride != expected) return std::nullopt;
    expected *= size;
  }
  return spare_capacity;
}

bool extends_in_place(const Tensor& whole, const Tensor& prefix, int axis) {
  if (whole.device() != prefix.device() || impl_of(whole).data != impl_of(prefix).data) return false;
  for (int k = 0; k < whole.ndim(); ++k) {
    if (k != axis && whole.shape()[k] != prefix.shape()[k]) return false;
    if (prefix.shape()[k] > 1 && whole.strides()[k] != prefix.strides()[k]) return false;
  }
  return true;
}

void update(const ArrayWithCapacity& output, const ArrayWithCapacity& input, const NewRows& rows, DType dtype,
            FunctionRef<void(IntList, const StridedArray&, const StridedArray&)> copy) {
  const int axis = rows.axis;
  AxisArray sizes, to, from, fresh;
  std::ranges::copy(output.shape, sizes.begin());
  const std::span part = std::span(sizes).first(output.shape.size());
  part[axis] = rows.length;
  contiguous_strides(part, fresh);
  strides_of(output, axis, to);
  strides_of(input, axis, from);
  if (rows.starts != 1) part[0] = 1;

  const std::int64_t total = output.shape[axis], held = std::min(input.shape[axis], total);
  for (std::int64_t i = 0; i < rows.starts; ++i) {
    // The output's rows from `first` to `end`, from a source whose row 0 is the output's row `origin`.
    const auto copy_rows = [&](std::int64_t first, std::int64_t end, std::byte* source,
                               const AxisArray& strides, std::int64_t origin) {
      if (first >= end) return;
      part[axis] = end - first;
      copy(part, {output.data + (i * to[0] + first * to[axis]) * itemsize(dtype), to.data(), dtype},
           {source + (i * strides[0] + (first - origin) * strides[axis]) * itemsize(dtype), strides.data(),
            dtype});
    };
    const std::int64_t start = std::clamp(rows.start(i), -rows.length, total),
                       first = std::max<std::int64_t>(start, 0), end = std::min(start + rows.length, total);
    if (output.data != input.data) {
      std::uint64_t zero = 0;
      copy_rows(0, std::min(first, held), input.data, from, 0);
      copy_rows(end, total, rows.pads ? reinterpret_cast<std::byte*>(&zero) : input.data,
                rows.pads ? AxisArray{} : from, 0);
    }
    if (rows.data != nullptr) copy_rows(first, end, rows.data, fresh, start);
  }
}

}  // namespace tensorkiln::runtime
