#include "codegen/source/indices.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "codegen/source/arithmetic.h"

namespace tensorkiln::codegen::source {
namespace {

constexpr double int32_limit = 0x1p31 - 1;

double magnitude(Interval range) {
  return std::max(
      {std::fabs(static_cast<double>(range.low)), std::fabs(static_cast<double>(range.high)), 1.0});
}

// These bound every partial product and partial sum too, in whatever order they are taken.

double magnitude(const Term& term) {
  double bound = std::fabs(static_cast<double>(term.coefficient));
  for (const AtomPtr& factor : term.factors) bound *= magnitude(factor->range);
  return bound;
}

bool is_wide(const Dim& x) {
  double bound = std::fabs(static_cast<double>(constant_term(x)));
  for (const Term& term : terms(x)) bound += magnitude(term);
  return bound > int32_limit;
}

std::string number(std::int64_t value) {
  if (value == Interval().low) return "((i64)1 << 63)";
  const char* const suffix = std::fabs(static_cast<double>(value)) > int32_limit ? "L" : "";
  return fmt::format(fmt::runtime(value < 0 ? "({}{})" : "{}{}"), value, suffix);
}

}  // namespace

DType index_type(Interval range) { return magnitude(range) > int32_limit ? DType::int64 : DType::int32; }

std::string Indices::spell(const Dim& x) {
  const std::int64_t constant = constant_term(x);
  if (x.is_constant()) return number(constant);
  // Neighbouring elements share all but the constant, which an instruction can then hold.
  const Dim rest = constant == Interval().low ? x : x - constant;
  const std::string* known = known_.find(rest);
  std::string name = known != nullptr ? *known : sum_of_terms(rest);
  if (rest == x) return name;
  return fmt::format("({}{} + {})", is_wide(x) && !is_wide(rest) ? "(i64)" : "", name, number(constant));
}

std::string Indices::sum_of_terms(const Dim& x) {
  if (as_atom(x) != nullptr) return atom(terms(x)[0].factors[0]);
  const bool wide = is_wide(x);
  std::string text = constant_term(x) == 0 ? "" : number(constant_term(x));
  for (const Term& term : terms(x)) {
    std::string part = wide ? "(i64)" : "";
    part += join(term.factors, " * ", [&](const AtomPtr& factor) { return atom(factor); });
    if (term.coefficient != 1) part += " * " + number(term.coefficient);
    text += (text.empty() ? "" : " + ") + part;
  }
  return known_.add(x, w_.define(wide ? DType::int64 : DType::int32, text, 'i'));
}

std::string Indices::atom(const AtomPtr& atom) {
  const Dim key = to_dim(atom);
  if (const std::string* known = known_.find(key)) return *known;
  TK_ASSERT(!atom->is_leaf());
  return known_.add(key, w_.define(index_type(atom->range), operation(*atom), 'i'));
}

std::string Indices::operation(const Atom& atom) {
  const std::array operands = {spell(atom.a), spell(atom.b)};
  if (atom.kind == AtomKind::floordiv || atom.kind == AtomKind::mod)
    return division(atom, operands[0], operands[1]);
  return spell_arithmetic(w_, atom.kind == AtomKind::min ? expr::Op::min : expr::Op::max, DType::int64,
                          operands);
}

std::string Indices::division(const Atom& atom, const std::string& a, const std::string& b) {
  const bool is_quotient = atom.kind == AtomKind::floordiv;
  const DType dtype = is_wide(atom.a) || is_wide(atom.b) ? DType::int64 : DType::int32;
  const std::int64_t least_divisor = range_of(atom.b).low;
  if (least_divisor < 0) {
    return spell_arithmetic(w_, is_quotient ? expr::Op::floordiv : expr::Op::floormod, dtype,
                            std::array{a, b});
  }
  const std::string divisor =
      least_divisor > 0 ? b : w_.define(dtype, fmt::format("{0} > 0 ? {0} : 1", b), 'i');
  if (range_of(atom.a).low >= 0) {
    return fmt::format("({0}){1} {2} ({0}){3}", dtype == DType::int64 ? "u64" : "u32", a,
                       is_quotient ? "/" : "%", divisor);
  }
  return is_quotient ? fmt::format("{0} / {1} - ({0} % {1} < 0)", a, divisor)
                     : fmt::format("{0} % {1} + ({0} % {1} < 0 ? {1} : 0)", a, divisor);
}

}  // namespace tensorkiln::codegen::source
