// A run on an OpenCL or CUDA device.
#pragma once

#include "devices/accelerator.h"
#include "devices/launcher.h"
#include "runtime/run.h"

namespace tensorkiln::runtime {

/// A plan's kernels and constants on its device.
struct DeviceProgram {
  /// Replaces the plan's constants with copies on the device.
  DeviceProgram(Plan& plan, int threads);

  drivers::Accelerator& accelerator;
  std::shared_ptr<const drivers::LoadedKernels> kernels;
};

/// The device's part of a Workspace. Its buffers are tensors of bytes, undefined until they are needed.
struct DeviceWorkspace {
  DeviceWorkspace(const Plan& plan, const prepared::Prepared& prepared, drivers::Accelerator& accelerator);

  std::vector<Tensor> segments;
  /// By port: the staging buffer for a tensor that is strided, misaligned or on the CPU.
  std::vector<Tensor> staging;
  /// By input: whether its staging buffer already holds its default value.
  std::vector<bool> holds_default;
  /// By argument position: the staging buffer for a misaligned slice.
  std::vector<Tensor> aligned;
  Tensor scratch;
  Tensor argument_block;
  Tensor status;  ///< A DeviceStatus, if the plan has index checks. It is zero between runs.

  drivers::Batch batch;  ///< Empty between runs.
  drivers::Launcher launcher;
  std::vector<std::byte*> pointers;
};

/// Launches are batched, and submitted when a copy or another step must follow them. The host waits for the
/// device only when a step needs a value from it; and at the end of the run if a kernel has index checks, or
/// another library shares a port's memory.
class DeviceRun final : public Run {
 public:
  DeviceRun(const Plan& plan, const prepared::Prepared& prepared, const DeviceProgram& program,
            Workspace& workspace, int threads, Profile* profile);

  std::optional<Error> execute(std::span<const Tensor> inputs, std::span<Tensor> outputs);

 private:
  std::byte* place_input(std::size_t port, const Tensor& input) override;
  std::byte* place_output(std::size_t port, const Tensor& result) override;
  std::byte* place_segment(const prepared::AllocateSegment& step) override;
  void deliver(const Tensor& result, const StridedArray& written) override;
  void swap_segments(std::size_t first, std::size_t second) override;
  void launch(const prepared::Launch& step) override;
  void call(const prepared::HostCall& step, std::span<kernels::Argument> arguments) override;
  std::int64_t read_integer(std::byte* element, DType dtype) override;
  void copy_bytes(std::byte* target, std::byte* source, std::int64_t bytes) override;
  void copy_array(IntList shape, const StridedArray& target, const StridedArray& source) override;
  void flush() override;

  /// Whether the tensor is on the device, and aligned.
  bool is_reachable(const Tensor& tensor);
  /// Grows the block if need be.
  std::byte* reserve(Tensor& block, std::int64_t bytes, std::string_view purpose, bool keeps = false);
  void add_to_batch(const prepared::Launch& step, std::span<std::byte* const> buffers);
  /// For a kernel with more arguments than the device allows: queues their copying into one buffer, and
  /// returns its address.
  std::byte* fill_argument_block(const prepared::Launch& step, std::span<const std::int64_t> sizes,
                                 std::span<std::byte* const> buffers);
  void launch_misaligned(const prepared::Launch& step, std::span<std::byte*> buffers);
  void time_batch();
  /// Flushes, and throws if an index check has failed. Call it before the host reads anything from the
  /// device.
  void flush_and_check();
  void finish();

  struct Timed {
    const Launch* step;
    std::int64_t flops, bytes;
  };

  const DeviceProgram& program_;
  drivers::Transfers& transfers_;
  DeviceWorkspace& memory_;
  bool has_unread_checks_ = false, has_shared_port_ = false;
  std::vector<Timed> timed_;  ///< For a profile: one for each call in the batch.
};

}  // namespace tensorkiln::runtime
