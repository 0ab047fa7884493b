// What one kernel computes.
#pragma once

#include <string>
#include <vector>

#include "expr/expr.h"

namespace tensorkiln::schedule {

/// A tensor and its definition: one variable for each axis, and the element there. Passes change the
/// definition and keep the tensor, so `tensor->body` means nothing here.
struct Stage {
  expr::Tensor tensor;
  std::vector<Dim> axes;
  expr::PrimExpr body;
};

/// Stages in order, of which only the last is stored. The others are computed a few rows at a time, into
/// scratch.
struct Group {
  std::vector<Stage> stages;
  /// With several stages: how many leading axes they share, and read each other at.
  std::size_t row_axes = 0;
};

/// A group's kernel arguments, in an order that depends only on its structure.
struct Signature {
  std::vector<expr::Tensor> tensors;  ///< What it reads, and then what it stores.
  std::vector<Dim> symbols;
  std::vector<std::string> checks;
  /// Groups with equal keys can share one kernel.
  std::string key;
};

Signature signature_of(const Group& group);

}  // namespace tensorkiln::schedule
