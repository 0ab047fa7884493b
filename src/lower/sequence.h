// Operations on sequences of any form.
#pragma once

#include "expr/operation.h"
#include "lower/aggregate.h"

namespace tensorkiln::graph {

Dim length_of(const expr::Tensor& sequence);

// The caller keeps a position in range.

expr::Tensor item_at(const expr::Tensor& sequence, const Dim& position, ShapeEnv& shape_env);
expr::Tensor with_item(const expr::Tensor& sequence, const Dim& position, const expr::Tensor& item,
                       ShapeEnv& shape_env);
expr::Tensor without_item(const expr::Tensor& sequence, const Dim& position, ShapeEnv& shape_env);

/// Whether all its items are known to have one shape.
bool is_uniform(const expr::Tensor& sequence);

// Conversions. `example` gives the dtype and shape of an item, for a sequence that has none.

/// For a uniform sequence.
expr::Tensor as_stack(const expr::Tensor& sequence, const expr::TensorType& example);
/// For one whose items have one rank.
Ragged as_ragged(const expr::Tensor& sequence, const expr::TensorType& example, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
