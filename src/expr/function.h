// What the compiler takes: tensor expressions with their inputs, outputs and run-time conditions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "expr/expr.h"
#include "symbolic/guard.h"
#include "symbolic/size_hints.h"

namespace tensorkiln::expr {

struct Input {
  /// A placeholder, whose name is the port's. Each of its dimensions is an integer or one named size.
  Tensor tensor;
  /// If defined, the value when a run feeds none.
  tensorkiln::Tensor default_value;
};

struct Output {
  std::string name;
  Tensor tensor;
};

/// Gives a symbol the value of one element of an integer tensor, at run time.
struct SymbolSource {
  Dim symbol;
  Tensor tensor;
  std::int64_t element = 0;  ///< Row-major; the tensor's shape is constant.
  /// If set, `element` is unused: the symbol is one of the `Operation::symbols` of the operation that gives
  /// `tensor`.
  bool is_operations = false;

  /// For a size that only abbreviates a formula of earlier sizes, the formula. No kernel computes that one.
  std::optional<Dim> formula() const;
};

struct Function {
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  /// The symbols that no input's shape binds, in the order that they were made.
  std::vector<SymbolSource> symbols;
  /// Each is checked as soon as its symbols are bound, in this order.
  std::vector<Guard> guards;
  /// For the symbols of which something is known.
  SizeHints size_hints;
};

/// Checks that the expressions are well typed, that every variable, symbol and placeholder is bound, and that
/// no unguarded read is provably out of range.
void verify(const Function& function);

}  // namespace tensorkiln::expr
