#include "runtime/run.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/dim_terms.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/scalar_cast.h"
#include "core/strided_copy.h"
#include "core/tensor_impl.h"
#include "core/thread_pool.h"
#include "runtime/append.h"
#include "runtime/ports.h"

namespace tensorkiln::runtime {
namespace {

// Handing work to a spinning thread and hearing back takes a few cache-line transfers, about a microsecond.
// A thread is worth that only for a share of the work that is longer.
constexpr std::int64_t cycles_for_each_thread = 5'000;

// Two cache lines, since the adjacent-line prefetcher makes a pair act as one.
constexpr std::int64_t scratch_alignment = 2 * buffer_alignment;

constexpr std::int64_t copy_chunk_bytes = std::int64_t{128} << 10;

std::byte* bytes_of(const Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.raw_data()));
}

}  // namespace

void Run::execute(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const ThreadLimit limit(threads_);
  const FloatMode mode;
  bind_inputs(plan_, prepared_, inputs, workspace_.values.data());
  check_destinations(plan_, prepared_, inputs, outputs);
  inputs_ = inputs;
  destinations_ = outputs;
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    workspace_.bases[port] = contiguous_input(port, chosen_input(plan_, inputs, port));
  }
  perform(prepared_.steps);
  for (std::size_t port = 0; port < outputs.size(); ++port) finish_output(port);
  std::ranges::move(workspace_.results, outputs.begin());
}

void Run::evaluate(Tape::Range range) const {
  if (range.first != range.last) prepared_.tape.evaluate(range, workspace_.values.data());
}

bool Run::takes_in_place(std::size_t port, const Tensor& tensor) const {
  const std::optional<prepared::Room>& room = prepared_.rooms[port];
  if (!room) return tensor.is_contiguous();
  const std::optional<std::int64_t> spare = spare_room(tensor, room->axis);
  value(room->spare) = spare.value_or(0);
  return spare.has_value();
}

std::byte* Run::contiguous_input(std::size_t port, const Tensor& input) {
  if (takes_in_place(port, input)) return bytes_of(input);
  std::byte* const copy = workspace_.staging[port].reserve(input.nbytes(), "a contiguous copy of an input");
  AxisArray strides;
  strided_copy(input.shape(), {copy, contiguous_strides(input.shape(), strides).data(), input.dtype()},
               {bytes_of(input), input.strides().data(), input.dtype()});
  return copy;
}

void Run::finish_output(std::size_t port) {
  const Tensor& result = workspace_.results[port];
  TK_ASSERT(result.defined());
  if (workspace_.bases[plan_.inputs.size() + port] == bytes_of(result)) return;
  AxisArray strides;
  strided_copy(result.shape(), {bytes_of(result), result.strides().data(), result.dtype()},
               {workspace_.bases[plan_.inputs.size() + port],
                contiguous_strides(result.shape(), strides).data(), result.dtype()});
}

void Run::perform(const prepared::Block& block) {
  for (const prepared::Step& step : block) {
    evaluate(step.values);
    std::visit([this](const auto& action) { perform(action); }, step.action);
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
      result = empty(shape, desc.dtype);
    } catch (const Error& error) {
      fail(error.kind(), "output '{}': {}", desc.name, error.what());
    }
  }
  const std::size_t port = plan_.inputs.size() + step.index;
  auto* const data = static_cast<std::byte*>(result.mutable_raw_data());
  workspace_.bases[port] = takes_in_place(port, result)
                               ? data
                               : workspace_.staging[port].reserve(result.nbytes(), "a strided output");
}

void Run::perform(const prepared::AllocateSegment& step) {
  Region& region = workspace_.segments[step.index];
  workspace_.bases[step.base] = step.keeps ? region.extend(value(step.bytes), "the outputs of a loop")
                                           : region.reserve(value(step.bytes), "intermediate tensors");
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
  throw Error(step.guard->kind, message);
}

void Run::perform(const prepared::CheckSize& step) {
  if (value(step.slot) >= 0) return;
  fail(ErrorKind::value, "{} would have a negative size: {} is {}", step.owner, step.size.str(),
       value(step.slot));
}

void Run::perform(const prepared::Launch& step) {
  if (value(step.chunks) <= 0) return;
  if (profile_ == nullptr) return launch(step);
  evaluate(step.work);
  const auto start = Profile::Clock::now();
  launch(step);
  profile_->record(*step.source, start, value(step.flops), value(step.bytes));
}

void Run::launch(const prepared::Launch& step) {
  void** const buffers = workspace_.pointers.data();
  std::int64_t* const dims = workspace_.integers.data();
  for (std::size_t i = 0; i < step.buffers.size(); ++i) buffers[i] = pointer(step.buffers[i]);
  for (std::size_t i = 0; i < step.dims.size(); ++i) dims[i] = value(step.dims[i]);

  const std::int64_t chunks = value(step.chunks);
  const std::int64_t threads = std::clamp<std::int64_t>(value(step.cost) / cycles_for_each_thread, 1,
                                                        std::min<std::int64_t>(threads_, chunks));
  if (const std::int64_t bytes = value(step.scratch_bytes); bytes > workspace_.scratch_stride) {
    workspace_.scratch_stride = detail::checked_add(bytes, scratch_alignment - 1) & -scratch_alignment;
  }
  const std::int64_t stride = workspace_.scratch_stride;
  std::byte* const scratch =
      workspace_.scratch.reserve(detail::checked_multiply(stride, threads), "scratch space");

  const auto work = [&, kernel = step.kernel](std::int64_t first, std::int64_t last, int worker) {
    std::optional<FloatMode> mode;
    if (step.source->flushes_subnormals) mode.emplace(FloatMode::Subnormals::flushed);
    KernelContext context;
    const std::int32_t status = kernel(&context, buffers, dims, first, last, scratch + worker * stride);
    if (status == 0) return;
    const std::vector<std::string>& checks = step.source->checks;
    TK_ASSERT(status > 0 && status <= std::ssize(checks));
    fail(ErrorKind::index, "index {} is out of range for {}, which has size {}", context.bad_index,
         checks[status - 1], context.extent);
  };
  if (threads == 1) return work(0, chunks, 0);
  run_chunks(chunks, static_cast<int>(threads), work);
}

void Run::perform(const prepared::HostCall& step) {
  if (profile_ == nullptr) return call(step);
  const auto start = Profile::Clock::now();
  call(step);
  std::int64_t bytes = 0;
  for (const auto& [address, dtype, shape] : step.operands) {
    std::int64_t size = itemsize(dtype);
    for (const Slot extent : shape) size *= value(extent);
    bytes += size;
  }
  profile_->record(*step.source, start, bytes);
}

void Run::call(const prepared::HostCall& step) {
  const std::span arguments(workspace_.operands.data(), step.operands.size());
  std::int64_t* sizes = workspace_.integers.data();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto& [address, dtype, shape] = step.operands[i];
    arguments[i] = {pointer(address), dtype, {sizes, shape.size()}};
    for (const Slot size : shape) *sizes++ = value(size);
  }
  const std::size_t inputs = step.source->inputs.size();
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
  cast_element(step.dtype, pointer(step.element), DType::int64, &symbol);
  if (symbol >= 0) return;
  if (step.dtype == DType::uint64) {
    fail(ErrorKind::overflow, "'{}' is {}, which overflows int64", name, static_cast<std::uint64_t>(symbol));
  }
  if (range_of(step.source->symbol).low >= 0) {
    fail(ErrorKind::value, "the size '{}' is {}, but a size cannot be negative", name, symbol);
  }
}

void Run::perform(const prepared::Copy& step) {
  const std::byte* const from = pointer(step.from);
  std::byte* const to = pointer(step.to);
  const std::int64_t bytes = value(step.bytes);
  if (bytes == 0 || from == to) return;
  run_chunks((bytes - 1) / copy_chunk_bytes + 1, threads_, [&](std::int64_t first, std::int64_t last, int) {
    const std::int64_t start = first * copy_chunk_bytes, end = std::min(bytes, last * copy_chunk_bytes);
    std::memcpy(to + start, from + start, static_cast<std::size_t>(end - start));
  });
}

void Run::perform(const prepared::Assign& step) {
  for (std::size_t i = 0; i < step.values.size(); ++i) workspace_.integers[i] = value(step.values[i]);
  for (std::size_t i = 0; i < step.values.size(); ++i) value(step.symbols[i]) = workspace_.integers[i];
}

void Run::perform(const prepared::Swap& step) {
  std::swap(workspace_.segments[step.first], workspace_.segments[step.second]);
  std::swap(workspace_.bases[step.first_base], workspace_.bases[step.second_base]);
}

void Run::perform(const prepared::Append& step) {
  const runtime::Append& source = *step.source;
  const Tensor& result = workspace_.results[source.output];
  const auto array = [&](std::size_t port, const Tensor& tensor) {
    return RoomyArray{workspace_.bases[port], tensor.shape(), value(prepared_.rooms[port].value().spare)};
  };
  append(array(plan_.inputs.size() + source.output, result),
         array(source.input, chosen_input(plan_, inputs_, source.input)), pointer(step.tail), source.axis,
         result.dtype());
}

void Run::perform(const prepared::If& step) {
  perform(value(step.condition) != 0 ? step.if_true : step.if_false);
}

void Run::perform(const prepared::Loop& step) {
  for (value(step.counter) = 0;; ++value(step.counter)) {
    evaluate(step.test);
    if (value(step.counter) >= value(step.limit) || value(step.condition) == 0) return;
    perform(step.body);
    poll();
  }
}

void Run::poll() {
  const auto hook = loop_poll.load(std::memory_order_relaxed);
  if (hook == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_) return;
  const bool is_first = next_poll_.time_since_epoch().count() == 0;
  next_poll_ = now + std::chrono::milliseconds(100);
  if (!is_first) hook();
}

}  // namespace tensorkiln::runtime
