#include "lower/unswitching.h"

#include "base/error.h"
#include "expr/compute.h"
#include "lower/shape_env_shared.h"

namespace tensorkiln::graph {
namespace {

using Builder = FunctionRef<Iteration(ShapeEnv&)>;
using Unswitching = ShapeEnv::Shared::Unswitching;

/// Each doubles the code.
constexpr std::size_t most_conditions = 4;

/// Nothing, if it stopped at a question.
std::optional<Iteration> attempt(ShapeEnv& shape_env, Unswitching& unswitching, Builder build) {
  auto& unswitchings = shape_env.shared().unswitchings;
  unswitchings[&shape_env] = &unswitching;
  std::optional<Iteration> result;
  try {
    result = build(shape_env);
  } catch (...) {
    unswitchings.erase(&shape_env);
    if (!unswitching.condition) throw;
  }
  unswitchings.erase(&shape_env);
  return result;
}

Iteration build_with(ShapeEnv& shape_env, Unswitching unswitching, Builder build) {
  unswitching.may_unswitch = unswitching.chosen.size() < most_conditions;
  if (auto iteration = attempt(shape_env, unswitching, build)) return *iteration;

  std::ptrdiff_t states = 0;
  bool always_continues = true;
  const Tensors values = make_branch(shape_env, *unswitching.condition, [&](bool holds, ShapeEnv& inner) {
    Unswitching next_level{.start = unswitching.start, .chosen = unswitching.chosen};
    next_level.chosen[unswitching.subject] = holds;
    const Iteration next = build_with(inner, std::move(next_level), build);
    states = std::ssize(next.states);
    always_continues = always_continues && next.continues == 1;
    Tensors all = next.states;
    all.insert(all.end(), next.slices.begin(), next.slices.end());
    all.push_back(expr::from_elements({}, {next.continues}, DType::int64, "continues"));
    return all;
  });
  return {{values.begin(), values.begin() + states},
          {values.begin() + states, values.end() - 1},
          always_continues ? Dim(1) : shape_env.value(values.back()())};
}

}  // namespace

Iteration unswitch_iteration(ShapeEnv& shape_env, Builder build) {
  return build_with(shape_env, {.start = &shape_env}, build);
}

}  // namespace tensorkiln::graph
