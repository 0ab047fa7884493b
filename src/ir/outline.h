// What the passes leave alone: which tensors must be stored, and where opaque operations run among them.
#pragma once

#include <variant>
#include <vector>

#include "expr/operation.h"

namespace tensorkiln::passes {

/// The block of everything that depends on no input.
inline constexpr int constant_block = 0;
/// The block of the function itself. Those of bodies follow.
inline constexpr int main_block = 1;

struct Outline {
  /// Computes the block's stages, as far as the one that has this `Stage::result`.
  struct Compute {
    int result;
  };
  /// Runs one unit. `compiler::arrange` puts these in the place of each `Compute`.
  struct Launch {
    std::size_t unit;
  };
  struct Perform {
    std::shared_ptr<const expr::Operation> operation;
    /// An operand is an input, a constant's data, a result or an operation's output.
    expr::Tensors operands, outputs;
    std::vector<int> bodies;  ///< Blocks.
  };
  /// Gives an output of the function: one of its inputs, and then a result along one axis. See
  /// `runtime::Append`.
  struct Append {
    int input, output, axis;
    expr::Tensor tail;
    Dim input_spare, output_spare;
  };
  /// A symbol's source, like an operand, is never a stage that passes may rearrange.
  using Step = std::variant<Compute, Launch, Perform, Append, expr::SymbolSource>;

  struct Block {
    std::vector<Step> steps;
    /// For each output of its function, a result or an operation's output that this block makes. They differ.
    expr::Tensors outputs;
  };

  std::vector<Block> blocks;
  /// By `Stage::result`, the tensor in the shape that it had before any pass. The function's outputs are
  /// first.
  expr::Tensors results;
};

}  // namespace tensorkiln::passes
