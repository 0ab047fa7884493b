// A kernel: the stages that one launch computes.
#pragma once

#include <algorithm>
#include <functional>
#include <ranges>

#include "expr/printer.h"
#include "ir/stage.h"

namespace tensorkiln::ir {

/// For its row r, a window needs another stage's rows from `stride * r + low` to `stride * r + high`.
struct Halo {
  std::int64_t stride, low, high;

  bool operator==(const Halo&) const = default;
  /// In a tile this tall, about an eighth of the other stage's rows are computed for the next tile too.
  std::int64_t least_height() const {
    return std::max<std::int64_t>(2, 8 * (high - low + 1 - stride) / stride);
  }
};

/// One stage, which its template tiles.
struct OwnTiling {};

/// Tile-level fusion: a few rows at a time go through every stage.
struct RowTiling {
  std::size_t axes = 0;  ///< How many leading axes the stages share, and read each other at.
  /// For overlapped tiling: the others read the first stage through a window on the last of those axes.
  std::optional<Halo> halo{};
};

/// Horizontal fusion: contractions of one operand with different weights take turns at one micro-kernel.
/// Either all are stored, or there are two and the second's epilogue reads the first, as in a gated layer.
struct SiblingTiling {};

/// A specialised way to a kernel's output, for the sizes at which the condition is 1. With no stages, the
/// output is not needed then.
struct Shortcut {
  Dim condition;
  std::vector<Stage> stages;
};

struct Kernel {
  std::vector<Stage> stages;  ///< Each after those that it reads.
  std::variant<OwnTiling, RowTiling, SiblingTiling> tiling{};
  std::optional<Shortcut> shortcut{};
  bool flushes_subnormals = false;

  auto outputs() const { return std::views::filter(stages, std::not_fn(&Stage::is_in_scratch)); }
  std::size_t output_count() const { return std::ranges::count(stages, false, &Stage::is_in_scratch); }
  /// The last stage, which is always an output.
  const Stage& root() const { return stages.back(); }
  const RowTiling& rows() const { return std::get<RowTiling>(tiling); }
  /// The graph nodes that it computes, each once.
  std::vector<std::string> origins() const;
  /// Operations on numbers: two for each term of a matrix product, and a math function's usual expansion.
  Dim flops() const;
  /// Those of them that dot instructions do.
  Dim integer_ops() const;
  /// The bytes that must pass through memory: each element that is read or stored, once.
  Dim bytes() const;
};

/// A kernel's arguments, in an order that depends only on its structure.
struct Signature {
  std::vector<expr::Tensor> tensors;  ///< What it reads, and then its outputs.
  std::vector<Dim> symbols;
  std::vector<std::string> checks;
  /// Kernels with equal keys can share their code.
  std::string key;
};

Signature signature_of(const Kernel& kernel);

/// As in "by tiles of its first 2 axes". Empty for a kernel of one stage.
std::string describe_tiling(const Kernel& kernel);
/// The stage's formula, and on another line any form but the generic one.
std::string print(expr::Printer& printer, const Stage& stage);

}  // namespace tensorkiln::ir
