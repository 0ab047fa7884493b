// What a formula relies on besides the tensors that it reads.
#pragma once

#include <memory>
#include <vector>

#include "expr/function.h"

namespace tensorkiln::api {

/// A set of guards, and of symbols that are read from data. Formulas are built in no scope that could hold
/// these, so each handle carries its own. Sets share their parts: a copy or a union takes constant time.
class Needs {
 public:
  Needs() = default;
  /// Those of `function`, whose symbols must be unique ones.
  explicit Needs(expr::Function function);

  Needs& operator|=(const Needs& other);
  /// Appends them to `function`, in the order that they arose.
  void add_to(expr::Function& function) const;

 private:
  struct Node;
  std::shared_ptr<Node> node_;
};

}  // namespace tensorkiln::api
