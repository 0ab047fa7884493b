#include "runtime/cpu_run.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/magnitudes.h"
#include "os/cancellation.h"
#include "os/float_mode.h"
#include "os/thread_pool.h"
#include "runtime/ports.h"
#include "symbolic/dim_terms.h"
#include "tensor/scalar_cast.h"

namespace tensorkiln::runtime {
namespace {

// Handing work to a spinning thread and hearing back takes a few cache-line transfers, about a microsecond.
// A thread is worth that only for a share of the work that is longer.
constexpr std::int64_t cycles_for_each_thread = 5'000;

// Two cache lines, since the adjacent-line prefetcher makes a pair act as one.
constexpr std::int64_t scratch_alignment = 2 * buffer_alignment;

// A launch's cost is an estimate, at worst about 250 times too low (for a loop of 64-bit divisions). Even
// then, these limits come to only 0.1 s and 0.3 s.
constexpr std::int64_t cycles_between_polls = 1 << 20, cycles_in_a_short_chunk = 1 << 22;
constexpr std::chrono::duration<double> longest_short_chunk = std::chrono::milliseconds(200);

constexpr std::int64_t copy_chunk_bytes = std::int64_t{128} << 10;
constexpr std::int64_t copy_chunks_between_polls = 256;

std::byte* bytes_of(const Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.raw_data()));
}

}  // namespace

std::byte* CpuRun::place_input(std::size_t port, const Tensor& input) {
  if (takes_in_place(port, input)) return bytes_of(input);
  std::byte* const copy = workspace_.staging[port].reserve(input.nbytes(), "a contiguous copy of an input");
  AxisArray strides;
  strided_copy(input.shape(), {copy, contiguous_strides(input.shape(), strides).data(), input.dtype()},
               {bytes_of(input), input.strides().data(), input.dtype()});
  return copy;
}

std::byte* CpuRun::place_output(std::size_t port, const Tensor& result) {
  auto* const data = static_cast<std::byte*>(result.mutable_raw_data());
  return takes_in_place(port, result) ? data
                                      : workspace_.staging[port].reserve(result.nbytes(), "a strided output");
}

std::byte* CpuRun::place_segment(const prepared::AllocateSegment& step) {
  Region& region = workspace_.segments[step.index];
  return step.keeps ? region.extend(value(step.bytes), "the outputs of a loop")
                    : region.reserve(value(step.bytes), "intermediate tensors");
}

void CpuRun::deliver(const Tensor& result, const StridedArray& written) {
  strided_copy(result.shape(), array_of(result), written);
}

void CpuRun::swap_segments(std::size_t first, std::size_t second) {
  std::swap(workspace_.segments[first], workspace_.segments[second]);
}

void CpuRun::launch(const prepared::Launch& step) {
  if (profile_ == nullptr) return run_kernel(step);
  evaluate(step.work);
  const auto start = Profile::Clock::now();
  run_kernel(step);
  profile_->record(*step.source, start, Profile::Clock::now(), value(step.flops), value(step.bytes),
                   value(step.integer_ops));
}

/// Whether the largest magnitude of each input is in the range in which flushing subnormals is harmless.
bool CpuRun::has_moderate_inputs() {
  if (has_moderate_inputs_) return *has_moderate_inputs_;
  has_moderate_inputs_ = true;
  for (std::size_t port = 0; port < inputs_.size(); ++port) {
    const Tensor& input = chosen_input(plan_, inputs_, port);
    // An input with spare capacity has gaps, and the compiler assumes nothing about its values.
    if (!has_float32_range(input.dtype()) || prepared_.update_ports[port]) continue;
    const float most = magnitudes_of(workspace_.bases[port], input.dtype(), input.numel()).most;
    if (most > most_moderate || (most > 0 && most < 1 / most_moderate)) has_moderate_inputs_ = false;
  }
  return *has_moderate_inputs_;
}

void CpuRun::run_kernel(const prepared::Launch& step) {
  void** const buffers = workspace_.pointers.data();
  std::int64_t* const dims = workspace_.integers.data();
  for (std::size_t i = 0; i < step.buffers.size(); ++i) buffers[i] = pointer(step.buffers[i]);
  for (std::size_t i = 0; i < step.dims.size(); ++i) dims[i] = value(step.dims[i]);

  const std::int64_t chunks = value(step.chunks), cost = value(step.cost);
  const std::int64_t threads =
      std::clamp<std::int64_t>(cost / cycles_for_each_thread, 1, std::min<std::int64_t>(threads_, chunks));
  if (const std::int64_t bytes = value(step.scratch_bytes); bytes > workspace_.scratch_stride) {
    workspace_.scratch_stride = detail::checked_add(bytes, scratch_alignment - 1) & -scratch_alignment;
  }
  const std::int64_t stride = workspace_.scratch_stride;
  std::byte* const scratch =
      workspace_.scratch.reserve(detail::checked_multiply(stride, threads), "scratch space");

  const bool flushes = step.source->flushes_subnormals && has_moderate_inputs();
  const std::atomic<bool>* is_cancelled = &never_cancelled;
  const auto work = [&, kernel = step.kernel](std::int64_t first, std::int64_t last, int worker) {
    std::optional<FloatMode> mode;
    if (flushes) mode.emplace(FloatMode::Subnormals::flushed);
    KernelContext context{.is_cancelled = is_cancelled};
    const std::int32_t status = kernel(&context, buffers, dims, first, last, scratch + worker * stride);
    if (status == 0) return;
    if (status < 0) poll_cancellation();
    const std::vector<std::string>& checks = step.source->checks;
    TK_ASSERT(status > 0 && status <= std::ssize(checks));
    fail_check(checks[status - 1], context.bad_index, context.extent);
  };
  if (cost < 2 * cycles_for_each_thread) return work(0, chunks, 0);

  poll_cancellation();
  const std::int64_t chunk_cost = cost / chunks + 1;
  const auto share_out = [&] {
    run_chunks(chunks, static_cast<int>(threads), work, cycles_between_polls / chunk_cost + 1);
  };
  const CancellationScope* const scope = CancellationScope::current();
  double& known_to_be_short = workspace_.short_chunk_costs[step.source->kernel];
  if (scope == nullptr || chunk_cost < cycles_in_a_short_chunk ||
      static_cast<double>(chunk_cost) < known_to_be_short)
    return share_out();

  // One chunk may run too long between polls, so the launch moves to another thread while this one polls for
  // cancellation. That is costly, so it is timed, to learn up to which cost it can be skipped.
  is_cancelled = &scope->flag();
  const auto start = std::chrono::steady_clock::now();
  run_while_polling(share_out);
  const auto busy = (std::chrono::steady_clock::now() - start) * threads;
  known_to_be_short = static_cast<double>(cost) * (longest_short_chunk / busy);
}

void CpuRun::call(const prepared::HostCall& step, std::span<kernels::Argument> arguments) {
  invoke(step, arguments);
}

std::int64_t CpuRun::read_integer(std::byte* element, DType dtype) {
  std::int64_t integer = 0;
  cast_element(dtype, element, DType::int64, &integer);
  return integer;
}

void CpuRun::copy_bytes(std::byte* target, std::byte* source, std::int64_t bytes) {
  const auto copy = [&](std::int64_t first, std::int64_t last, int) {
    const std::int64_t start = first * copy_chunk_bytes, end = std::min(bytes, last * copy_chunk_bytes);
    std::memcpy(target + start, source + start, static_cast<std::size_t>(end - start));
  };
  run_chunks((bytes - 1) / copy_chunk_bytes + 1, threads_, copy, copy_chunks_between_polls);
}

void CpuRun::copy_array(IntList shape, const StridedArray& target, const StridedArray& source) {
  strided_copy(shape, target, source);
}

}  // namespace tensorkiln::runtime
