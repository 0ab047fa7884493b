// A function as the passes leave it.
#pragma once

#include "passes/row_groups.h"

namespace tensorkiln::compiler {

struct Optimised {
  std::vector<passes::Unit> units;
  passes::Outline outline;

  /// The tensor that a unit stores, as the outline knows it.
  const expr::Tensor& stored_by(const passes::Unit& unit) const {
    return unit.result < 0 ? unit.tensor() : outline.results[unit.result];
  }
};

/// Gives each unit its step in the outline. Any constants that were not folded go first in the main block.
void arrange(Optimised& code);

}  // namespace tensorkiln::compiler
