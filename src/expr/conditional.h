// Constants in code that may never run.
//
// A constant is computed when the program is compiled. In a branch or a loop, one whose checks may fail
// must instead wait until its body runs, so it does not count as a constant.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// While one lives, the tensors made on this thread belong to a body.
class ConditionalScope {
 public:
  ConditionalScope();
  ~ConditionalScope();
  ConditionalScope(const ConditionalScope&) = delete;
  ConditionalScope& operator=(const ConditionalScope&) = delete;

  static bool is_open();
};

/// Whether `e` has a check that is not known to pass.
bool may_fail(const PrimExpr& e);

}  // namespace tensorkiln::expr
