#include "runtime/device_run.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "os/cancellation.h"
#include "symbolic/dim_terms.h"
#include "tensor/scalar_cast.h"
#include "tensor/storage.h"

namespace tensorkiln::runtime {
namespace {

bool is_aligned(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) % device_buffer_alignment == 0;
}

StridedArray bytes_at(void* data) {
  static constexpr std::int64_t adjacent = 1;
  return {static_cast<std::byte*>(data), &adjacent, DType::uint8};
}

std::byte* start_of(const Tensor& block) { return block.defined() ? impl_of(block).data : nullptr; }

std::int64_t bytes_in(const kernels::Argument& argument) {
  return checked_numel(argument.shape, argument.dtype) * itemsize(argument.dtype);
}

DeviceWorkspace& device_part(Workspace& workspace, const Plan& plan, const prepared::Prepared& prepared,
                             drivers::Accelerator& accelerator) {
  if (!workspace.on_device)
    workspace.on_device = std::make_shared<DeviceWorkspace>(plan, prepared, accelerator);
  return *workspace.on_device;
}

}  // namespace

DeviceProgram::DeviceProgram(Plan& plan, int threads)
    : accelerator(drivers::Accelerator::of(plan.device)),
      kernels(plan.device_code.loaded ? std::move(plan.device_code.loaded)
                                      : std::make_shared<const drivers::LoadedKernels>(
                                            accelerator.driver(), plan.device_code, threads)) {
  TK_ASSERT(!kernels->workgroup_limit());
  try {
    for (Tensor& constant : plan.constants) {
      if (constant.device() == plan.device) continue;
      // Unlike `to`, this does not wait for each upload.
      const Tensor uploaded = empty(constant.shape(), constant.dtype(), plan.device);
      uploaded.copy_from(constant);
      constant = uploaded;
    }
  } catch (const Error& error) {
    fail(error.kind(), "the program's weights: {}", error.what());
  }
}

DeviceWorkspace::DeviceWorkspace(const Plan& plan, const prepared::Prepared& prepared,
                                 drivers::Accelerator& accelerator)
    : segments(plan.segments.size()),
      staging(plan.inputs.size() + plan.outputs.size()),
      holds_default(plan.inputs.size()),
      aligned(prepared.max_buffers),
      status(prepared.checks.empty() ? Tensor() : zeros({sizeof(DeviceStatus)}, DType::uint8, plan.device)),
      launcher(accelerator.driver()),
      pointers(prepared.max_buffers + 1) {}

DeviceRun::DeviceRun(const Plan& plan, const prepared::Prepared& prepared, const DeviceProgram& program,
                     Workspace& workspace, int threads, Profile* profile)
    : Run(plan, prepared, workspace, threads, profile),
      program_(program),
      transfers_(program.accelerator.transfers()),
      memory_(device_part(workspace, plan, prepared, program.accelerator)) {}

std::optional<Error> DeviceRun::execute(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  std::optional<Error> stopped;
  try {
    stopped = Run::execute(inputs, outputs);
  } catch (...) {
    // On the CPU, a failed index check would have stopped the run before it came to this.
    finish();
    throw;
  }
  finish();
  return stopped;
}

void DeviceRun::finish() {
  // Once the run ends, even by an exception, another library may free the memory that it shares.
  std::optional<CancellationScope> cannot_be_cancelled;
  if (has_shared_port_) cannot_be_cancelled.emplace();
  flush_and_check();
  if (has_shared_port_) program_.accelerator.synchronize();
}

void DeviceRun::flush_and_check() {
  flush();
  if (!std::exchange(has_unread_checks_, false)) return;
  DeviceStatus status{};
  transfers_.download(memory_.status.shape(), bytes_at(&status), array_of(memory_.status));
  if (status.check == 0) return;
  TK_ASSERT(status.check > 0 && status.check <= std::ssize(prepared_.checks));
  fail_check(*prepared_.checks[status.check - 1], status.bad_index, status.extent);
}

void DeviceRun::flush() {
  if (memory_.batch.empty()) return;
  try {
    profile_ == nullptr ? memory_.launcher.launch(memory_.batch) : time_batch();
  } catch (...) {
    memory_.batch.clear();
    throw;
  }
  memory_.batch.clear();
}

void DeviceRun::time_batch() {
  const std::vector<std::chrono::nanoseconds> times = program_.accelerator.driver().time(memory_.batch);
  // The device's clock is not the host's, so the calls are shown end to end, up to now.
  auto start = Profile::Clock::now() - std::reduce(times.begin(), times.end());
  for (std::size_t i = 0; i < times.size(); start += times[i++])
    profile_->record(*timed_[i].step, start, start + times[i], timed_[i].flops, timed_[i].bytes);
  timed_.clear();
}

std::byte* DeviceRun::reserve(Tensor& block, std::int64_t bytes, std::string_view purpose, bool keeps) {
  const std::int64_t held = block.defined() ? block.numel() : -1;
  if (bytes <= held) return start_of(block);
  // Once the old block is freed, another thread may queue work on it.
  if (block.defined()) flush();
  const Tensor old = keeps ? std::move(block) : Tensor();
  block = {};
  // The headroom is for sizes that creep up, as a sequence does while decoding.
  for (const std::int64_t size : {std::max(bytes, held + (keeps ? held : held / 4)), bytes}) {
    try {
      block = empty({size}, DType::uint8, plan_.device);
      break;
    } catch (const Error& error) {
      if (size == bytes) fail(error.kind(), "{}: {}", purpose, error.what());
    }
  }
  if (old.defined()) transfers_.copy(old.shape(), array_of(block), array_of(old));
  return start_of(block);
}

bool DeviceRun::is_reachable(const Tensor& tensor) {
  has_shared_port_ = has_shared_port_ || is_shared_on_device(tensor);
  return tensor.device() == plan_.device && is_aligned(start_of(tensor));
}

std::byte* DeviceRun::place_input(std::size_t port, const Tensor& input) {
  impl_of(input).storage->wait_to_read();
  if (takes_in_place(port, input, is_reachable(input))) return start_of(input);
  if (!prepared_.is_used[port]) return nullptr;
  std::byte* const copy = reserve(memory_.staging[port], input.nbytes(), "a copy of an input");
  const bool is_default = input.is_same(plan_.inputs[port].default_value);
  if (is_default && memory_.holds_default[port]) return copy;
  AxisArray strides;
  const StridedArray target{copy, contiguous_strides(input.shape(), strides).data(), input.dtype()};
  if (input.device().is_cpu()) {
    transfers_.upload(input.shape(), target, array_of(input));
  } else {
    transfers_.copy(input.shape(), target, array_of(input));
  }
  memory_.holds_default[port] = is_default;
  return copy;
}

std::byte* DeviceRun::place_output(std::size_t port, const Tensor& result) {
  impl_of(result).storage->wait_to_write();
  if (takes_in_place(port, result, is_reachable(result))) return start_of(result);
  return reserve(memory_.staging[port], result.nbytes(), "a copy of an output");
}

void DeviceRun::deliver(const Tensor& result, const StridedArray& written) {
  if (!result.device().is_cpu()) return copy_array(result.shape(), array_of(result), written);
  flush_and_check();
  transfers_.download(result.shape(), array_of(result), written);
}

std::byte* DeviceRun::place_segment(const prepared::AllocateSegment& step) {
  return reserve(memory_.segments[step.index], value(step.bytes),
                 step.keeps ? "the outputs of a loop" : "intermediate tensors", step.keeps);
}

void DeviceRun::swap_segments(std::size_t first, std::size_t second) {
  std::swap(memory_.segments[first], memory_.segments[second]);
}

void DeviceRun::launch(const prepared::Launch& step) {
  const std::size_t count = step.buffers.size();
  const std::span buffers(memory_.pointers.data(), count + (step.takes_scratch ? 1 : 0));
  for (std::size_t i = 0; i < count; ++i) buffers[i] = pointer(step.buffers[i]);
  if (step.takes_scratch)
    buffers[count] = reserve(memory_.scratch, value(step.scratch_bytes), "scratch space");
  if (std::ranges::all_of(buffers, is_aligned)) return add_to_batch(step, buffers);
  launch_misaligned(step, buffers);
}

void DeviceRun::add_to_batch(const prepared::Launch& step, std::span<std::byte* const> buffers) {
  std::span sizes(workspace_.integers.data(), step.dims.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = value(step.dims[i]);
  std::vector<std::byte*> with_block;
  if (const auto inside = buffers_in_block(program_.accelerator.info(), buffers.size(), sizes.size())) {
    with_block = {fill_argument_block(step, std::exchange(sizes, {}), buffers.first(*inside))};
    std::ranges::copy(buffers.subspan(*inside), std::back_inserter(with_block));
    buffers = with_block;
  }
  memory_.batch.add({(*program_.kernels)[step.source->kernel], value(step.chunks), start_of(memory_.status),
                     step.first_check, buffers, sizes});
  has_unread_checks_ = has_unread_checks_ || !step.source->checks.empty();
  if (profile_ == nullptr) return;
  evaluate(step.work);
  timed_.push_back({step.source, value(step.flops), value(step.bytes)});
}

std::byte* DeviceRun::fill_argument_block(const prepared::Launch& step, std::span<const std::int64_t> sizes,
                                          std::span<std::byte* const> buffers) {
  evaluate(step.work);
  std::vector<std::int64_t> words(sizes.begin(), sizes.end());
  const std::int64_t header = (std::ssize(sizes) + std::ssize(buffers)) * std::int64_t{sizeof words[0]};
  std::int64_t end = header;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    words.push_back(detail::checked_add(end, device_buffer_alignment - 1) & -device_buffer_alignment);
    end = detail::checked_add(words.back(), value(step.buffer_bytes[i]));
  }
  // An earlier launch may be waiting to read the block.
  flush();
  std::byte* const block = reserve(memory_.argument_block, end, "a kernel's arguments");
  transfers_.upload(std::span(&header, 1), bytes_at(block), bytes_at(words.data()));
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (const std::int64_t bytes = value(step.buffer_bytes[i]); bytes > 0)
      copy_bytes(block + words[sizes.size() + i], buffers[i], bytes);
  }
  return block;
}

/// Stages the buffers that are misaligned, as one iteration's slice of a loop's output may be.
void DeviceRun::launch_misaligned(const prepared::Launch& step, std::span<std::byte*> buffers) {
  evaluate(step.work);
  for (std::size_t i = 0; i < step.buffers.size(); ++i) {
    if (is_aligned(buffers[i])) continue;
    const std::int64_t bytes = value(step.buffer_bytes[i]);
    buffers[i] = reserve(memory_.aligned[i], bytes, "a slice of a loop's output");
    copy_bytes(buffers[i], pointer(step.buffers[i]), bytes);
  }
  add_to_batch(step, buffers);
  // Only the last is written.
  const std::size_t last = step.buffers.size() - 1;
  if (std::byte* const original = pointer(step.buffers[last]); original != buffers[last])
    copy_bytes(original, buffers[last], value(step.buffer_bytes[last]));
}

void DeviceRun::call(const prepared::HostCall& step, std::span<kernels::Argument> arguments) {
  flush_and_check();
  const auto padded = [](std::int64_t bytes) {
    return detail::checked_add(bytes, buffer_alignment - 1) & -buffer_alignment;
  };
  std::int64_t total = 0;
  for (const kernels::Argument& argument : arguments)
    total = detail::checked_add(total, padded(bytes_in(argument)));
  std::byte* next = workspace_.scratch.reserve(total, "the operands of an operator that runs on the CPU");
  const std::size_t inputs = step.source->inputs.size();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::int64_t bytes = bytes_in(arguments[i]);
    if (i < inputs) transfers_.download(std::span(&bytes, 1), bytes_at(next), bytes_at(arguments[i].data));
    arguments[i].data = std::exchange(next, next + padded(bytes));
  }
  invoke(step, arguments);
  for (std::size_t i = inputs; i < arguments.size(); ++i) {
    const std::int64_t bytes = bytes_in(arguments[i]);
    transfers_.upload(std::span(&bytes, 1), bytes_at(pointer(step.operands[i].address)),
                      bytes_at(arguments[i].data));
  }
}

std::int64_t DeviceRun::read_integer(std::byte* element, DType dtype) {
  flush_and_check();
  std::int64_t integer = 0;
  transfers_.download({}, {reinterpret_cast<std::byte*>(&integer), nullptr, DType::int64},
                      {element, nullptr, dtype});
  return integer;
}

void DeviceRun::copy_bytes(std::byte* target, std::byte* source, std::int64_t bytes) {
  copy_array({bytes}, bytes_at(target), bytes_at(source));
}

void DeviceRun::copy_array(IntList shape, const StridedArray& target, const StridedArray& source) {
  flush();
  transfers_.copy(shape, target, source);
}

}  // namespace tensorkiln::runtime
