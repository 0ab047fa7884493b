// One run of a prepared plan.
#pragma once

#include <atomic>
#include <chrono>
#include <span>

#include "runtime/profile.h"
#include "runtime/workspace.h"

namespace tensorkiln::runtime {

/// If set, a loop that runs long calls it about ten times a second. It may throw, to stop the run.
inline std::atomic<void (*)()> loop_poll = nullptr;

class Run {
 public:
  /// `profile` may be null.
  Run(const Plan& plan, const prepared::Prepared& prepared, Workspace& workspace, int threads,
      Profile* profile)
      : plan_(plan), prepared_(prepared), workspace_(workspace), threads_(threads), profile_(profile) {}

  /// As `Executor::run`. After an Error, the workspace's `results` may still hold tensors.
  void execute(std::span<const Tensor> inputs, std::span<Tensor> outputs);

 private:
  std::int64_t& value(Slot slot) const { return workspace_.values[slot]; }
  std::byte* pointer(prepared::Address address) const {
    return workspace_.bases[address.base] + value(address.offset);
  }
  void evaluate(Tape::Range range) const;

  /// Whether kernels can use the tensor at this port as it is. If it has spare room, that is recorded.
  bool takes_in_place(std::size_t port, const Tensor& tensor) const;
  std::byte* contiguous_input(std::size_t port, const Tensor& input);
  void finish_output(std::size_t port);
  void poll();
  void launch(const prepared::Launch& step);
  void call(const prepared::HostCall& step);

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
  void perform(const prepared::Append& step);
  void perform(const prepared::If& step);
  void perform(const prepared::Loop& step);

  const Plan& plan_;
  const prepared::Prepared& prepared_;
  Workspace& workspace_;
  int threads_;
  Profile* profile_;
  std::span<const Tensor> inputs_, destinations_;
  std::chrono::steady_clock::time_point next_poll_;
};

}  // namespace tensorkiln::runtime
