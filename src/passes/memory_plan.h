// Placing intermediates in an arena, so that those that are never live together share space.
#pragma once

#include <span>
#include <vector>

#include "symbolic/symbolic.h"

namespace tensorkiln::passes {

/// A buffer that step `first` writes and step `last` is the last to read.
struct Lifetime {
  Dim bytes;
  std::size_t first, last;
};

struct Arena {
  std::vector<Dim> offsets;  ///< Of each buffer; multiples of the alignment.
  Dim bytes = 0;
};

/// The buffers are in order of `first`. They are dealt into slots, each as large as its largest buffer: which
/// slot is chosen at the size hints, and the offsets are then right at every size.
Arena plan_arena(std::span<const Lifetime> buffers, std::int64_t alignment);

}  // namespace tensorkiln::passes
