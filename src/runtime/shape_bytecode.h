// Shape bytecode: Dims compiled to straight-line integer code, with common subexpressions evaluated once.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "symbolic/symbolic.h"

namespace tensorkiln::runtime {

/// An index into a run's array of integers, which holds constants, symbols and computed values.
using Slot = std::uint32_t;

class ShapeBytecode {
 public:
  /// Some consecutive instructions.
  struct Range {
    std::uint32_t first = 0, last = 0;
  };

  /// The initial contents of a run's slots.
  const std::vector<std::int64_t>& initial_values() const { return initial_values_; }

  /// Overflow is an Error.
  void evaluate(Range range, std::int64_t* values) const;

 private:
  friend class BytecodeWriter;

  /// result = a * b + c, or else an atom's operation on a and b.
  struct Instruction {
    bool is_multiply_add;
    AtomKind kind;
    Slot result, a, b, c;
  };

  std::vector<Instruction> instructions_;
  std::vector<std::int64_t> initial_values_;
};

/// Emits bytecode, in the order that a run will evaluate it.
class BytecodeWriter {
 public:
  explicit BytecodeWriter(ShapeBytecode& bytecode) : bytecode_(bytecode) {}

  bool is_bound(const Dim& symbol) const { return lasting_.contains(symbol); }
  /// The slot in which the run is about to store a symbol's value.
  Slot bind(const Dim& symbol);
  /// The slot that holds `x` once the next `take` has been evaluated. Its symbols must be bound.
  Slot slot_of(const Dim& x);
  /// The instructions appended since the last call.
  ShapeBytecode::Range take();
  /// A writer for instructions that a run may skip. It reuses the values that this writer has computed, but
  /// this writer never reuses its values.
  BytecodeWriter optional_part() const { return {bytecode_, this}; }
  /// Stops reusing computed values. Call it where control flow may have skipped the instructions that compute
  /// them.
  void forget() { computed_.clear(); }

 private:
  BytecodeWriter(ShapeBytecode& bytecode, const BytecodeWriter* outer) : bytecode_(bytecode), outer_(outer) {}

  Slot new_slot(std::int64_t initial_value);
  Slot append(ShapeBytecode::Instruction instruction);
  Slot compute(const Dim& x);

  ShapeBytecode& bytecode_;
  const BytecodeWriter* outer_ = nullptr;
  std::uint32_t taken_ = 0;
  std::unordered_map<Dim, Slot, DimHash> lasting_;  ///< Constants and symbols.
  std::unordered_map<Dim, Slot, DimHash> computed_;
};

}  // namespace tensorkiln::runtime
