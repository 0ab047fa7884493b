// An LSTM with weights that the caller supplies, for the quantised form.
#pragma once

#include <functional>

#include "ops/common.h"

namespace tensorkiln::ops {

struct RecurrentWeights {
  expr::Tensor input, state;  ///< As ONNX's W and R.
  /// Applied to the sequence and to each state, before it is multiplied by them.
  std::function<expr::Tensor(const expr::Tensor&)> operand = std::identity();
};

/// The other inputs and the attributes are those of ONNX's LSTM.
Tensors lstm(Call& call, const RecurrentWeights& weights);

}  // namespace tensorkiln::ops
