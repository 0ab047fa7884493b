#include "lower/unswitching.h"

#include "base/error.h"
#include "expr/compute.h"
#include "lower/shape_env_shared.h"

namespace tensorkiln::graph {
namespace {

using Builder = FunctionRef<Iteration(ShapeEnv&)>;
using Fork = ShapeEnv::Shared::Fork;

/// Each doubles the code.
constexpr std::size_t most_questions = 4;

/// Nothing, if it stopped at a question.
std::optional<Iteration> attempt(ShapeEnv& sizes, Fork& fork, Builder build) {
  auto& forks = sizes.shared().forks;
  forks[&sizes] = &fork;
  std::optional<Iteration> result;
  try {
    result = build(sizes);
  } catch (...) {
    forks.erase(&sizes);
    if (!fork.question) throw;
  }
  forks.erase(&sizes);
  return result;
}

Iteration build_with(ShapeEnv& sizes, Fork fork, Builder build) {
  fork.may_ask = fork.answers.size() < most_questions;
  if (auto iteration = attempt(sizes, fork, build)) return *iteration;

  std::ptrdiff_t states = 0;
  bool always_continues = true;
  const Tensors values = make_branch(sizes, *fork.question, [&](bool holds, ShapeEnv& inner) {
    Fork answered{.start = fork.start, .answers = fork.answers};
    answered.answers[fork.subject] = holds;
    const Iteration next = build_with(inner, std::move(answered), build);
    states = std::ssize(next.states);
    always_continues = always_continues && next.continues == 1;
    Tensors all = next.states;
    all.insert(all.end(), next.slices.begin(), next.slices.end());
    all.push_back(expr::from_elements({}, {next.continues}, DType::int64, "continues"));
    return all;
  });
  return {{values.begin(), values.begin() + states},
          {values.begin() + states, values.end() - 1},
          always_continues ? Dim(1) : sizes.value(values.back()())};
}

}  // namespace

Iteration fork_iteration(ShapeEnv& sizes, Builder build) {
  return build_with(sizes, {.start = &sizes}, build);
}

}  // namespace tensorkiln::graph
