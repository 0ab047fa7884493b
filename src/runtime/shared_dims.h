// The axes of a plan's inputs that share a named size.
#pragma once

#include <span>
#include <vector>

#include "runtime/plan.h"

namespace tensorkiln::runtime {

/// A name's first use, and a later one.
struct SharedDim {
  struct Axis {
    std::size_t port, index;
  };
  Axis first, later;
};

std::vector<SharedDim> ties_of(const Plan& plan);

/// The first of the ties that the inputs, in port order, give two values for. Null if there is none.
const SharedDim* find_broken(std::span<const SharedDim> ties, const Plan& plan,
                             std::span<const Tensor> inputs);

}  // namespace tensorkiln::runtime
