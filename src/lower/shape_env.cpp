#include "lower/shape_env.h"

#include <algorithm>

#include "base/error.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "lower/shape_env_shared.h"
#include "symbolic/dim_factors.h"

namespace tensorkiln::graph {
namespace {

/// Proofs try only the latest facts, which keeps lowering linear in the number of operators.
constexpr std::size_t facts_tried = 48;
/// In atoms. The broadcast of two names has 7, and that of three has 19.
constexpr int longest_formula = 18;

bool is_moderate(const Dim& x) { return constant_term(x) > -(1LL << 60) && constant_term(x) < (1LL << 60); }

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
  // One that depends on no data belongs to no body, so a branch or a loop may give it as a size.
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
  for (const Dim& symbol : output->operation->symbols)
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
  // What is checked only in the middle of a function or a body must not excuse a check at its start.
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

}  // namespace tensorkiln::graph
