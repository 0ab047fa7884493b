// Scalar expressions as C statements. Inside `Lanes`, each is written out for every lane, and neighbouring
// elements of a buffer move together.
#pragma once

#include "codegen/source/indices.h"
#include "schedule/loop_ir.h"

namespace tensorkiln::codegen::source {

/// The operand for each lane, or just one if it is the same in all.
using Values = std::vector<std::string>;

class Expressions {
 public:
  enum class MemorySpace { input, output, shared, registers };

  Expressions(Writer& writer, Indices& indices, const schedule::LoopNest& kernel, bool checks_accesses)
      : w_(writer), indices_(indices), kernel_(kernel), checks_accesses_(checks_accesses), known_(writer) {}

  /// `name` is a C pointer or array.
  void bind(const expr::Tensor& buffer, std::string name, MemorySpace space);
  void in_lanes(const Dim& lane, FunctionRef<void()> body);

  /// A value that is the same in every lane.
  std::string uniform_value(const expr::PrimExpr& e);
  void store(const expr::PrimExpr& element, const expr::PrimExpr& value);

 private:
  using PrimExpr = expr::PrimExpr;

  struct Buffer {
    std::string name;
    MemorySpace space;
  };
  struct Known {
    PrimExpr expression;  ///< Keeps the key alive.
    Values values;
    /// If it read memory that the kernel writes, the only statement that may use it.
    std::optional<std::size_t> statement;
  };

  Values emit(const PrimExpr& e);
  Values compute(const PrimExpr& e);
  Values lane_by_lane(const PrimExpr& e);
  /// Defines `spell(operands)` in each lane.
  Values map(const PrimExpr& e, FunctionRef<std::string(const Values&)> spell);
  Values compare_indices(const PrimExpr& e);
  std::string failure(const PrimExpr& e, const std::string& index, const std::string& extent) const;
  std::string check_index(const PrimExpr& e, const std::string& index, const std::string& extent);
  Values choose(const PrimExpr& e);

  Values load(const PrimExpr& read);
  /// How many lanes' elements can move as one: they are neighbours, and aligned to their joint size.
  int elements_per_access(const PrimExpr& read) const;
  /// For each access of `count` elements: its offset, and the place in memory.
  std::vector<std::pair<std::string, std::string>> locate(const PrimExpr& read, int count);

  bool varies(const PrimExpr& e) const;

  Writer& w_;
  Indices& indices_;
  const schedule::LoopNest& kernel_;
  bool checks_accesses_;
  std::unordered_map<const expr::TensorNode*, Buffer> buffers_;
  Memo<const expr::ExprNode*, Known> known_;
  std::size_t statement_ = 0;
  bool read_writable_ = false;
  Dim lane_;
  int lanes_ = 0;
};

}  // namespace tensorkiln::codegen::source
