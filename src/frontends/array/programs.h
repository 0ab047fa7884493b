// Between traced tensors and programs, in both directions.
#pragma once

#include <map>

#include "frontends/array/operands.h"
#include "graph/graph.h"

namespace tensorkiln::array {

/// The program's outputs as traced tensors, which fuse with what is around them. `inputs` are by port name.
TENSORKILN_API Operands inline_program(const Program& program, std::map<std::string, Operand> inputs);

/// `target += ...` in a traced function, which only gives `result`.
struct Update {
  Operand target;
  te::Tensor result;
};

/// Throws if an update of an argument, or of an array with data, reaches none of the outputs. Its only
/// purpose would be a write, which a program does not make.
TENSORKILN_API void check_updates(std::span<const Update> updates, std::span<const te::Tensor> outputs);

/// The graph to compile for a traced function. Its outputs are named "output", "output_1" and so on.
TENSORKILN_API std::shared_ptr<const graph::Graph> graph_of_trace(std::span<const te::Tensor> inputs,
                                                                  std::span<const te::Tensor> outputs);

}  // namespace tensorkiln::array
