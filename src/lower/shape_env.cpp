#include "lower/shape_env.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/zero_divisor.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "lower/specialisation.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::graph {
namespace {

/// Proofs try only the latest facts, which keeps lowering linear in the number of operators.
constexpr std::size_t facts_tried = 48;
/// The most atoms in a size that is not abbreviated. The broadcast of two symbols has 7, and that of three
/// has 19.
constexpr int longest_formula = 18;

bool is_moderate(const Dim& x) { return constant_term(x) > -(1LL << 60) && constant_term(x) < (1LL << 60); }

/// How far back a search of earlier broadcasts goes, which keeps lowering linear in their number.
constexpr std::size_t sizes_searched = 64;

bool is_symbol(const Dim& x) { return as_atom(x) != nullptr && as_atom(x)->kind == AtomKind::size; }

/// Strips the clamps that cannot change whether a size is 1: a min with 2 or more, and a max with 0 or less.
Dim without_bounds(Dim x) {
  while (const Atom* atom = as_atom(x)) {
    if (atom->is_leaf() || (!atom->a.is_constant() && !atom->b.is_constant())) break;
    const std::int64_t bound = (atom->a.is_constant() ? atom->a : atom->b).value();
    if (!(atom->kind == AtomKind::min && bound >= 2) && !(atom->kind == AtomKind::max && bound <= 0)) break;
    x = Dim(atom->a.is_constant() ? atom->b : atom->a);
  }
  return x;
}

using expr::Op;
using expr::PrimExpr;

constexpr std::int64_t largest_denominator = 1 << 16;

/// A rational multiple of sizes, for arithmetic that a model does in floats.
struct Ratio {
  Dim numerator;
  std::int64_t denominator = 1;

  /// If not, a float holds it rounded, though never past an integer.
  bool is_exact() const { return (denominator & (denominator - 1)) == 0; }
};

/// Turns a scalar expression into a Dim. Exporters often compute sizes in int32 or in floats, which agrees
/// with a Dim's arithmetic while no value is large enough to wrap or be rounded. `limits` records that
/// condition.
class Evaluator {
 public:
  /// Pairs of a value and the greatest magnitude at which it is exact.
  std::vector<std::pair<Dim, std::int64_t>> limits;
  /// Guards against division by zero.
  std::vector<Guard> guards;

  std::optional<Ratio> evaluate(const PrimExpr& e) {
    if (const auto dim = expr::try_dim(e)) return Ratio{*dim};
    if (e->has_read || e->has_reduce || --budget_ < 0) return std::nullopt;
    const std::int64_t limit = largest_exact(e.dtype());
    if (limit == 0) return std::nullopt;
    if (const auto constant = expr::as_constant(e)) return from_double(constant->to_double());

    std::vector<Ratio> operands;
    for (const PrimExpr& arg : e->args) {
      const auto operand = evaluate(arg);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    if (e.op() == Op::checked_divisor) {
      guards.push_back({1 - is_equal(operands[0].numerator, 0), {zero_divisor_message(e->label)}});
      return operands[0];
    }
    const bool on_floats = is_float(e.dtype()) || is_float(e->args.back().dtype());
    auto result = on_floats ? on_ratios(e, operands) : on_integers(e, operands);
    if (!result || result->denominator > largest_denominator) return std::nullopt;
    if (e.dtype() == DType::int64 || e.dtype() == DType::bool_) return result;
    if (result->numerator.is_constant() && std::abs(result->numerator.value()) > limit) return std::nullopt;
    limits.emplace_back(result->numerator, limit);
    return result;
  }

 private:
  static std::int64_t largest_exact(DType dtype) {
    switch (dtype) {
      case DType::bool_: return 1;
      case DType::int32: return (1LL << 31) - 1;
      case DType::int64: return Interval().high;
      case DType::float32: return 1LL << 24;
      case DType::float64: return 1LL << 39;  // Below 2^53, so that proofs do not overflow.
      default: return 0;
    }
  }

  static std::optional<Ratio> from_double(double value) {
    for (std::int64_t denominator = 1; denominator <= largest_denominator; denominator *= 2) {
      const double scaled = value * static_cast<double>(denominator);
      if (!(std::fabs(scaled) < 0x1p24)) break;
      if (scaled == std::floor(scaled)) return Ratio{static_cast<std::int64_t>(scaled), denominator};
    }
    return std::nullopt;
  }

  static std::optional<Ratio> whole(const PrimExpr& e) {
    const auto dim = expr::try_dim(e);
    return dim ? std::optional(Ratio{*dim}) : std::nullopt;
  }

  static std::optional<Ratio> on_integers(const PrimExpr& e, const std::vector<Ratio>& x) {
    if (e.op() == Op::cast) return e.dtype() == DType::bool_ ? whole(expr::ne(x[0].numerator, 0)) : x[0];
    if (is_choice(e.op())) {
      return Ratio{choose(x[0].numerator, x[1].numerator, x[2].numerator)};
    }
    if (!is_arithmetic(e.op())) return std::nullopt;
    expr::Exprs operands;
    for (const Ratio& operand : x) {
      const PrimExpr value = operand.numerator;
      operands.push_back(e.arg(0).dtype() == DType::bool_ ? expr::ne(value, 0) : value);
    }
    return whole(expr::apply(e.op(), std::move(operands)));
  }

  static std::optional<Ratio> on_ratios(const PrimExpr& e, const std::vector<Ratio>& x) {
    const Ratio &a = x.front(), &b = x.back();
    if (e.op() == Op::floor) return Ratio{floordiv(a.numerator, a.denominator)};
    if (e.op() == Op::ceil) return Ratio{ceildiv(a.numerator, a.denominator)};
    if (e.op() == Op::trunc || (e.op() == Op::cast && is_integer(e.dtype()))) {
      return whole(expr::apply(Op::div, {a.numerator, a.denominator}));
    }
    if (!a.is_exact() || !b.is_exact()) return std::nullopt;
    const std::int64_t common = std::max(a.denominator, b.denominator);
    const Dim p = a.numerator * (common / a.denominator), q = b.numerator * (common / b.denominator);
    switch (e.op()) {
      case Op::cast: return is_float(e.dtype()) ? std::optional(a) : std::nullopt;
      case Op::neg: return Ratio{-p, common};
      case Op::add: return Ratio{p + q, common};
      case Op::sub: return Ratio{p - q, common};
      case Op::min: return Ratio{min(p, q), common};
      case Op::max: return Ratio{max(p, q), common};
      case Op::mul: return Ratio{a.numerator * b.numerator, a.denominator * b.denominator};
      case Op::div:
        return q.is_constant() && q.value() > 0 ? std::optional(Ratio{p, q.value()}) : std::nullopt;
      default: return std::nullopt;
    }
  }

  int budget_ = 64;
};

}  // namespace

int complexity(const Dim& x, int limit) {
  int count = 0;
  for (const Term& term : terms(x)) {
    for (const AtomPtr& atom : term.factors) {
      if (++count > limit) return count;
      if (atom->is_leaf()) continue;
      count += complexity(atom->a, limit - count);
      count += complexity(atom->b, limit - count);
    }
  }
  return count;
}

ShapeEnv::ShapeEnv(expr::Function& function)
    : describe_([](std::string_view what) { return Message{std::string(what)}; }),
      function_(function),
      shared_(std::make_shared<Shared>()) {
  for (const expr::Input& input : function.inputs) {
    if (input.default_value.defined())
      shared_->default_values.emplace(input.tensor.get(), input.default_value);
    for (const Dim& size : input.tensor.shape()) {
      if (const Atom* symbol = as_atom(size)) shared_->input_symbols.insert(symbol->name);
    }
  }
}

ShapeEnv::ShapeEnv(expr::Function& body, ShapeEnv& outer)
    : makes_unique_symbols(outer.makes_unique_symbols),
      describe_(outer.describe_),
      function_(body),
      non_negative_(
          outer.non_negative_.end() - std::min<std::ptrdiff_t>(std::ssize(outer.non_negative_), facts_tried),
          outer.non_negative_.end()),
      outer_equalities_(outer.equalities()),
      shared_(outer.shared_),
      outer_(&outer),
      first_serial_(Shared::now()) {}

Dim ShapeEnv::unused_symbol(AtomKind kind, std::string_view stem) const {
  std::string name =
      fmt::format("{}{}", stem, shared_->run_time_symbols.size() + shared_->derived_symbols.size());
  while (shared_->input_symbols.contains(name)) name += '\'';
  return makes_unique_symbols     ? unique_symbol(kind, name)
         : kind == AtomKind::size ? Dim(name)
                                  : signed_symbol(name);
}

Dim ShapeEnv::new_symbol(AtomKind kind, std::string_view stem) {
  Dim symbol = unused_symbol(kind, stem);
  shared_->run_time_symbols.emplace(as_atom(symbol)->name, Shared::now());
  return symbol;
}

Dim ShapeEnv::abbreviate(const Dim& size) {
  Dim formula = simplify(size);
  if (complexity(formula, longest_formula) <= longest_formula) return formula;
  ShapeEnv* outermost = this;
  for (ShapeEnv* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto known = scope->abbreviations_.find(formula);
    if (known != scope->abbreviations_.end()) return known->second;
    outermost = scope;
  }
  // A symbol that depends on no data is bound at the top level, so that a branch or a loop may use it in the
  // shape of a result.
  const bool is_data_dependent = depends_on_data(formula);
  ShapeEnv& owner = is_data_dependent ? *this : *outermost;
  Dim symbol = is_data_dependent ? new_symbol(AtomKind::size, "size") : unused_symbol(AtomKind::size, "size");
  if (!is_data_dependent) shared_->derived_symbols.insert(as_atom(symbol)->name);
  owner.function_.symbols.push_back({symbol, expr::from_elements({}, {formula}, DType::int64, symbol.str())});
  owner.abbreviations_.emplace(formula, symbol);
  return symbol;
}

Dim ShapeEnv::new_size() { return new_symbol(AtomKind::size, "size"); }

void ShapeEnv::add_symbols_of(const expr::Tensor& output) {
  for (const Dim& symbol : output->operation()->symbols)
    function_.symbols.push_back({.symbol = symbol, .tensor = output, .is_operations = true});
}

void ShapeEnv::require(const Dim& condition, std::string_view what) {
  const Dim holds = simplify(condition);
  if (holds == 0) fail(ErrorKind::value, "{}", what);
  if (range_of(holds).low <= 0 && !guarded_.contains(holds)) require({holds, describe_(what)});
}

void ShapeEnv::require(Guard guard) {
  const Dim holds = guard.condition = simplify(guard.condition);
  if (holds == 0) fail(guard.kind, "{}", to_text(guard.message));
  if (range_of(holds).low > 0 || !guarded_.insert(holds).second) return;
  function_.guards.push_back(std::move(guard));
}

void ShapeEnv::require_le(const Dim& a, const Dim& b, std::string_view what) {
  if (provably_le(a, b)) return;
  const Dim low = simplify(a), high = simplify(b);
  if (known_le(low, high)) return;
  require(is_less_equal(low, high), what);
  // A guard on a data-dependent symbol runs only once that is bound. It cannot serve as a fact, which might
  // remove a guard that runs earlier.
  const auto is_data_dependent = [&](const Dim& x) {
    const auto is_in_x = [&](const expr::SymbolSource& source) { return depends_on(x, source.symbol); };
    return depends_on_data(x) && (outer_ == nullptr || std::ranges::any_of(function_.symbols, is_in_x));
  };
  if (is_data_dependent(low) || is_data_dependent(high)) return;
  non_negative_.push_back(high - low);
  simplified_.clear();
}

bool ShapeEnv::assume(const Dim& condition, std::string_view what) {
  const Dim holds = simplify(condition);
  if (range_of(holds).low > 0) return true;
  Specialisation* specialisation = shared_->specialisation;
  if (holds == 0 || (specialisation != nullptr && !specialisation->assumes)) return false;
  if (specialisation != nullptr) specialisation->has_assumed = true;
  if (!guarded_.contains(holds)) require({holds, describe_(what), ErrorKind::unsupported});
  return true;
}

Dim ShapeEnv::require_equal(const Dim& a, const Dim& b, std::string_view what) {
  if (a == b) return a;
  Dim simpler = simplify(a), other = simplify(b);
  if (simpler == other) return simpler;
  const auto is_derived = [&](const Atom& atom) { return shared_->derived_symbols.contains(atom.name); };
  const auto cost = [&](const Dim& x) {
    return std::tuple(depends_on_data(x), any_atom(x, is_derived), complexity(x));
  };
  if (cost(other) < cost(simpler)) std::swap(simpler, other);
  require(is_equal(simpler, other), what);
  if (find_equal(other) == nullptr) equals_.emplace(other, std::pair(simpler, equalities()));
  simplified_.clear();
  return simpler;
}

bool ShapeEnv::known_le(const Dim& a, const Dim& b) const {
  if (provably_le(a, b)) return true;
  if (non_negative_.empty() || !is_moderate(a) || !is_moderate(b)) return false;
  const Dim slack = b - a;
  const auto recent = std::span(non_negative_).last(std::min(non_negative_.size(), facts_tried));
  return std::ranges::any_of(recent, [&](const Dim& fact) {
    return (leaf_filter(fact) & leaf_filter(slack)) != 0 && provably_le(fact, slack);
  });
}

const Dim* ShapeEnv::find_equal(const Dim& x) const {
  std::size_t visible = equalities();
  for (const ShapeEnv* scope = this; scope != nullptr && visible > 0; scope = scope->outer_) {
    const auto found = scope->equals_.find(x);
    if (found != scope->equals_.end() && found->second.second < visible) return &found->second.first;
    visible = scope->outer_equalities_;
  }
  return nullptr;
}

Dim ShapeEnv::representative(Dim x) const {
  while (const Dim* simpler = find_equal(x)) x = *simpler;
  return x;
}

Dim ShapeEnv::simplify_atom(const AtomPtr& atom) const {
  const Dim whole = to_dim(atom);
  if (atom->is_leaf() || find_equal(whole) != nullptr) return representative(whole);
  const Dim a = simplify(atom->a), b = simplify(atom->b);
  if (atom->kind == AtomKind::floordiv) return floordiv(a, b);
  if (atom->kind == AtomKind::mod) return mod(a, b);
  const bool is_min = atom->kind == AtomKind::min;
  if (known_le(a, b)) return is_min ? a : b;
  if (known_le(b, a)) return is_min ? b : a;
  return is_min ? min(a, b) : max(a, b);
}

Dim ShapeEnv::simplify(const Dim& x) const {
  if (x.is_constant() || (equalities() == 0 && non_negative_.empty())) return x;
  if (const auto known = simplified_.find(x); known != simplified_.end()) return known->second;
  const Dim sum = map_factors(x, [&](const AtomPtr& atom) { return simplify_atom(atom); });
  return simplified_[x] = representative(find_equal(x) != nullptr ? x : sum);
}

bool ShapeEnv::depends_on_data(const Dim& x) const {
  if (shared_->run_time_symbols.empty() && !makes_unique_symbols) return false;
  return any_atom(x, [&](const Atom& atom) {
    return atom.kind == AtomKind::integer || shared_->run_time_symbols.contains(atom.name);
  });
}

bool ShapeEnv::never_one(const Dim& x) const {
  if (x.is_constant()) return x != 1;
  std::int64_t step = 0;
  for (const Term& term : terms(x)) step = std::gcd(step, term.coefficient);
  return mod(constant_term(x), step) != mod(1, step) || known_le(2, x);
}

/// Whether `x` can be 1 only when `other` is 1 too, so that `x` is the result of their broadcast.
bool ShapeEnv::is_one_only_with(const Dim& x, const Dim& other) const {
  if (never_one(x)) return true;
  const Dim core = without_bounds(x), other_core = without_bounds(other);
  if (core == other_core) return true;
  if (is_symbol(core)) return substitute(other, {{core, 1}}) == 1;
  return is_symbol(other_core) && never_one(substitute(x, {{other_core, 0}})) &&
         never_one(substitute(x, {{other_core, other_core + 2}}));
}

/// Whether `whole` is the result of earlier broadcasts that included `part`.
bool ShapeEnv::has_absorbed(const Dim& whole, const Dim& part) const {
  Shape parts = {whole};
  for (std::size_t i = 0; i < std::min(parts.size(), sizes_searched); ++i) {
    for (const ShapeEnv* scope = this; scope != nullptr; scope = scope->outer_) {
      const auto found = scope->broadcast_from_.find(parts[i]);
      if (found == scope->broadcast_from_.end()) continue;
      const auto latest = std::span(found->second).last(std::min(found->second.size(), sizes_searched));
      if (std::ranges::count(latest, part) > 0) return true;
      parts.insert(parts.end(), latest.begin(), latest.end());
    }
  }
  return false;
}

// Either symbolic size may turn out to be 1. The general formula for the result would spread into every later
// shape, so it is the last resort. It has each operand twice, so a long one is abbreviated.
Dim ShapeEnv::broadcast(const Dim& a, const Dim& b, std::string_view what) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  Dim x = simplify(a), y = simplify(b);
  if (x == y || y == 1) return x;
  if (x == 1) return y;

  if (has_absorbed(x, y)) return x;
  if (has_absorbed(y, x)) return y;

  const bool x_wins = is_one_only_with(x, y), y_wins = is_one_only_with(y, x);
  if (x_wins && y_wins) return require_equal(x, y, what);

  // An axis that is never the longer one is the one that broadcasts, unless it is 0 and the other is 1.
  const auto stretches = [&](const Dim& shorter, const Dim& longer) {
    return known_le(shorter, longer) &&
           (known_le(1, shorter) || assume(max(is_less_equal(1, shorter), 1 - is_equal(longer, 1)),
                                           "a size of 0 broadcasts against a size of 1"));
  };
  Dim result;
  if (x_wins || (!y_wins && stretches(y, x))) {
    result = x;
    require(max(is_equal(x, y), is_equal(y, 1)), what);
  } else if (y_wins || stretches(x, y)) {
    result = y;
    require(max(is_equal(x, y), is_equal(x, 1)), what);
  } else {
    require(max(is_equal(x, y), max(is_equal(x, 1), is_equal(y, 1))), what);
    const Dim formula = simplify(max(x, y) * min(min(x, y), 1));
    result = abbreviate(formula);
    if (result != formula) require_le(0, min(x, y), "a size is negative");
  }
  for (const Dim& part : {x, y}) {
    if (part != result) broadcast_from_[result].push_back(part);
  }
  return result;
}

std::optional<Dim> ShapeEnv::try_value(const PrimExpr& number) {
  Evaluator evaluator;
  const auto result = evaluator.evaluate(expr::cast(DType::int64, number));
  if (!result) return std::nullopt;
  for (const auto& [value, limit] : evaluator.limits) {
    constexpr std::string_view what = "a size is too large for the type in which the model computes it";
    require_le(value, limit, what);
    require_le(-limit, value, what);
  }
  for (Guard& guard : evaluator.guards) require(std::move(guard));
  return simplify(result->numerator);
}

Dim ShapeEnv::value(const PrimExpr& number) {
  const auto known = try_value(number);
  return known ? *known : read(number);
}

Dim ShapeEnv::read(const PrimExpr& number) {
  for (const ShapeEnv* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto made = scope->read_symbols_.find(number.get());
    if (made != scope->read_symbols_.end()) return made->second.second;
  }
  Dim symbol = new_symbol(AtomKind::integer, "value");
  function_.symbols.push_back({symbol, expr::from_elements({}, {number}, DType::int64, symbol.str())});
  read_symbols_.emplace(number.get(), std::pair(number, symbol));
  return symbol;
}

}  // namespace tensorkiln::graph
