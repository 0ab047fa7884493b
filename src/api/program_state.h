// The inside of a Program.
#pragma once

#include <set>

#include "api/specialiser.h"
#include "api/untied.h"
#include "runtime/executor.h"
#include "tensorkiln/program.h"

namespace tensorkiln::detail {

struct ProgramState {
  ProgramState(runtime::Plan plan, int threads);

  /// The graph that it computes, with the program's own inputs and outputs. Each call unpacks the weights.
  std::shared_ptr<const graph::Graph> graph() const { return source.restore(); }

  runtime::Executor executor;
  api::KeptGraph source;
  /// Set if a run can change the structure. `executor` then has the ports, but perhaps no steps.
  std::unique_ptr<const api::Specialiser> specialiser;
  /// Set if a run may meet a case that was assumed away. It compiles the graph with no such assumption.
  std::unique_ptr<const api::Specialiser> general;
  /// Set for a model from a file, whose dimension names are only hints.
  std::unique_ptr<const api::Untied> untied;
  std::vector<TensorDesc> required_inputs;
  /// The model's inputs that the chosen outputs do not need. A run may name them, to no effect.
  std::set<std::string> unused_inputs;
  /// Shared with results, which would otherwise keep the weights alive.
  std::shared_ptr<const std::vector<TensorDesc>> outputs;
  std::map<std::string, std::string> metadata;
  std::string explanation;
};

struct ProgramAccess {
  static const ProgramState& state(const Program& program) { return program.state(); }
  /// `Program::run`, which also fills in `profile` unless that is null.
  static Outputs run(const Program& program, const std::map<std::string, Tensor>& inputs,
                     const RunOptions& options, runtime::Profile* profile);
};

}  // namespace tensorkiln::detail
