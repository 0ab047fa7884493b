#include "runtime/executor.h"

#include <algorithm>

#include "base/error.h"
#include "os/thread_pool.h"
#include "runtime/cpu_run.h"
#include "runtime/device_run.h"
#include "runtime/ports.h"

namespace tensorkiln::runtime {

struct Executor::State {
  State(Plan source, int thread_limit)
      : plan(std::move(source)),
        code(plan.code),
        on_device(plan.device.is_cpu() ? nullptr : std::make_unique<DeviceProgram>(plan, thread_limit)),
        prepared(prepared::prepare(plan, code)),
        threads(thread_limit) {}

  Plan plan;
  const LoadedCode code;
  const std::unique_ptr<const DeviceProgram> on_device;
  const prepared::Prepared prepared;
  const int threads;
  WorkspacePool workspaces;
};

Executor::Executor(Plan plan, int threads) {
  TK_ASSERT(threads >= 0);
  state_ = std::make_unique<State>(std::move(plan), threads == 0 ? max_threads : threads);
}

Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

const Plan& Executor::plan() const { return state_->plan; }

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs) const {
  std::vector<Tensor> outputs(plan().outputs.size());
  run(inputs, outputs);
  return outputs;
}

void Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile) const {
  if (const std::optional<Error> stopped = try_run(inputs, outputs, profile)) throw Error(*stopped);
}

std::optional<Error> Executor::try_run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                       Profile* profile) const {
  State& state = *state_;
  check_formats(state.plan, inputs);
  std::unique_ptr<Workspace> workspace = state.workspaces.take();
  if (!workspace) workspace = std::make_unique<Workspace>(state.plan, state.prepared);
  // An Error drops the workspace, and with it partial results and any size that could not be allocated.
  const int threads = std::min(state.threads, get_num_threads());
  std::optional<Error> stopped =
      state.on_device
          ? DeviceRun(state.plan, state.prepared, *state.on_device, *workspace, threads, profile)
                .execute(inputs, outputs)
          : CpuRun(state.plan, state.prepared, *workspace, threads, profile).execute(inputs, outputs);
  if (stopped) return stopped;
  state.workspaces.give(std::move(workspace));
  apply_formats(state.plan, inputs, outputs);
  return std::nullopt;
}

std::optional<Replay> Executor::record(std::span<const Tensor> inputs) const {
  return Replay::record(state_->plan, state_->prepared, inputs);
}

void Executor::release_memory() const noexcept { state_->workspaces.clear(); }

}  // namespace tensorkiln::runtime
