#include "runtime/run.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/zero_divisor.h"
#include "os/cancellation.h"
#include "os/float_mode.h"
#include "os/thread_pool.h"
#include "runtime/ports.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::runtime {

std::optional<Error> Run::execute(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const ThreadLimit limit(threads_);
  const FloatMode mode;
  bind_inputs(plan_, prepared_, inputs, workspace_.values.data());
  check_destinations(plan_, prepared_, inputs, outputs, workspace_.integers);
  inputs_ = inputs;
  destinations_ = outputs;
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    workspace_.bases[port] = place_input(port, chosen_input(plan_, inputs, port));
  }
  perform(prepared_.steps);
  if (failed_assumption_) return failed_assumption_;
  for (std::size_t port = 0; port < outputs.size(); ++port) finish_output(port);
  std::ranges::move(workspace_.results, outputs.begin());
  return std::nullopt;
}

bool Run::takes_in_place(std::size_t port, const Tensor& tensor, bool is_reachable) const {
  const std::optional<prepared::UpdatePort>& update_port = prepared_.update_ports[port];
  if (!update_port) return is_reachable && tensor.is_contiguous();
  if (port >= inputs_.size() && !is_placing_update_) {
    // This branch computes the whole output, and may read the input meanwhile.
    return is_reachable && tensor.is_contiguous() &&
           !extends_in_place(tensor, chosen_input(plan_, inputs_, update_port->input), update_port->axis);
  }
  const std::optional<std::int64_t> spare_capacity =
      is_reachable ? spare_capacity_of(tensor, update_port->axis) : std::nullopt;
  value(update_port->spare_capacity) = spare_capacity.value_or(0);
  return spare_capacity.has_value();
}

void Run::finish_output(std::size_t port) {
  const Tensor& result = workspace_.results[port];
  TK_ASSERT(result.defined());
  std::byte* const written = workspace_.bases[plan_.inputs.size() + port];
  if (written == impl_of(result).data) return;
  AxisArray strides;
  StridedArray source{written, contiguous_strides(result.shape(), strides).data(), result.dtype()};
  const std::optional<prepared::UpdatePort>& update_port = prepared_.update_ports[plan_.inputs.size() + port];
  const Tensor prefix = update_port ? chosen_input(plan_, inputs_, update_port->input) : Tensor();
  if (!update_port || !update_port->always_appends || !extends_in_place(result, prefix, update_port->axis))
    return deliver(result, source);
  const std::int64_t length = prefix.size(update_port->axis);
  source.data += length * strides[update_port->axis] * itemsize(result.dtype());
  deliver(result.slice(update_port->axis, length, INT64_MAX), source);
}

void Run::perform(const prepared::Block& block) {
  for (const prepared::Step& step : block) {
    evaluate(step.values);
    std::visit([this](const auto& action) { perform(action); }, step.action);
    if (failed_assumption_) return;
  }
}

void Run::perform(const prepared::AllocateOutput& step) {
  const std::span shape(workspace_.integers.data(), step.axes.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = value(step.axes[axis].slot);
  const TensorDesc& desc = plan_.outputs[step.index];
  Tensor& result = workspace_.results[step.index];
  if (const Tensor& destination = destinations_[step.index]; destination.defined()) {
    result = fit_destination(desc, step.axes, shape, destination);
  } else {
    try {
      result = empty(shape, desc.dtype, plan_.device);
    } catch (const Error& error) {
      fail(error.kind(), "output '{}': {}", desc.name, error.what());
    }
  }
  const std::size_t port = plan_.inputs.size() + step.index;
  is_placing_update_ = step.is_updated;
  workspace_.bases[port] = place_output(port, result);
}

void Run::perform(const prepared::AllocateSegment& step) {
  workspace_.bases[step.base] = place_segment(step);
}

void Run::perform(const prepared::Check& step) {
  if (value(step.condition) != 0) return;
  evaluate(step.message);
  std::string message;
  auto hole = step.holes.begin();
  for (const auto& part : step.guard->message) {
    const std::string* text = std::get_if<std::string>(&part);
    message += text != nullptr ? *text : std::to_string(value(*hole++));
  }
  if (step.guard->kind != ErrorKind::unsupported) throw Error(step.guard->kind, message);
  failed_assumption_.emplace(step.guard->kind, message);
}

void Run::perform(const prepared::CheckSize& step) {
  if (value(step.slot) >= 0) return;
  fail(ErrorKind::value, "{} would have a negative size: {} is {}", step.owner, step.size.str(),
       value(step.slot));
}

void Run::perform(const prepared::Launch& step) {
  if (value(step.chunks) > 0) launch(step);
}

void Run::fail_check(const std::string& check, std::int64_t index, std::int64_t extent) {
  if (extent == zero_divisor) fail(ErrorKind::value, "{}", zero_divisor_message(check));
  fail(ErrorKind::index, "index {} is out of range for {}, which has size {}", index, check, extent);
}

void Run::perform(const prepared::HostCall& step) {
  const std::span arguments(workspace_.operands.data(), step.operands.size());
  std::int64_t* sizes = workspace_.integers.data();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto& [address, dtype, shape] = step.operands[i];
    arguments[i] = {pointer(address), dtype, {sizes, shape.size()}};
    for (const Slot size : shape) *sizes++ = value(size);
  }
  if (profile_ == nullptr) return call(step, arguments);
  flush();
  const auto start = Profile::Clock::now();
  call(step, arguments);
  std::int64_t bytes = 0;
  for (const kernels::Argument& argument : arguments)
    bytes += checked_numel(argument.shape, argument.dtype) * itemsize(argument.dtype);
  profile_->record(*step.source, start, Profile::Clock::now(), bytes);
}

void Run::invoke(const prepared::HostCall& step, std::span<const kernels::Argument> arguments) {
  poll_cancellation();
  const std::size_t inputs = step.source->inputs.size();
  const kernels::Generators::Use drawing(generators_, step.source->origin);
  try {
    step.kernel(arguments.first(inputs), arguments.subspan(inputs), step.source->attributes);
  } catch (const Error& error) {
    fail(error.kind(), "{} (node '{}')", error.what(), step.source->origin);
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::memory, "out of memory for working space (node '{}')", step.source->origin);
  }
}

void Run::perform(const prepared::Bind& step) {
  std::int64_t& symbol = value(step.symbol);
  const std::string& name = as_atom(step.source->symbol)->name;
  symbol = read_integer(pointer(step.element), step.dtype);
  if (symbol >= 0) return;
  if (step.dtype == DType::uint64) {
    fail(ErrorKind::overflow, "'{}' is {}, which overflows int64", name, static_cast<std::uint64_t>(symbol));
  }
  if (range_of(step.source->symbol).low >= 0) {
    fail(ErrorKind::value, "the size '{}' is {}, but a size cannot be negative", name, symbol);
  }
}

void Run::perform(const prepared::Copy& step) {
  std::byte* const from = pointer(step.from);
  std::byte* const to = pointer(step.to);
  const std::int64_t bytes = value(step.bytes);
  if (bytes != 0 && from != to) copy_bytes(to, from, bytes);
}

void Run::perform(const prepared::Assign& step) {
  for (std::size_t i = 0; i < step.values.size(); ++i) workspace_.integers[i] = value(step.values[i]);
  for (std::size_t i = 0; i < step.values.size(); ++i) value(step.symbols[i]) = workspace_.integers[i];
}

void Run::perform(const prepared::Swap& step) {
  swap_segments(step.first, step.second);
  std::swap(workspace_.bases[step.first_base], workspace_.bases[step.second_base]);
}

void Run::perform(const prepared::Update& step) {
  const runtime::Update& source = *step.source;
  const Tensor& result = workspace_.results[source.output];
  const auto array = [&](std::size_t port, const Tensor& tensor) {
    return ArrayWithCapacity{workspace_.bases[port], tensor.shape(),
                             value(prepared_.update_ports[port].value().spare_capacity)};
  };
  const Tensor& input = chosen_input(plan_, inputs_, source.input);
  const auto start = [&](std::int64_t i) {
    return source.starts < 0 ? input.size(source.axis)
                             : read_integer(pointer(step.starts) + i * sizeof(std::int64_t), DType::int64);
  };
  update(array(plan_.inputs.size() + source.output, result), array(source.input, input),
         {step.rows ? pointer(*step.rows) : nullptr, value(step.row_count), source.axis,
          value(step.start_count), start, source.pads},
         result.dtype(), [this](const auto&... arguments) { copy_array(arguments...); });
}

void Run::perform(const prepared::If& step) {
  perform(value(step.condition) != 0 ? step.if_true : step.if_false);
}

void Run::perform(const prepared::Loop& step) {
  flush();
  for (value(step.counter) = 0;; ++value(step.counter)) {
    evaluate(step.test);
    if (value(step.counter) >= value(step.limit) || value(step.condition) == 0) return;
    perform(step.body);
    if (failed_assumption_) return;
    flush();
    poll_cancellation();
  }
}

}  // namespace tensorkiln::runtime
