// What the sizes of a function and of all its bodies have in common.
#pragma once

#include "graph/sizes.h"

namespace tensorkiln::graph {

struct Sizes::Shared {
  std::unordered_set<std::string> input_symbols;
  /// The symbols that are bound in the course of a run.
  std::unordered_set<std::string> run_time_symbols;
  /// The value that an input takes if it is not fed.
  std::unordered_map<const expr::TensorNode*, Tensor> fallbacks;
};

}  // namespace tensorkiln::graph
