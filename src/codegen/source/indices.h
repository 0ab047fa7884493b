// Dims as C expressions, in 32 bits wherever their ranges prove that enough.
#pragma once

#include "codegen/source/writer.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::codegen::source {

/// int32 if that holds every value in the range, and otherwise int64.
DType index_type(Interval range);

class Indices {
 public:
  explicit Indices(Writer& writer) : w_(writer), known_(writer) {}

  /// `name` is a C variable of the type that the range of the variable or symbol calls for.
  void bind(const Dim& leaf, std::string name) { known_.add(leaf, std::move(name)); }
  /// Computes what it must, and gives text that can be an operand.
  std::string spell(const Dim& x);

 private:
  std::string atom(const AtomPtr& atom);
  std::string operation(const Atom& atom);
  std::string division(const Atom& atom, const std::string& a, const std::string& b);
  std::string sum_of_terms(const Dim& x);

  Writer& w_;
  Memo<Dim, std::string, DimHash> known_;
};

}  // namespace tensorkiln::codegen::source
