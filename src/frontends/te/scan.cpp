// `te::scan`: from formulas over all of time to a loop that computes one row at a time.
#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "expr/products.h"
#include "expr/traverse.h"
#include "frontends/te/requirements.h"

namespace tensorkiln::te {
namespace {

using expr::Indices;
using expr::Op;

const expr::PrimExpr& row_read(const expr::PrimExpr& read) {
  return read.arg(0).op() == Op::checked_index ? read.arg(0).arg(0) : read.arg(0);
}

struct State {
  expr::Tensor init, update, placeholder;
  /// The loop carries this many of the latest rows, which is all that reads at a fixed distance need,
  std::int64_t lags = 0;
  /// and all the rows only if some other read needs them.
  bool needs_history = false;
  /// In the loop's body: the rows t - 1, t - 2 and so on, and then any history.
  expr::Tensors carried{};
};

class Scan {
 public:
  Scan(std::vector<State> states, std::string name, detail::Requirements& requirements)
      : states_(std::move(states)), name_(std::move(name)), requirements_(requirements) {
    for (const State& state : states_) check_types(state);
    length_ = states_[0].update.shape()[0];
    start_ = states_[0].init.shape()[0];
    step_ = make_variable("step", tensorkiln::max(length_ - start_, Dim(0)));
    now_ = start_ + step_;
    find_stages();
  }

  /// The serial numbers of the tensors that are computed row by row.
  std::unordered_set<std::uint64_t> stage_serials() const {
    std::unordered_set<std::uint64_t> serials;
    for (const expr::Tensor& stage : stages_) serials.insert(stage->serial);
    return serials;
  }

  expr::Tensors results() {
    expr::Tensors stacks(states_.size());
    if (extent_of(step_) != 0) {
      for (const expr::Tensor& stage : stages_) {
        if (stage->is_computed()) survey_reads(stage, stage->body());
        if (keeps_stand_in(stage)) survey_reads(stage, stage->stand_in());
      }
      const expr::Tensors outputs = expr::counted_loop(
          extent_of(step_), first_states(),
          [&](const Dim& counter, const expr::Tensors& carried) { return body(counter, carried); });
      stacks.assign(outputs.end() - std::ssize(states_), outputs.end());
    }
    expr::Tensors results;
    for (const State& state : states_) {
      const expr::Tensor& stack = stacks[results.size()];
      const auto element = [&](const Indices& i) {
        if (!stack.defined()) return first_row(state, i);
        return expr::if_then_else(expr::lt(i[0], start_), first_row(state, i),
                                  stack(prefixed(i[0] - start_, tail(i))));
      };
      results.push_back(
          expr::compute(state.update.shape(), element,
                        states_.size() == 1 ? name_ : fmt::format("{}.v{}", name_, results.size())));
    }
    return results;
  }

 private:
  void check_types(const State& state) {
    const auto& [init, update, placeholder] = std::tie(state.init, state.update, state.placeholder);
    if (!placeholder->is_placeholder() || std::ranges::count(states_, placeholder, &State::placeholder) > 1)
      fail(ErrorKind::value, "scan: the state '{}' must be a placeholder, listed once", placeholder->name);
    const std::string what = fmt::format(
        "scan: the state '{}' is {}, its update is {} and its init is {}; they must agree, but for the "
        "length of init, with time as the first axis and the same lengths for every state",
        placeholder->name, placeholder.type_str(), update.type_str(), init.type_str());
    const bool is_number = init->is_computed() && expr::as_constant(init->body());
    if (update.dtype() != placeholder.dtype() || (init.dtype() != update.dtype() && !is_number))
      fail(ErrorKind::type, "{}", what);
    if (update.rank() == 0 || update.rank() != placeholder.rank() || update.rank() != init.rank())
      fail(ErrorKind::value, "{}", what);
    graph::ShapeEnv& sizes = requirements_.sizes();
    for (std::size_t axis = 0; axis < update.shape().size(); ++axis) {
      sizes.require_equal(placeholder.shape()[axis], update.shape()[axis], what);
      sizes.require_equal(init.shape()[axis], (axis == 0 ? states_[0].init : update).shape()[axis], what);
    }
    sizes.require_equal(update.shape()[0], states_[0].update.shape()[0], what);
  }

  State* state_at(const expr::Tensor& tensor) {
    const auto found = std::ranges::find(states_, tensor, &State::placeholder);
    return found == states_.end() ? nullptr : &*found;
  }

  bool varies(const expr::Tensor& tensor) {
    return state_at(tensor) != nullptr || rows_.contains(tensor.get()) || unavailable_.contains(tensor.get());
  }

  /// Whether it is the one kernel that can be run a row at a time.
  static bool has_separate_rows(const expr::Tensor& tensor) {
    return tensor.rank() > 1 && expr::RunningProducts::of(tensor);
  }

  /// The stages are the updates and whatever else depends on a state. The rest is computed whole, beforehand.
  void find_stages() {
    expr::Tensors updates;
    std::uint64_t oldest = states_[0].placeholder->serial;
    for (const State& state : states_) {
      updates.push_back(state.update);
      oldest = std::min(oldest, state.placeholder->serial);
    }
    const auto is_old = [&](const expr::Tensor& x) { return x->serial < oldest; };
    const auto depends_on_state = [&](const expr::Tensor& tensor) {
      return std::ranges::any_of(operands_of(tensor), [&](const expr::Tensor& x) { return varies(x); });
    };
    for (const expr::Tensor& tensor : expr::topological_order(updates, is_old)) {
      if (depends_on_state(tensor)) require_stage(tensor);
    }
    // What only a stand-in reads may be unfit to be a stage. That stand-in is then left out.
    for (const expr::Tensor& tensor : expr::order_with_stand_ins(updates, is_old)) {
      if (!rows_.contains(tensor.get()) && depends_on_state(tensor)) {
        if (is_fit(tensor)) {
          rows_[tensor.get()] = {};
        } else {
          unavailable_.insert(tensor.get());
        }
      }
      if (rows_.contains(tensor.get())) stages_.push_back(tensor);
    }
    for (const expr::Tensor& update : updates) {
      if (update->is_computed() && !varies(update) && std::ranges::count(stages_, update) == 0)
        stages_.push_back(update);
    }
  }

  void require_stage(const expr::Tensor& tensor) {
    if (tensor->operation() && !has_separate_rows(tensor)) {
      fail(ErrorKind::unsupported,
           "scan: an update must be formulas, but '{}' depends on a state and is not one", tensor->name);
    }
    if (tensor.rank() == 0)
      fail(ErrorKind::value,
           "scan: '{}' depends on a state, so its first axis must be time, but it has no axes", tensor->name);
    requirements_.sizes().require_equal(
        tensor.shape()[0], length_,
        fmt::format("scan: '{}' depends on a state, so its first axis must be time, but it is {}",
                    tensor->name, tensor.type_str()));
    times_.push_back(tensor.shape()[0]);
    rows_[tensor.get()] = {};
  }

  bool is_fit(const expr::Tensor& tensor) {
    if (tensor.rank() == 0 || std::ranges::count(times_, tensor.shape()[0]) == 0) return false;
    if (tensor->is_computed()) return reads_only_known_rows(tensor, tensor->body());
    const auto is_known = [&](const expr::Tensor& x) { return rows_.contains(x.get()) || !varies(x); };
    return has_separate_rows(tensor) && std::ranges::all_of(tensor->operation()->operands, is_known);
  }

  bool reads_only_known_rows(const expr::Tensor& stage, const expr::PrimExpr& formula) {
    return std::ranges::all_of(expr::reads_of(formula_now(stage, formula)), [&](const expr::PrimExpr& read) {
      if (state_at(read->tensor) != nullptr) return lag_of(read).value_or(1) >= 1;
      return rows_.contains(read->tensor.get()) ? lag_of(read) == 0 : !varies(read->tensor);
    });
  }

  expr::PrimExpr formula_now(const expr::Tensor& stage, const expr::PrimExpr& formula) const {
    return expr::substitute(formula, {{stage->axes()[0], now_}});
  }

  bool keeps_stand_in(const expr::Tensor& stage) {
    return stage->stand_in().defined() && reads_only_known_rows(stage, stage->stand_in());
  }

  /// How many rows back a read looks, if that is a constant.
  std::optional<std::int64_t> lag_of(const expr::PrimExpr& read) const {
    const auto row = expr::try_dim(row_read(read));
    if (!row) return std::nullopt;
    // With a single step, simplification may have taken the step out of an index.
    const Dim lag = extent_of(step_) == 1 ? substitute(now_ - *row, {{step_, 0}}) : now_ - *row;
    return lag.is_constant() ? std::optional(lag.value()) : std::nullopt;
  }

  bool is_carried(std::optional<std::int64_t> lag) const {
    constexpr std::int64_t most_lags = 64;
    return lag && *lag <= most_lags && provably_le(*lag, start_);
  }

  void survey_reads(const expr::Tensor& stage, const expr::PrimExpr& formula) {
    for (const expr::PrimExpr& read : expr::reads_of(formula_now(stage, formula))) {
      State* state = state_at(read->tensor);
      if (state == nullptr && !rows_.contains(read->tensor.get())) continue;
      const auto lag = lag_of(read);
      if (state == nullptr && lag != 0) {
        fail(ErrorKind::value,
             "scan: '{}' reads another row of '{}' than its own; only a state can be read at earlier rows",
             stage->name, read->tensor->name);
      }
      if (state == nullptr) continue;
      if (lag && *lag < 1) {
        fail(ErrorKind::index,
             "scan: '{}' reads the state '{}' at a row that is not computed yet; row t may read t - 1 and "
             "earlier",
             stage->name, read->tensor->name);
      }
      state->lags = std::max(state->lags, is_carried(lag) ? *lag : 0);
      state->needs_history = state->needs_history || !is_carried(lag);
    }
  }

  static expr::PrimExpr first_row(const State& state, const Indices& i) {
    return expr::cast(state.update.dtype(), state.init(i));
  }

  expr::Tensors first_states() const {
    expr::Tensors first;
    for (const State& state : states_) {
      const std::string& name = state.placeholder->name;
      for (std::int64_t lag = 1; lag <= state.lags; ++lag) {
        first.push_back(expr::compute(
            tail(state.update.shape()),
            [&](const Indices& i) { return first_row(state, prefixed(start_ - lag, i)); }, name));
      }
      if (!state.needs_history) continue;
      first.push_back(expr::compute(
          state.update.shape(),
          [&](const Indices& i) {
            return expr::if_then_else(expr::lt(i[0], start_), first_row(state, i),
                                      expr::make_constant(state.update.dtype(), 0));
          },
          name));
    }
    return first;
  }

  /// A read of a state or of another stage, from what the loop has.
  expr::PrimExpr redirected(const expr::PrimExpr& read) {
    const State* state = state_at(read->tensor);
    if (state == nullptr && !rows_.contains(read->tensor.get())) return read;
    expr::Exprs indices(read->args.begin() + 1, read->args.end());
    if (state == nullptr) return expr::make_read(rows_.at(read->tensor.get()), std::move(indices));
    if (const auto lag = lag_of(read); is_carried(lag))
      return expr::make_read(state->carried[*lag - 1], std::move(indices));
    const std::string what = fmt::format("the rows of '{}' so far", read->tensor->name);
    return expr::make_read(state->carried.back(),
                           prefixed(expr::checked_index(row_read(read), now_, what), std::move(indices)));
  }

  expr::Tensors body(const Dim& counter, const expr::Tensors& carried) {
    auto next_carried = carried.begin();
    for (State& state : states_) {
      const auto first =
          std::exchange(next_carried, next_carried + state.lags + (state.needs_history ? 1 : 0));
      state.carried.assign(first, next_carried);
    }
    const Dim now = start_ + counter;
    std::unordered_map<const expr::TensorNode*, expr::Tensor> made;
    const auto row_of = [&](const expr::Tensor& all) {
      if (made.contains(all.get())) return made[all.get()];
      return expr::compute(
          tail(all.shape()), [&](const Indices& i) { return all(prefixed(now, i)); }, all->name);
    };
    for (const expr::Tensor& stage : stages_) {
      const expr::OriginScope origin(stage->origin);
      const auto make = [&](const expr::PrimExpr& whole) {
        const expr::PrimExpr formula = expr::rewrite(formula_now(stage, whole), [&](const expr::PrimExpr& e) {
          return e.op() == Op::read ? redirected(e) : e;
        });
        // Reads are checked again, now that the rows of init are left out.
        const expr::PrimExpr safe =
            requirements_.checked(prefixed(step_, tail(stage->axes())), formula, stage->name);
        return expr::compute_over(tail(stage->axes()), expr::substitute(safe, {{step_, counter}}),
                                  stage->name);
      };
      const auto products = expr::RunningProducts::of(stage);
      made[stage.get()] = products                ? products->of_each(row_of).call()
                          : keeps_stand_in(stage) ? expr::remade(stage, make)
                                                  : make(stage->body());
      if (rows_.contains(stage.get())) rows_[stage.get()] = made[stage.get()];
    }

    expr::Tensors next, rows;
    for (const State& state : states_) {
      const expr::Tensor& update = state.update;
      const expr::Tensor row = row_of(update);
      rows.push_back(row);
      for (std::int64_t lag = 1; lag <= state.lags; ++lag)
        next.push_back(lag == 1 ? row : state.carried[lag - 2]);
      if (!state.needs_history) continue;
      next.push_back(expr::compute(
          update.shape(),
          [&](const Indices& i) {
            return expr::select(expr::eq(i[0], now), row(tail(i)), state.carried.back()(i));
          },
          update->name));
    }
    next.insert(next.end(), rows.begin(), rows.end());
    return next;
  }

  std::vector<State> states_;
  std::string name_;
  detail::Requirements& requirements_;
  /// The rows from `start_` to `length_` - 1 are computed. `now_` is that of step number `step_`.
  Dim length_, start_, step_, now_;
  expr::Tensors stages_;
  std::vector<Dim> times_;  ///< The sizes that are required to equal `length_`.
  /// Those that depend on a state, but are no stage.
  std::unordered_set<const expr::TensorNode*> unavailable_;
  /// For each stage that depends on a state, its current row in the loop's body.
  std::unordered_map<const expr::TensorNode*, expr::Tensor> rows_;
};

}  // namespace

Tensors scan(const Tensors& init, const Tensors& update, const Tensors& state, const std::string& name) {
  if (state.empty() || init.size() != state.size() || update.size() != state.size()) {
    fail(ErrorKind::value, "scan: expected an init and an update for each state, got {}, {} and {} states",
         init.size(), update.size(), state.size());
  }
  const expr::OriginScope origin(detail::origin_for(name));
  detail::Requirements requirements;
  std::vector<State> states;
  api::Needs of_updates;
  for (std::size_t i = 0; i < state.size(); ++i) {
    states.push_back({api::unwrap(init[i]), api::unwrap(update[i]), api::unwrap(state[i])});
    requirements.add(detail::state_of(init[i]).needs);
    requirements.add(detail::state_of(state[i]).needs);
    of_updates |= detail::state_of(update[i]).needs;
  }
  Scan loop(std::move(states), name, requirements);
  requirements.add(of_updates.without_reads_of(loop.stage_serials()));
  return requirements.finish(loop.results());
}

}  // namespace tensorkiln::te
