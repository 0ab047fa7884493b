// The inside of a Program.
#pragma once

#include "runtime/executor.h"
#include "tensorkiln/program.h"

namespace tensorkiln::detail {

struct ProgramState {
  ProgramState(runtime::Plan plan, int threads);

  runtime::Executor executor;
  std::vector<TensorDesc> required_inputs;
  /// Shared with results, which would otherwise keep the weights alive.
  std::shared_ptr<const std::vector<TensorDesc>> outputs;
  std::map<std::string, std::string> metadata;
  std::string explanation;
};

}  // namespace tensorkiln::detail
