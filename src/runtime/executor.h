// Running a plan.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/plan.h"
#include "runtime/replay.h"

namespace tensorkiln::runtime {

class Profile;

/// Many threads may run one executor at once, each in an arena of its own.
///
/// A plan for a device also takes inputs and destinations that are on the CPU. Its new outputs are on the
/// device, and may still be in its queue when `run` returns.
class Executor {
 public:
  /// `threads` caps the plan's share of the pool; 0 is all of it.
  explicit Executor(Plan plan, int threads = 0);
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  const Plan& plan() const;

  /// `inputs` are in port order. An undefined one takes its default value.
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;

  /// The same, with an entry of `outputs` for each port. An undefined entry receives a new tensor. A defined
  /// one is a destination: it is written, and narrowed to the filled part if its size depends on data.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile = nullptr) const;

  /// The same, but a guard on an assumption of lowering, whose kind is `unsupported`, stops the run and is
  /// returned rather than thrown. The entries of `outputs` are then as they were.
  [[nodiscard]] std::optional<Error> try_run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                             Profile* profile = nullptr) const;

  /// The run on inputs of these types, which has succeeded, as a replay if it can be one.
  std::optional<Replay> record(std::span<const Tensor> inputs) const;

  /// Frees the arenas of the runs that have finished.
  void release_memory() const noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorkiln::runtime
