// Deciding which stages share a kernel.
#pragma once

#include "ir/module.h"
#include "target/target.h"

namespace tensorkiln::passes {

/// A group, with what the plan and `explain` need to know of its stages.
struct Unit {
  schedule::Group group;
  std::vector<std::string> origins;
  int result = -1;
  int block = main_block;
  std::string why_stored;
  bool is_packing = false;
  bool flushes_subnormals = false;

  const expr::Tensor& tensor() const { return group.stages.back().tensor; }
};

/// One unit for each stage.
std::vector<Unit> separate_units(const Module& module);

/// Joins stages that work on the same rows and are needed by no other, so that their intermediates stay in
/// cache: softmax, layer norm, and the two products around a softmax, which is attention. Run it last.
std::vector<Unit> group_rows(const Module& module, const Target& target);

}  // namespace tensorkiln::passes
