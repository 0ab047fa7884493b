// The shape guards and run-time symbols that a formula depends on.
#pragma once

#include <memory>
#include <unordered_set>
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
  /// The guards that keep the reads of one tensor in range.
  Needs(std::vector<Guard> guards, const expr::Tensor& reader);

  Needs& operator|=(const Needs& other);
  /// All but the guards for the reads of the tensors with these serial numbers.
  Needs without_reads_of(const std::unordered_set<std::uint64_t>& readers) const;
  bool has_symbols() const;
  /// Appends them to `function`, in the order that they arose.
  void add_to(expr::Function& function) const;

 private:
  struct Node;
  /// Those that are not unions, oldest first.
  std::vector<std::shared_ptr<Node>> leaves() const;

  std::shared_ptr<Node> node_;
};

}  // namespace tensorkiln::api
