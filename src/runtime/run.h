// The interpreter of a prepared plan: the part of a run that is the same on every device.
#pragma once

#include <span>

#include "kernels/generators.h"
#include "runtime/ports.h"
#include "runtime/profile.h"
#include "runtime/workspace.h"

namespace tensorkiln::runtime {

/// Walks the steps, and leaves to a derived class whatever touches the elements of a buffer. Ports are
/// numbered together, inputs first.
class Run {
 public:
  /// `profile` may be null.
  Run(const Plan& plan, const prepared::Prepared& prepared, Workspace& workspace, int threads,
      Profile* profile)
      : plan_(plan), prepared_(prepared), workspace_(workspace), threads_(threads), profile_(profile) {}

  /// As `Executor::try_run`. After an Error, the workspace's `results` may still hold tensors.
  std::optional<Error> execute(std::span<const Tensor> inputs, std::span<Tensor> outputs);

 protected:
  ~Run() = default;

  std::int64_t& value(Slot slot) const { return workspace_.values[slot]; }
  std::byte* pointer(prepared::Address address) const {
    return workspace_.bases[address.base] + value(address.offset);
  }
  void evaluate(ShapeBytecode::Range range) const {
    if (range.first != range.last) prepared_.bytecode.evaluate(range, workspace_.values.data());
  }
  /// Whether kernels can use the caller's tensor with no staging copy. `is_reachable` says whether they can
  /// address its memory. At an Update's port, this also binds the spare capacity.
  bool takes_in_place(std::size_t port, const Tensor& tensor, bool is_reachable = true) const;
  /// Calls the step's kernel, on arguments that are on the CPU.
  void invoke(const prepared::HostCall& step, std::span<const kernels::Argument> arguments);
  [[noreturn]] static void fail_check(const std::string& check, std::int64_t index, std::int64_t extent);

  // These return the address at which kernels will find a tensor or a segment, which may be a staging buffer.
  virtual std::byte* place_input(std::size_t port, const Tensor& input) = 0;
  virtual std::byte* place_output(std::size_t port, const Tensor& result) = 0;
  virtual std::byte* place_segment(const prepared::AllocateSegment& step) = 0;
  /// Copies an output from its staging buffer to `result`.
  virtual void deliver(const Tensor& result, const StridedArray& written) = 0;
  virtual void swap_segments(std::size_t first, std::size_t second) = 0;

  /// The step has at least one chunk.
  virtual void launch(const prepared::Launch& step) = 0;
  /// The arguments point to the step's buffers.
  virtual void call(const prepared::HostCall& step, std::span<kernels::Argument> arguments) = 0;
  virtual std::int64_t read_integer(std::byte* element, DType dtype) = 0;
  virtual void copy_bytes(std::byte* target, std::byte* source, std::int64_t bytes) = 0;
  virtual void copy_array(IntList shape, const StridedArray& target, const StridedArray& source) = 0;
  /// Submits the launches that have been batched.
  virtual void flush() {}

  const Plan& plan_;
  const prepared::Prepared& prepared_;
  Workspace& workspace_;
  const int threads_;
  Profile* const profile_;
  std::span<const Tensor> inputs_;

 private:
  void finish_output(std::size_t port);

  void perform(const prepared::Block& block);
  void perform(const prepared::AllocateOutput& step);
  void perform(const prepared::AllocateSegment& step);
  void perform(const prepared::Check& step);
  void perform(const prepared::CheckSize& step);
  void perform(const prepared::Launch& step);
  void perform(const prepared::HostCall& step);
  void perform(const prepared::Bind& step);
  void perform(const prepared::Copy& step);
  void perform(const prepared::Assign& step);
  void perform(const prepared::Swap& step);
  void perform(const prepared::Update& step);
  void perform(const prepared::If& step);
  void perform(const prepared::Loop& step);

  std::span<const Tensor> destinations_;
  bool is_placing_update_ = false;  ///< Of the output that is being allocated.
  kernels::Generators generators_;
  std::optional<Error> failed_assumption_;
};

}  // namespace tensorkiln::runtime
