#include "expr/read_checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/facts.h"
#include "expr/index_extremes.h"
#include "expr/printer.h"
#include "expr/simplify.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

/// A node is visited once for each set of conditions that it is under. Past this many visits, which only
/// nested choices over shared parts reach, conditions are ignored.
constexpr int most_visits = 20000;
constexpr int deepest_index = 8;

/// What is known where a part of the formula is computed.
struct Place {
  std::vector<Dim> variables;
  Facts facts;
  /// All of these are 1 here,
  std::vector<Dim> conditions;
  /// and if this is set, so is something else, such as a test of data.
  bool has_other_condition = false;

  void enter(std::span<const Dim> axes) {
    for (const Dim& axis : axes) {
      variables.push_back(axis);
      facts.enter(axis);
    }
  }
};

using Results = std::unordered_map<const ExprNode*, PrimExpr>;

/// The operations of two operands that Dims have too.
bool is_index_arithmetic(Op op) {
  return op == Op::add || op == Op::sub || op == Op::mul || op == Op::min || op == Op::max || is_division(op);
}

/// An integer as a Dim. Unlike the builders, this can use the facts to see that a divisor is positive.
std::optional<Dim> as_dim(const PrimExpr& e, const Facts& facts, int depth = deepest_index) {
  if (e.op() == Op::index) return e->index;
  if (e->has_read || depth == 0 || is_choice(e.op())) return std::nullopt;
  if (e.dtype() != DType::int64 || !is_index_arithmetic(e.op())) return try_dim(e);
  const auto a = as_dim(e.arg(0), facts, depth - 1), b = as_dim(e.arg(1), facts, depth - 1);
  if (!a || !b) return std::nullopt;
  const PrimExpr whole = apply(e.op(), {*a, *b});
  if (whole.op() == Op::index) return whole->index;
  const bool truncates = e.op() == Op::div || e.op() == Op::rem;
  if (!is_division(e.op()) || range_of(*b).low < 0 || !facts.proves(*b - 1) ||
      (truncates && !facts.proves(*a)))
    return std::nullopt;
  return e.op() == Op::div || e.op() == Op::floordiv ? floordiv(*a, *b) : mod(*a, *b);
}

class Checker {
 public:
  Checker(const std::string& owner, std::vector<Guard>& guards) : owner_(owner), guards_(guards) {}

  PrimExpr check(const PrimExpr& e, const Place& place) {
    Results results;
    return check(e, place, results);
  }

 private:
  PrimExpr check(const PrimExpr& e, const Place& place, Results& results) {
    if (!e->has_read) return e;
    if (++visits_ > most_visits && &results != &anywhere_)
      return check(e, {.has_other_condition = true}, anywhere_);
    if (const auto found = results.find(e.get()); found != results.end()) return found->second;
    const bool descends = &results != &anywhere_;
    const std::size_t sources = e.op() == Op::reduce ? e->args.size() / 3 : 0;
    Exprs args;
    for (std::size_t i = 0; i < e->args.size(); ++i) {
      const PrimExpr& arg = e.arg(i);
      if (e.op() == Op::read) {
        args.push_back(check_index(e->tensor, i, arg, place, results));
      } else if (descends && arg->has_read && e.op() == Op::if_then_else && i > 0) {
        args.push_back(check(arg, given(e.arg(0), i == 1, place)));
      } else if (descends && i < sources) {
        args.push_back(check(arg, inside(e->axes, place)));
      } else {
        args.push_back(check(arg, place, results));
      }
    }
    return results[e.get()] = with_args(e, std::move(args));
  }

  static Place inside(std::span<const Dim> axes, Place place) {
    // What is known of an axis says nothing about an inner reduction over the same one.
    if (std::ranges::find_first_of(axes, place.variables) != axes.end()) {
      place = {.variables = place.variables,
               .has_other_condition = place.has_other_condition || !place.conditions.empty()};
    }
    place.enter(axes);
    return place;
  }

  Place given(const PrimExpr& condition, bool holds, Place place) {
    int budget = 64;
    assume(condition, holds, place, budget);
    return place;
  }

  void assume(const PrimExpr& condition, bool holds, Place& place, int& budget) {
    const Op op = condition.op();
    const auto otherwise = is_choice(condition.op()) ? as_constant(condition.arg(2)) : std::nullopt;
    const bool is_both = holds ? op == Op::bit_and || (otherwise && otherwise->bits == 0) : op == Op::bit_or;
    if (--budget > 0 && op == Op::bit_not) return assume(condition.arg(0), !holds, place, budget);
    if (budget > 0 && is_both) {
      assume(condition.arg(0), holds, place, budget);
      return assume(condition.arg(1), holds, place, budget);
    }

    bool is_exact = true;
    for_each_dim(condition,
                 [&](const Dim& dim) { is_exact = is_exact && !condition->has_read && require_exact(dim); });
    const auto truth = is_exact ? try_dim(condition) : std::nullopt;
    if (truth) place.conditions.push_back(holds ? *truth : 1 - *truth);
    place.has_other_condition = place.has_other_condition || !truth;
    if (!is_exact || !is_comparison(op) || !is_integer(condition.arg(0).dtype())) return;
    const auto a = as_dim(condition.arg(0), place.facts), b = as_dim(condition.arg(1), place.facts);
    if (a && b && require_exact(*a) && require_exact(*b)) assume_comparison(op, holds, *b - *a, place.facts);
  }

  static void assume_comparison(Op op, bool holds, const Dim& gap, Facts& facts) {
    if (op == Op::lt) return facts.assume(holds ? gap - 1 : -gap);
    if (op == Op::le) return facts.assume(holds ? gap : -gap - 1);
    for (const Dim& side : {gap, -gap}) {
      if (holds == (op == Op::eq)) {
        facts.assume(side);
      } else if (facts.proves(side)) {
        facts.assume(side - 1);
      }
    }
  }

  /// Proofs are about exact integers, but generated code wraps. False if `x` may wrap whatever the sizes are.
  bool require_exact(const Dim& x) {
    constexpr std::int64_t limit = 1LL << 61;
    const auto magnitude = magnitude_of(x);
    if (!magnitude || range_of(*magnitude).low > limit) return false;
    const auto is_mild = [](const Term& term) {
      return term.factors.size() == 1 && term.coefficient < (1 << 16);
    };
    if (!std::ranges::all_of(terms(*magnitude), is_mild)) {
      guards_.push_back({is_less_equal(*magnitude, limit), {overflow_text(x)}, ErrorKind::overflow});
    }
    return true;
  }

  std::string overflow_text(const Dim& x) const {
    return fmt::format("in '{}', the index {} may overflow int64", owner_, x.str());
  }

  PrimExpr check_index(const Tensor& tensor, std::size_t axis, const PrimExpr& given, const Place& place,
                       Results& results) {
    const Dim& extent = tensor.shape()[axis];
    const bool has_check = is_index_check(given.op()) && given.arg(1)->index == extent;
    PrimExpr index = check(has_check ? given.arg(0) : given, place, results);
    if (!has_check || given.op() == Op::checked_index) {
      if (const auto dim = as_dim(index, place.facts)) {
        if (!require_exact(*dim))
          guards_.push_back({0, {overflow_text(*dim)}, ErrorKind::overflow});
        else if (make_safe(tensor, axis, *dim, place))
          return *dim;
      } else if (is_within(index, Dim(0), extent - 1, place, deepest_index)) {
        return index;
      }
    }
    return has_check ? with_args(given, {index, extent})
                     : checked_index(index, extent, fmt::format("axis {} of '{}'", axis, tensor->name));
  }

  /// Whether the index needs no check at each element, given any guards that this adds.
  bool make_safe(const Tensor& tensor, std::size_t axis, const Dim& index, const Place& place) {
    Dim is_empty = 0;
    for (const Dim& variable : place.variables)
      is_empty = max(is_empty, is_less_equal(extent_of(variable), 0));
    if (is_empty == 1) return false;

    const Dim& extent = tensor.shape()[axis];
    for (const bool upper : {false, true}) {
      const auto room = [&](const Dim& value) { return upper ? extent - 1 - value : value; };
      if (place.facts.proves(room(index))) continue;
      const auto [extreme, is_reached] = find_extreme(index, upper, place);
      if (extreme && place.facts.proves(room(*extreme))) continue;
      if (!is_reached) return false;
      const bool escapes = place.facts.proves(-room(*extreme) - 1);
      guards_.push_back({escapes ? Dim(0) : max(is_empty, is_less_equal(0, room(*extreme))),
                         describe_escape(tensor, axis, index, *extreme), ErrorKind::index});
      if (escapes) return false;
    }
    return true;
  }

  /// A bound on the index here, and whether some element is sure to reach it.
  static std::pair<std::optional<Dim>, bool> find_extreme(const Dim& index, bool upper, const Place& place) {
    const bool knows_all = !place.has_other_condition;
    if (knows_all && place.conditions.empty()) {
      if (auto extreme = extreme_of(index, upper)) return {std::move(extreme), true};
    }
    std::vector<Dim> conditions = place.conditions;
    auto values = values_taken(index, conditions);
    if (!values) {
      std::erase_if(conditions,
                    [&](const Dim& c) { return (leaf_filter(c) & leaf_filter(index) & ~variable_bit) == 0; });
      values = values_taken(index, conditions);
    }
    if (!values) return {};
    if (values->low > values->high) return {upper ? -1 : 0, false};
    return {upper ? values->high : values->low, knows_all && conditions.size() == place.conditions.size()};
  }

  Message describe_escape(const Tensor& tensor, std::size_t axis, const Dim& index,
                          const Dim& extreme) const {
    Message message = {
        fmt::format("'{}' reads '{}' out of range: the index on axis {} ", owner_, tensor->name, axis)};
    message.emplace_back(index.is_constant() ? "is " : fmt::format("is {}, which reaches ", index.str()));
    message.emplace_back(extreme);
    message.emplace_back(fmt::format(", but '{}' is ", tensor->name));
    append_type(message, tensor);
    const std::string& origin = OriginScope::current();
    if (!origin.empty() && origin != owner_) message.emplace_back(fmt::format(" (node '{}')", origin));
    return message;
  }

  /// Whether an integer that need not be a Dim, such as clamped data, lies between whichever bounds are
  /// given.
  bool is_within(const PrimExpr& e, const std::optional<Dim>& low, const std::optional<Dim>& high,
                 const Place& place, int depth) {
    const auto covers = [&](const Dim& least, const Dim& most) {
      return (!low || place.facts.proves(least - *low)) && (!high || place.facts.proves(*high - most));
    };
    const auto part_is = [&](std::size_t i, const std::optional<Dim>& least, const std::optional<Dim>& most) {
      return (!least && !most) || is_within(e.arg(i), least, most, place, depth - 1);
    };
    if (depth == 0 || ++visits_ > most_visits || e.dtype() == DType::uint64 || is_float(e.dtype()))
      return false;
    if (const auto dim = as_dim(e, place.facts); dim && require_exact(*dim) && covers(*dim, *dim))
      return true;
    if (e.dtype() != DType::int64 && covers(as_constant(lowest_value(e.dtype()))->to_int(),
                                            as_constant(highest_value(e.dtype()))->to_int()))
      return true;

    const auto second = e->args.size() == 2 ? as_dim(e.arg(1), place.facts) : std::nullopt;
    const bool has_second = second && require_exact(*second);
    switch (e.op()) {
      case Op::cast: return is_lossless_cast(e.arg(0).dtype(), e.dtype()) && part_is(0, low, high);
      case Op::select:
      case Op::if_then_else:
        return is_within(e.arg(1), low, high, given(e.arg(0), true, place), depth - 1) &&
               is_within(e.arg(2), low, high, given(e.arg(0), false, place), depth - 1);
      case Op::min:
        return part_is(0, low, {}) && part_is(1, low, {}) && (part_is(0, {}, high) || part_is(1, {}, high));
      case Op::max:
        return part_is(0, {}, high) && part_is(1, {}, high) && (part_is(0, low, {}) || part_is(1, low, {}));
      case Op::floormod: return has_second && place.facts.proves(*second - 1) && covers(0, *second - 1);
      case Op::bit_and: return has_second && place.facts.proves(*second) && covers(0, *second);
      default: return false;
    }
  }

  const std::string& owner_;
  std::vector<Guard>& guards_;
  int visits_ = 0;
  /// Results that hold under any conditions.
  Results anywhere_;
};

}  // namespace

PrimExpr check_reads(std::span<const Dim> axes, const PrimExpr& body, const std::string& owner,
                     std::vector<Guard>& guards) {
  Place place;
  place.enter(axes);
  return Checker(owner, guards).check(body, place);
}

}  // namespace tensorkiln::expr
