#include "runtime/executor.h"

#include <algorithm>

#include "core/error.h"
#include "core/thread_pool.h"
#include "runtime/formats.h"
#include "runtime/run.h"

namespace tensorkiln::runtime {

struct Executor::State {
  State(Plan source, int thread_limit)
      : plan(std::move(source)),
        code(plan.code),
        prepared(prepared::prepare(plan, code)),
        threads(thread_limit) {}

  const Plan plan;
  const LoadedCode code;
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
  State& state = *state_;
  check_formats(state.plan, inputs);
  std::unique_ptr<Workspace> workspace = state.workspaces.take();
  if (!workspace) workspace = std::make_unique<Workspace>(state.plan, state.prepared);
  // An Error drops the workspace, and with it partial results and any size that could not be allocated.
  Run(state.plan, state.prepared, *workspace, std::min(state.threads, get_num_threads()), profile)
      .execute(inputs, outputs);
  state.workspaces.give(std::move(workspace));
  apply_formats(state.plan, inputs, outputs);
}

void Executor::release_memory() const noexcept { state_->workspaces.clear(); }

}  // namespace tensorkiln::runtime
