// Computing a wide layer band by band, inside the kernel whose window slides over it.
#pragma once

#include "ir/module.h"
#include "target/target.h"

namespace tensorkiln::passes {

struct Banding {
  std::size_t row_axes;
  schedule::Halo halo;
};

/// How `producer` could lead a group whose stages share `row_axes`, if that pays: it is a product with few
/// weights, too large for the caches, and `readers` take a window of its rows for each of theirs. The rows
/// that two bands share are computed twice.
std::optional<Banding> plan_bands(const Stage& producer, std::span<const Stage* const> readers,
                                  std::size_t row_axes, const Target& target);

}  // namespace tensorkiln::passes
