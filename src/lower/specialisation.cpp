#include "lower/specialisation.h"

#include <algorithm>

#include "base/error.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "expr/traverse.h"
#include "lower/shape_env.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::graph {
namespace {

/// The value of `number`, if it reads an input's default value. Some exporters list every constant as an
/// input too.
std::optional<Dim> default_of(const expr::PrimExpr& number, ShapeEnv::Shared& shared) {
  const auto default_value = shared.default_values.find(number->tensor.get());
  Specialisation* specialisation = shared.specialisation;
  if (default_value == shared.default_values.end() ||
      (specialisation != nullptr && !specialisation->takes_defaults))
    return std::nullopt;
  const expr::Tensor stored = expr::constant(default_value->second, "default");
  if (stored.shape() != number->tensor.shape()) return std::nullopt;
  std::optional<Dim> value = expr::try_dim(stored(number->args));
  if (value && specialisation != nullptr) specialisation->defaults_taken.push_back(number->tensor->name);
  return value;
}

}  // namespace

bool ShapeEnv::Shared::has_symbol_since(const Dim& x, std::uint64_t time) const {
  return any_atom(x, [&](const Atom& atom) {
    const auto symbol = run_time_symbols.find(atom.name);
    return symbol != run_time_symbols.end() && symbol->second >= time;
  });
}

bool ShapeEnv::is_made_here(const expr::PrimExpr& number) const {
  bool found = std::ranges::any_of(expr::reads_of(number), [&](const expr::PrimExpr& read) {
    return read->tensor->serial >= first_serial_ && !read->tensor->is_constant;
  });
  expr::for_each_dim(number,
                     [&](const Dim& x) { found = found || shared_->has_symbol_since(x, first_serial_); });
  return found;
}

std::vector<std::int64_t> ShapeEnv::specialise(const expr::Exprs& numbers, std::string_view what) {
  std::vector<std::int64_t> result(numbers.size());
  std::vector<std::size_t> places;
  expr::Exprs unknown;
  std::string cause = "an input's data";
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    std::optional<Dim> known = try_value(numbers[i]);
    if (const auto read = read_symbols_.find(numbers[i].get()); !known && read != read_symbols_.end())
      known = simplify(read->second.second);
    if (const auto usual = known && known->is_constant() ? std::nullopt : default_of(numbers[i], *shared_))
      known = require_equal(value(numbers[i]), *usual, fmt::format("{} differs from its default", what));
    if (known && known->is_constant()) {
      result[i] = known->value();
      continue;
    }
    if (known && !depends_on_data(*known))
      cause = fmt::format("the size {}; fix that with shapes= or dims=", known->str());
    places.push_back(i);
    unknown.push_back(numbers[i]);
  }
  // A subject identifies only a node's first request, so only that can be found again when the iteration is
  // rebuilt.
  const auto found = shared_->unswitchings.find(this);
  const std::string subject = fmt::format("{}: {}", expr::OriginScope::current(), what);
  const bool is_first = found != shared_->unswitchings.end() && found->second->seen.insert(subject).second;
  if (unknown.empty()) return result;

  if (is_first && unknown.size() == 1 && found->second->start->is_made_here(unknown[0])) {
    Shared::Unswitching& unswitching = *found->second;
    const Dim number = value(unknown[0]);
    const auto side = unswitching.chosen.find(subject);
    if (side != unswitching.chosen.end()) {
      result[places[0]] = side->second ? 1 : 0;
      require_equal(number, result[places[0]], fmt::format("{} changed in the course of the run", what));
      return result;
    }
    if (unswitching.may_unswitch && provably_le(0, number) && provably_le(number, 1)) {
      unswitching.condition = number;
      unswitching.subject = subject;
      fail(ErrorKind::unsupported, "{} is not known yet", what);
    }
  }

  Specialisation* specialisation = shared_->specialisation;
  if (specialisation == nullptr)
    fail(ErrorKind::unsupported, "{} must be known at compile time, but depends on {}", what, cause);
  std::vector<std::int64_t> values;
  if (outer_ != nullptr) {
    shared_->body_needs_value =
        std::ranges::any_of(unknown, [&](const expr::PrimExpr& x) { return is_made_here(x); });
    if (shared_->body_needs_value)
      fail(ErrorKind::unsupported,
           "{} decides the structure of a loop's body that computes it, which limits the loop to 64 "
           "iterations",
           what);
    values = outer_->specialise(unknown, what);
  } else if (specialisation->key_used < specialisation->key.size()) {
    TK_ASSERT(specialisation->key_used + unknown.size() <= specialisation->key.size());
    for (std::size_t k = 0; k < unknown.size(); ++k)
      values.push_back(specialisation->key[specialisation->key_used++]);
  } else {
    for (const expr::PrimExpr& number : unknown) specialisation->missing.push_back(value(number));
    specialisation->needs = fmt::format("{} of node '{}'", what, expr::OriginScope::current());
    fail(ErrorKind::unsupported, "{} is not known yet", what);
  }
  for (std::size_t k = 0; k < unknown.size(); ++k) {
    require_equal(value(unknown[k]), values[k], fmt::format("{} changed in the course of the run", what));
    result[places[k]] = values[k];
  }
  return result;
}

std::int64_t ShapeEnv::specialise(const Dim& size, std::string_view what) {
  return specialise(expr::Exprs{size}, what)[0];
}

std::int64_t specialise_or_require(ShapeEnv& shape_env, const Dim& size, std::int64_t usual,
                                   std::string_view what) {
  const Dim simple = shape_env.simplify(size);
  if (simple.is_constant() || shape_env.shared().specialisation != nullptr)
    return shape_env.specialise(simple, what);
  shape_env.require_equal(simple, usual,
                          fmt::format("{} must be {}, unless it is known at compile time", what, usual));
  return usual;
}

void compute_missing_key(expr::Function& function, std::span<const Dim> missing) {
  function.outputs = {
      {"key", expr::from_elements({missing.size()}, expr::Exprs(missing.begin(), missing.end()), DType::int64,
                                  "key")}};
  // Symbols after the last one that the key needs are dropped, with their guards. The specialised function
  // checks those.
  std::unordered_set<std::string> dropped;
  for (; !function.symbols.empty(); function.symbols.pop_back()) {
    const expr::SymbolSource& last = function.symbols.back();
    const auto is_needed = [&](const Dim& symbol) {
      return std::ranges::any_of(missing, [&](const Dim& x) { return depends_on(x, symbol); });
    };
    if (last.is_operations ? std::ranges::any_of(last.tensor->operation()->symbols, is_needed)
                           : is_needed(last.symbol)) {
      break;
    }
    dropped.insert(as_atom(last.symbol)->name);
  }
  const auto is_dropped = [&](const Dim& x) {
    return any_atom(x, [&](const Atom& atom) { return dropped.contains(atom.name); });
  };
  std::erase_if(function.guards, [&](const Guard& guard) { return is_dropped(guard.condition); });
  for (Guard& guard : function.guards) {
    for (auto& part : guard.message) {
      if (const Dim* hole = std::get_if<Dim>(&part); hole != nullptr && is_dropped(*hole)) part = hole->str();
    }
  }
}

}  // namespace tensorkiln::graph
