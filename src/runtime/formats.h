// The formats of a plan's ports.
#pragma once

#include <span>

#include "runtime/plan.h"

namespace tensorkiln::runtime {

/// Throws if an input is in one format and its port in another. ND suits any.
void check_formats(const Plan& plan, std::span<const Tensor> inputs);

/// Gives each result the format of its port, and its origin, so that it converts back.
void apply_formats(const Plan& plan, std::span<const Tensor> inputs, std::span<Tensor> results);

}  // namespace tensorkiln::runtime
