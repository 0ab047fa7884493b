// A Dim as text.
#include "base/error.h"
#include "base/text.h"
#include "symbolic/symbolic.h"

namespace tensorkiln {
namespace {

std::string atom_to_string(const Atom& atom, FunctionRef<std::string(const Atom&)> leaf_name) {
  if (atom.is_leaf()) return leaf_name(atom);
  const std::string a = to_string(atom.a, leaf_name), b = to_string(atom.b, leaf_name);
  if (atom.kind == AtomKind::min || atom.kind == AtomKind::max) {
    return fmt::format("{}({}, {})", atom.kind == AtomKind::min ? "min" : "max", a, b);
  }
  const auto enclose = [](const Dim& operand, const std::string& text) {
    return operand.is_constant() || as_atom(operand) != nullptr ? text : "(" + text + ")";
  };
  return fmt::format("({} {} {})", enclose(atom.a, a), atom.kind == AtomKind::mod ? "%" : "//",
                     enclose(atom.b, b));
}

}  // namespace

std::string to_string(const Dim& x, FunctionRef<std::string(const Atom&)> leaf_name) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::string& factors) {
    const std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    text += text.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    text += factors.empty() ? digits : digits == "1" ? factors : digits + "*" + factors;
  };
  for (const Term& term : terms(x)) {
    append(term.coefficient, join(term.factors, "*",
                                  [&](const AtomPtr& factor) { return atom_to_string(*factor, leaf_name); }));
  }
  if (x.is_constant() || constant_term(x) != 0) append(constant_term(x), "");
  return text;
}

std::string Dim::str() const {
  return to_string(*this, [](const Atom& leaf) { return leaf.name; });
}

std::string to_string(std::span<const Dim> shape) { return "[" + join(shape, ", ", &Dim::str) + "]"; }

}  // namespace tensorkiln
