// What the sizes of a function and of all its bodies have in common.
#pragma once

#include <map>
#include <optional>

#include "lower/shape_env.h"
#include "lower/specialisation.h"

namespace tensorkiln::graph {

struct ShapeEnv::Shared {
  std::unordered_set<std::string> input_symbols;
  /// The symbols that are bound in the course of a run, each with the `now()` at which it was made.
  std::unordered_map<std::string, std::uint64_t> run_time_symbols;
  /// The abbreviations of formulas of the inputs' sizes, which like those are fixed when a run starts.
  std::unordered_set<std::string> derived_symbols;
  /// The value that an input takes if it is not fed.
  std::unordered_map<const expr::TensorNode*, Tensor> default_values;

  /// Null where the function cannot be lowered again.
  Specialisation* specialisation = nullptr;
  /// Set when a body fails because its structure depends on a value of its own, or on the iteration.
  bool body_needs_value = false;
  /// The bodies being built, and how many have been since the outermost of them was begun.
  int open_bodies = 0, bodies_built = 0;

  /// The questions that split an iteration in two (fork.h). Each is known by its node and its wording.
  struct Unswitching {
    const ShapeEnv* start;  ///< Those of the loop's body.
    std::map<std::string, bool> chosen{};
    std::unordered_set<std::string> seen{};
    bool may_unswitch = true;
    /// Set when lowering stops at a new one.
    std::optional<Dim> condition{};
    std::string subject{};
  };
  /// By the sizes with which the iteration is being built.
  std::unordered_map<const ShapeEnv*, Unswitching*> unswitchings;

  /// On the clock of `TensorNode::serial`.
  static std::uint64_t now() { return expr::make_tensor({})->serial; }
  bool has_symbol_since(const Dim& x, std::uint64_t time) const;
};

}  // namespace tensorkiln::graph
