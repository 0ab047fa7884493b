// Outputs that extend an input, as a key-value cache does, so that a run can do that in place.
#pragma once

#include "ir/module.h"

namespace tensorkiln::passes {

/// Where an output is an input followed by something else along one axis, leaves a stage for that tail and an
/// `Outline::Append`. Other stages then read both tensors with spare room on that axis, which each run
/// measures from the caller's strides. Run it first.
void find_appends(Module& module, const expr::Function& function);

/// The part of a tensor's shape that may be read: all of it, but for any spare room.
const Shape& filled_shape(const expr::Tensor& tensor);

}  // namespace tensorkiln::passes
