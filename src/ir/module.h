// The IR that the passes work on, from tensor expressions to the kernels of a plan.
#pragma once

#include <map>
#include <unordered_set>

#include "expr/operation.h"
#include "expr/traverse.h"
#include "ir/kernel.h"
#include "tensor/deferred.h"

namespace tensorkiln::ir {

using TensorSet = std::unordered_set<const expr::TensorNode*>;

/// Until there are kernels, stands for the block's stages as far as the one that has this `Stage::result`.
struct Compute {
  int result;
};

/// An opaque operation: a precompiled kernel, a branch or a loop.
struct Perform {
  std::shared_ptr<const expr::Operation> operation;
  /// An operand is an input, a constant's data, a result or an operation's output.
  expr::Tensors operands, outputs;
  std::vector<int> bodies;  ///< Blocks.
};

/// Gives an output of the function: one of its inputs, with a result as new rows along one axis. See
/// `runtime::Update`.
struct Update {
  int input, output, axis;
  expr::Tensor target;  ///< The output, as this block knows it.
  expr::Tensor rows;
  expr::Tensor starts;  ///< Undefined if the rows follow the input.
  bool pads;
  Dim input_spare_capacity, output_spare_capacity;
  bool has_rows_in_output = false;  ///< Whether their kernel stores them where they belong.
};

/// A `SymbolSource` binds a symbol. Its tensor, like an operand, is never one that passes may rearrange.
using Step = std::variant<Compute, Kernel, Perform, Update, expr::SymbolSource>;

/// A region of straight-line code: the constants, the function, or the body of a branch or a loop.
struct Block {
  std::vector<Step> steps;
  /// For each output of its function, a result or an operation's output that this block makes. They differ.
  expr::Tensors outputs;

  /// The tensors that something other than a kernel reads here. They must stay contiguous.
  TensorSet read_whole() const;
};

/// For the weights that another variant of the program holds in panels, the width of those.
using PanelWidths = std::map<MemoryIdentity, std::int64_t>;

struct Module {
  expr::Function function;  ///< For its ports, symbols and guards.
  /// The stages that are not in kernels yet: those of every block, each after all that it reads.
  std::vector<Stage> stages;
  std::vector<Block> blocks;
  /// By `Stage::result`, the tensor in the shape that it had before any pass. The function's outputs are
  /// first.
  expr::Tensors results;
  /// The elements of the constants that passes have made.
  expr::TensorMap<Tensor> tables;
  PanelWidths panel_widths{};

  /// In program order: the constants' first, and a body's where its operation stands.
  std::vector<Kernel*> kernels();
  std::vector<const Kernel*> kernels() const;
  /// Whether any kernel has integer dot products.
  bool has_dots() const;
  /// The tensor that a stage stores, as the blocks know it.
  const expr::Tensor& stored_by(const Stage& stage) const {
    return stage.result < 0 ? stage.tensor : results[stage.result];
  }
};

/// One stage for each computed tensor that the function needs, and one of its own for each output.
Module make_module(const expr::Function& function);

void remove_dead_stages(Module& module);

/// Checks that each stage is well formed and reads only inputs, constants and earlier stages.
void verify(const Module& module);

std::string to_string(const Module& module);

}  // namespace tensorkiln::ir
