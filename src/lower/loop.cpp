// Lowering a loop, by iteration to a fixed point. The body is built on the guess that each loop-carried value
// keeps its initial type and sizes, and built again with symbols for those that changed, until no more do.

#include <algorithm>
#include <set>

#include "base/error.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "lower/aggregate.h"
#include "lower/control.h"
#include "lower/rows.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {
namespace {

using Unswitching = ShapeEnv::Shared::Unswitching;

/// Each condition that is unswitched doubles the size of the body.
constexpr std::size_t most_conditions = 4;

/// Empty if lowering stopped at a new condition, which is then in `unswitching.condition`.
std::optional<Iteration> attempt(ShapeEnv& shape_env, Unswitching& unswitching,
                                 FunctionRef<Iteration(ShapeEnv&)> build) {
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

/// Builds one iteration. If its structure depends on a condition that the iteration itself computes, it
/// becomes a branch on that condition, with a whole copy of the body on each side. The condition's operands
/// are then computed twice.
Iteration unswitch(ShapeEnv& shape_env, Unswitching unswitching, FunctionRef<Iteration(ShapeEnv&)> build) {
  unswitching.may_unswitch = unswitching.chosen.size() < most_conditions;
  if (auto iteration = attempt(shape_env, unswitching, build)) return *iteration;

  std::ptrdiff_t states = 0;
  bool always_continues = true;
  const Tensors values = make_branch(shape_env, *unswitching.condition, [&](bool holds, ShapeEnv& inner) {
    Unswitching next_level{.start = unswitching.start, .chosen = unswitching.chosen};
    next_level.chosen[unswitching.subject] = holds;
    const Iteration next = unswitch(inner, std::move(next_level), build);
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

using Builder = FunctionRef<Iteration(const Dim&, const Tensors&, ShapeEnv&)>;

/// A larger trip count is taken to mean "no limit": its scan outputs grow as it runs, and are not allocated
/// in advance.
constexpr std::int64_t most_slices_ahead = std::int64_t{1} << 31;
constexpr std::int64_t most_peeled = 64;

enum class Guess { untried, yes, no };

/// A loop-carried value, and the current guess at its type.
struct State {
  expr::Tensor value;
  FlattenedType type;
  Tensors first{};  ///< `value`, flattened.
  std::set<std::pair<std::size_t, std::size_t>>
      changing{};  ///< The sizes that vary, as pairs of a part and an axis.
  /// Carrying a value copies it on every iteration. So a stack that the body only appends to becomes a scan
  /// output,
  Guess collecting = Guess::untried;
  /// and a value that it only passes on is read from outside the loop.
  Guess passing_on = Guess::untried;
};

void check_slice(const expr::Tensor& slice) {
  if (slice->aggregate()) fail(ErrorKind::type, "a scan output is {}, expected a tensor", kind_of(slice));
}

/// One build of the body, under the current guesses.
class Attempt {
 public:
  Attempt(ShapeEnv& shape_env, const Dim& limit, std::vector<State>& states, Builder build)
      : shape_env_(shape_env), states_(states), body_(shape_env) {
    counter_ = shape_env.new_size();
    // This always holds. As a known fact, it lets a slice that starts at the counter have a constant size.
    if (!shape_env.depends_on_data(limit) && !shape_env.known_le(limit, 0) &&
        !provably_lt(most_slices_ahead, limit))
      body_.shape_env.require_le(counter_ + 1, limit, "the counter has passed the limit");
    for (const State& state : states) {
      Tensors& parts = placeholders_.emplace_back();
      if (is_passed_on(state)) {
        values_.push_back(state.value);
        continue;
      }
      for (const expr::Tensor& first : state.first) {
        Shape shape = first.shape();
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
          if (!state.changing.contains({parts.size(), axis})) continue;
          shape[axis] = is_collected(state) ? shape[axis] + counter_
                                            : operation_.symbols.emplace_back(shape_env.new_size());
        }
        parts.push_back(expr::placeholder(std::move(shape), first.dtype(), first->name));
      }
      std::span<const expr::Tensor> rest = parts;
      values_.push_back(state.type.unpack(rest));
    }
    next_ = unswitch(body_.shape_env, {.start = &body_.shape_env},
                     [&](ShapeEnv& inner) { return build(counter_, values_, inner); });
    TK_ASSERT(next_.states.size() == states.size());
  }

  /// Whether the fixed point is reached. If not, it weakens the guesses that failed.
  bool settles() {
    bool settled = passes_on_rightly();
    if (!settled) return false;
    for (std::size_t k = 0; k < states_.size(); ++k) settled = keeps_form(k) && settled;
    if (!settled) return false;
    for (std::size_t k = 0; k < states_.size(); ++k) settled = keeps_sizes(k) && settled;
    for (const expr::Tensor& slice : next_.slices) {
      check_slice(slice);
      body_.add_output(slice);
    }
    return settled && collects_rightly();
  }

  Tensors finish(const Dim& limit, const Dim& starts) {
    const Dim continues = body_.shape_env.simplify(next_.continues);
    const bool is_counted =
        starts == 1 && continues == 1 && (!limit.is_constant() || limit.value() <= most_slices_ahead);
    if (!is_counted) operation_.symbols.push_back(counter_);
    for (std::size_t k = 0; k < states_.size(); ++k) {
      if (is_collected(states_[k]) || is_passed_on(states_[k])) continue;
      operation_.operands.insert(operation_.operands.end(), states_[k].first.begin(), states_[k].first.end());
      for (const expr::Tensor& part : placeholders_[k]) {
        body_.function.inputs.push_back({part});
        operation_.outputs.push_back({part.dtype(), part.shape()});
      }
    }
    const std::size_t carried = operation_.outputs.size();
    for (const expr::Output& slice : std::span(body_.function.outputs).subspan(carried)) {
      Shape shape = {is_counted ? max(limit, 0) : counter_};
      for (const Dim& size : slice.tensor.shape())
        shape.push_back(body_.is_outer(size) ? size : operation_.symbols.emplace_back(shape_env_.new_size()));
      operation_.outputs.push_back({slice.tensor.dtype(), std::move(shape)});
    }
    operation_.action = expr::Loop{counter_, limit, starts, continues, body_.finish(operation_.operands)};

    const Tensors outputs = perform(std::move(operation_), shape_env_);
    std::span<const expr::Tensor> parts = outputs, stacks = parts.subspan(carried, next_.slices.size());
    auto collected = stacks.end();
    Tensors results;
    for (const State& state : states_) {
      results.push_back(is_passed_on(state)   ? state.value
                        : is_collected(state) ? as_value({Stack{join_rows(state.first[0], *collected++)}})
                                              : state.type.unpack(parts));
    }
    results.insert(results.end(), stacks.begin(), stacks.end());
    return results;
  }

 private:
  static bool is_collected(const State& state) { return state.collecting == Guess::yes; }
  static bool is_passed_on(const State& state) { return state.passing_on == Guess::yes; }

  /// Whether each state was rightly guessed to be passed on, or not to be.
  bool passes_on_rightly() {
    bool settled = true;
    for (std::size_t k = 0; k < states_.size(); ++k) {
      Guess& guess = states_[k].passing_on;
      const bool passes = next_.states[k] == values_[k];
      if (guess != (passes ? Guess::untried : Guess::yes) || (passes && is_collected(states_[k]))) continue;
      guess = passes ? Guess::yes : Guess::no;
      settled = false;
    }
    return settled;
  }

  bool keeps_form(std::size_t k) {
    State& state = states_[k];
    if (is_passed_on(state)) return true;
    const std::optional<FlattenedType> type = state.type.joined(body_.flattened_type_of(next_.states[k]));
    if (!type) {
      shape_env_.shared().body_needs_value = true;
      fail(ErrorKind::unsupported, "the carried value {} changes its rank, from {} to {}", k,
           state.value.type_str(), next_.states[k].type_str());
    }
    if (type->same_as(state.type)) return true;
    state = {.value = state.value, .type = *type, .passing_on = state.passing_on};
    return false;
  }

  /// Whether no new size of state `k` turned out to vary. It adds the next state to the body's outputs.
  bool keeps_sizes(std::size_t k) {
    State& state = states_[k];
    if (is_collected(state) || is_passed_on(state)) return true;
    const std::size_t known = state.changing.size();
    const Tensors parts = state.type.pack(next_.states[k], body_.shape_env);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      body_.add_output(parts[part]);
      for (std::size_t axis = 0; axis < parts[part].shape().size(); ++axis) {
        if (!body_.shape_env.known_equal(parts[part].shape()[axis], placeholders_[k][part].shape()[axis]))
          state.changing.emplace(part, axis);
      }
    }
    return state.changing.size() == known;
  }

  /// The item that the body appends to a state, if that is all that it does to it.
  expr::Tensor appended_to(std::size_t k) const {
    const auto* stack = form_if<Stack>(next_.states[k]);
    const bool appends =
        stack != nullptr && !is_passed_on(states_[k]) && !states_[k].type.is_optional &&
        stack->before == placeholders_[k][0] && states_[k].changing.size() == 1 &&
        std::ranges::equal(stack->appended.shape(), std::span(states_[k].first[0].shape()).subspan(1));
    return appends ? stack->appended : expr::Tensor();
  }

  /// Whether each state was rightly guessed to be a scan output, or not one. It adds the appended items to
  /// the body's outputs.
  bool collects_rightly() {
    for (std::size_t k = 0; k < states_.size(); ++k) {
      if (is_collected(states_[k]) && appended_to(k).defined()) body_.add_output(appended_to(k));
    }
    const Tensors read = expr::topological_order(
        expr::roots_of(body_.function), [&](const expr::Tensor& tensor) { return !body_.has(tensor); });
    bool settled = true;
    for (std::size_t k = 0; k < states_.size(); ++k) {
      Guess& collecting = states_[k].collecting;
      const Guess before = collecting;
      const bool appends = appended_to(k).defined();
      if (before == Guess::untried && appends) collecting = Guess::yes;
      if (before == Guess::yes && (!appends || std::ranges::count(read, placeholders_[k][0]) > 0))
        collecting = Guess::no;
      settled = settled && collecting == before;
    }
    return settled;
  }

  ShapeEnv& shape_env_;
  std::vector<State>& states_;
  Body body_;
  Dim counter_;
  std::vector<Tensors> placeholders_;  ///< The body's parameters: the parts of each state.
  Tensors values_;                     ///< The states, as the body sees them.
  Iteration next_;
  expr::Operation operation_;
};

Tensors settled_loop(ShapeEnv& shape_env, const Dim& limit, const Dim& starts, const Tensors& initial,
                     Builder body) {
  std::vector<State> states;
  for (const expr::Tensor& value : initial) states.push_back({value, FlattenedType(value)});
  for (;;) {
    for (State& state : states) {
      if (state.first.empty()) state.first = state.type.pack(state.value, shape_env);
    }
    Attempt attempt(shape_env, shape_env.simplify(limit), states, body);
    if (attempt.settles()) return attempt.finish(shape_env.simplify(limit), shape_env.simplify(starts));
  }
}

/// The results of a loop that runs zero times.
Tensors without_iterations(ShapeEnv& shape_env, Tensors states, Builder body) {
  std::vector<expr::TensorType> stacks;
  {
    Body unused(shape_env);
    for (const expr::Tensor& slice : body(0, states, unused.shape_env).slices) {
      check_slice(slice);
      stacks.push_back({slice.dtype(), unused.flattened_type_of(slice).shapes[0]});
      stacks.back().shape.emplace(stacks.back().shape.begin(), 0);
    }
  }
  for (const expr::TensorType& type : stacks) states.push_back(zeros_of(type));
  return states;
}

/// Stacks the slices of the peeled iterations, followed by the rows of `rest`, which may be undefined.
expr::Tensor stack_before(const Tensors& slices, const expr::Tensor& rest, ShapeEnv& shape_env) {
  constexpr std::string_view what = "a scan output must keep its shape";
  const Shape& shape = slices[0].shape();
  for (const expr::Tensor& slice : slices) {
    if (slice->aggregate() || slice.shape().size() != shape.size() || slice.dtype() != slices[0].dtype())
      fail(ErrorKind::value, "{}", what);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape_env.require_equal(slice.shape()[axis], shape[axis], what);
  }
  expr::Tensor first = as_stack(as_value({List{slices[0].dtype(), slices}}), {});
  if (!rest.defined()) return first;
  if (rest.rank() != first.rank() || rest.dtype() != first.dtype()) fail(ErrorKind::value, "{}", what);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    shape_env.require(max(is_equal(rest.shape()[0], 0), is_equal(rest.shape()[axis + 1], shape[axis])), what);
  return join_rows(first, rest);
}

}  // namespace

/// If no single body can serve every iteration, the first iterations are peeled until one can serve the rest.
Tensors make_loop(ShapeEnv& shape_env, const Dim& limit, const Dim& starts, const Tensors& initial,
                  Builder body) {
  if (starts == 0 || shape_env.known_le(limit, 0)) return without_iterations(shape_env, initial, body);
  const std::size_t count = initial.size();
  Iteration last{.states = initial, .continues = starts};
  std::vector<Tensors> slices;  // By output, and then by iteration.
  Tensors results;
  for (std::int64_t done = 0;; ++done) {
    try {
      const auto rest = [&](const Dim& counter, const Tensors& states, ShapeEnv& inner) {
        return body(counter + done, states, inner);
      };
      results = settled_loop(shape_env, limit - done, last.continues, last.states, rest);
      break;
    } catch (const Error&) {
      if (!std::exchange(shape_env.shared().body_needs_value, false)) throw;
      const Dim goes_on = (1 - is_equal(last.continues, 0)) * is_less_equal(done + 1, limit);
      if (shape_env.specialise(goes_on, "the number of iterations") == 0) {
        results = done == 0 ? without_iterations(shape_env, initial, body) : last.states;
        break;
      }
      if (done == most_peeled) throw;
    }
    last = body(done, last.states, shape_env);
    slices.resize(last.slices.size());
    for (std::size_t k = 0; k < slices.size(); ++k) slices[k].push_back(last.slices[k]);
  }
  if (!slices.empty()) results.resize(count + slices.size());
  for (std::size_t k = 0; k < slices.size(); ++k)
    results[count + k] = stack_before(slices[k], results[count + k], shape_env);
  return results;
}

}  // namespace tensorkiln::graph
