// Away from its borders, a stencil needs none of its padding tests and clamps.
#pragma once

#include "schedule/builder.h"

namespace tensorkiln::schedule {

/// Inside `Lanes`: runs `body` on `value`. If that tests, clamps or wraps an index that differs from lane to
/// lane, or with the `unrolled` variables that the body goes on to bind, the body is written twice: once with
/// a value that does neither, for where none of those is near a border.
void with_interior(Builder& b, const PrimExpr& value, const Dim& lane, std::vector<Dim> unrolled,
                   FunctionRef<void(const PrimExpr&)> body);

}  // namespace tensorkiln::schedule
