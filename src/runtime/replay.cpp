#include "runtime/replay.h"

#include <algorithm>
#include <array>

#include "os/float_mode.h"
#include "runtime/ports.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::runtime {
namespace {

/// In cycles. No launch of such a run would be given a second thread, or be polled for cancellation.
constexpr std::int64_t highest_cost = 10'000;
constexpr std::int64_t frame_bytes = 16 << 10;
constexpr std::size_t most_buffers = 32;
constexpr std::size_t frame_base = Replay::most_ports, null_base = frame_base + 1;

}  // namespace

/// Each `take` says whether the step can be replayed.
class Replay::Recorder {
 public:
  Recorder(const Plan& plan, const prepared::Prepared& prepared, std::span<const Tensor> inputs)
      : prepared_(prepared), values_(prepared.bytecode.initial_values()) {
    bind_inputs(plan, prepared, inputs, values_.data());
    const std::size_t ports = plan.inputs.size() + plan.outputs.size();
    for (const std::byte* const constant : prepared.bases) {
      bases_.push_back(bases_.size() < ports ? Buffer{bases_.size(), 0}
                                             : Buffer{null_base, reinterpret_cast<std::intptr_t>(constant)});
    }
    replay.shapes_.resize(plan.outputs.size());
  }

  bool take(const prepared::Block& block) {
    return std::ranges::all_of(block, [&](const prepared::Step& step) {
      prepared_.bytecode.evaluate(step.values, values_.data());
      return std::visit([&](const auto& action) { return this->take(action); }, step.action);
    });
  }

  Replay replay;

 private:
  bool take(const prepared::Check& step) { return values_[step.condition] != 0; }
  bool take(const prepared::CheckSize& step) { return values_[step.slot] >= 0; }
  bool take(const prepared::If& step) {
    return take(values_[step.condition] != 0 ? step.if_true : step.if_false);
  }

  bool take(const prepared::Assign& step) {
    const std::vector<std::int64_t> before = values_;
    for (std::size_t i = 0; i < step.values.size(); ++i) values_[step.symbols[i]] = before[step.values[i]];
    return true;
  }

  bool take(const prepared::AllocateOutput& step) {
    for (const prepared::Axis& axis : step.axes) replay.shapes_[step.index].push_back(values_[axis.slot]);
    return true;
  }

  bool take(const prepared::AllocateSegment& step) {
    bases_[step.base] = {frame_base, used_};
    return reserve(values_[step.bytes]);
  }

  bool take(const prepared::Launch& step) {
    if (values_[step.chunks] <= 0) return true;
    Launch& launch = replay.launches_.emplace_back(
        Launch{.kernel = step.kernel, .chunks = values_[step.chunks], .scratch = used_});
    for (const auto [base, offset] : step.buffers)
      launch.buffers.push_back({bases_[base].base, bases_[base].offset + values_[offset]});
    for (const Slot dim : step.dims) launch.dims.push_back(values_[dim]);
    cost_ += std::min(values_[step.cost], highest_cost);
    return cost_ < highest_cost && step.buffers.size() <= most_buffers && !step.source->flushes_subnormals &&
           reserve(values_[step.scratch_bytes]);
  }

  bool take(const auto& /*step*/) { return false; }

  bool reserve(std::int64_t bytes) {
    used_ += (std::min(bytes, frame_bytes) + buffer_alignment) & -buffer_alignment;
    return used_ <= frame_bytes;
  }

  const prepared::Prepared& prepared_;
  std::vector<std::int64_t> values_;
  std::vector<Buffer> bases_;
  std::int64_t used_ = 0, cost_ = 0;
};

std::optional<Replay> Replay::record(const Plan& plan, const prepared::Prepared& prepared,
                                     std::span<const Tensor> inputs) {
  const auto is_plain = [](const TensorDesc& port) { return port.format == Format::ND; };
  if (!plan.device.is_cpu() || plan.inputs.size() + plan.outputs.size() > most_ports ||
      !std::ranges::all_of(plan.inputs, is_plain, &Plan::Input::desc) ||
      !std::ranges::all_of(plan.outputs, is_plain) ||
      std::ranges::any_of(prepared.update_ports, [](const auto& port) { return port.has_value(); }))
    return std::nullopt;
  Recorder recorder(plan, prepared, inputs);
  return recorder.take(prepared.steps) ? std::optional(std::move(recorder.replay)) : std::nullopt;
}

bool Replay::run(std::span<const void* const> inputs, std::span<const Tensor> outputs) const {
  alignas(buffer_alignment) std::array<std::byte, frame_bytes> frame;
  std::array<std::intptr_t, null_base + 1> bases;
  std::size_t port = 0;
  for (const void* const input : inputs) bases[port++] = reinterpret_cast<std::intptr_t>(input);
  for (const Tensor& output : outputs) bases[port++] = reinterpret_cast<std::intptr_t>(impl_of(output).data);
  bases[frame_base] = reinterpret_cast<std::intptr_t>(frame.data());
  bases[null_base] = 0;

  const FloatMode mode;
  for (const Launch& launch : launches_) {
    std::array<void*, most_buffers> buffers;
    std::ranges::transform(launch.buffers, buffers.begin(), [&](const Buffer& buffer) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      return reinterpret_cast<void*>(bases[buffer.base] + buffer.offset);
    });
    KernelContext context;
    if (launch.kernel(&context, buffers.data(), launch.dims.data(), 0, launch.chunks,
                      frame.data() + launch.scratch) != 0)
      return false;
  }
  return true;
}

}  // namespace tensorkiln::runtime
