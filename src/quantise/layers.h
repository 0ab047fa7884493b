// Finding the weights that are worth quantising, by how formulas use them.
#pragma once

#include "passes/stage_list.h"

namespace tensorkiln::quantise {

/// A float constant that products multiply by, or a table that is looked up, or both.
struct Layer {
  struct Product {
    expr::Tensor result;
    expr::Tensor activations;  ///< What the other operand reads. Undefined in the body of a branch or a loop.
  };

  expr::Tensor weight;
  /// Its axes: those that are not summed over, and then the others, of which the last is likely to be the one
  /// that dot instructions run along.
  std::vector<std::int64_t> order{};
  std::int64_t rows = 1, terms = 1;  ///< The elements along those two sets of axes.
  std::vector<Product> products{};
  bool is_looked_up = false;
  /// The longest Hadamard transform that suits every product, or 1.
  std::int64_t rotation = 1;
  /// If its activations are `z * gain + bias`, as a layer norm's are: those vectors. Either may be undefined.
  Tensor gain{}, bias{};
  double work = 0;  ///< Multiplications, at the size hints.
  /// Whether integers would be faster, with ranges that each run measures and with fixed ones.
  bool gains_measured = false, gains_fixed = false;

  std::int64_t size() const { return rows * terms; }
};

std::vector<Layer> find_layers(const expr::Function& function);

/// If the stage is a product with a weight: the other operand, and the read of the weight's data.
std::optional<std::pair<expr::PrimExpr, expr::PrimExpr>> operands_of(const passes::StageList& stages,
                                                                     const ir::Stage& stage);

}  // namespace tensorkiln::quantise
