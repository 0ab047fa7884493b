// What one kernel computes.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "expr/expr.h"

namespace tensorkiln::schedule {

/// A tensor and its definition: one variable for each axis, and the element there. Passes change the
/// definition and keep the tensor, so `tensor->body` means nothing here. The tensor may be larger than the
/// axes, by a padding that nothing writes or reads.
struct Stage {
  expr::Tensor tensor;
  std::vector<Dim> axes;
  expr::PrimExpr body;
  /// Short axes, one or two, whose values the body tells apart with `select`: see schedule/cpu/unrolled.h.
  std::vector<Dim> unrolled{};
};

/// Another way to a group's result, for the sizes at which the condition is 1. With no stages, the result is
/// not needed then.
struct Shortcut {
  Dim condition;
  std::vector<Stage> stages;
};

/// For its row r, a window needs another stage's rows from `stride * r + low` to `stride * r + high`.
struct Halo {
  std::int64_t stride, low, high;

  bool operator==(const Halo&) const = default;
  /// In a tile this tall, about an eighth of the other stage's rows are computed for the next tile too.
  std::int64_t least_height() const {
    return std::max<std::int64_t>(2, 8 * (high - low + 1 - stride) / stride);
  }
};

/// Stages in order, of which only the last is stored. The others are computed a few rows at a time, into
/// scratch.
struct Group {
  std::vector<Stage> stages;
  /// With several stages: how many leading axes they share, and read each other at.
  std::size_t row_axes = 0;
  std::optional<Shortcut> shortcut{};
  /// If the others read the first stage through a window on the last of those axes.
  std::optional<Halo> halo{};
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
