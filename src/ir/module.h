// The form that the passes work on: a list of stages, each defining one tensor from earlier ones.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "ir/group.h"
#include "ir/outline.h"

namespace tensorkiln::passes {

using expr::Exprs;
using expr::Op;
using expr::PrimExpr;

struct Stage : schedule::Stage {
  /// The graph nodes that it computes.
  std::vector<std::string> origins;
  /// If it is an output, a symbol's source or an operand: its position in `Outline::results`. Passes may
  /// split or drop its axes, but keep the order of its elements.
  int result = -1;
  /// Whether it exists to rearrange an operand, so that fusing it back would undo a pass.
  bool is_packing = false;
  /// Why it was not fused into what reads it.
  std::string why_stored;
  /// Unless it is foldable, where it runs: see `Outline`.
  int block = main_block;
  /// Whether it is so small a part of the work on its operand's rows that it never keeps a row group apart.
  bool fits_any_rows = false;

  /// Whether it can be computed once, when the program is compiled.
  bool is_foldable() const { return tensor->is_constant && result < 0; }
};

struct Module {
  std::vector<Stage> stages;
  Outline outline;
};

/// One stage for each computed tensor that the function needs, and one of its own for each output.
Module make_module(const expr::Function& function);

/// A stage that defines a new tensor, named `name`, on behalf of `owner`.
Stage derive_stage(const Stage& owner, std::string name, std::vector<Dim> axes, PrimExpr body,
                   int result = -1);

/// Whether a part of a stage may be computed on its own, without the `omitted` axes of that stage. If one of
/// them is empty, the part was never going to be computed, and nothing but its own indices says that its
/// reads exist.
bool can_stand_alone(const PrimExpr& part, std::span<const Dim> omitted);

/// The tensors that something other than a kernel reads in the block. They must stay contiguous.
std::unordered_set<const expr::TensorNode*> read_whole(const Outline::Block& block);

void remove_dead_stages(Module& module);

/// Checks that each stage is well formed and reads only inputs, constants and earlier stages.
void verify(const Module& module, const expr::Function& function);

std::string to_string(const Module& module);

}  // namespace tensorkiln::passes
