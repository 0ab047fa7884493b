// Proving inequalities of indices from the conditions that hold at one point of a formula.
#pragma once

#include <vector>

#include "symbolic/symbolic.h"

namespace tensorkiln::expr {

/// Assumptions of the form x >= 0.
class Facts {
 public:
  void assume(const Dim& non_negative);
  /// Inside a loop over `variable`, its extent is not 0.
  void enter(const Dim& variable);

  /// Whether x >= 0 follows. False means "not shown"; the search is short.
  bool proves(const Dim& x) const;

 private:
  void add(const Dim& fact, int& budget);
  bool search(const Dim& x, int facts_left, int& budget) const;
  bool eliminate_with(const Dim& fact, const Dim& x, int facts_left, int& budget) const;

  std::vector<Dim> facts_;
};

}  // namespace tensorkiln::expr
