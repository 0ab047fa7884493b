#include "runtime/shape_bytecode.h"

#include "base/error.h"
#include "symbolic/dim_terms.h"

namespace tensorkiln::runtime {

void ShapeBytecode::evaluate(Range range, std::int64_t* values) const {
  for (std::uint32_t i = range.first; i < range.last; ++i) {
    const Instruction& step = instructions_[i];
    const std::int64_t a = values[step.a], b = values[step.b];
    values[step.result] = step.is_multiply_add
                              ? detail::checked_add(detail::checked_multiply(a, b), values[step.c])
                              : detail::evaluate_operation(step.kind, a, b);
  }
}

Slot BytecodeWriter::bind(const Dim& symbol) {
  const Atom* atom = as_atom(symbol);
  if (atom == nullptr || !atom->is_leaf()) {
    fail(ErrorKind::internal, "malformed plan: it binds '{}', which is not a symbol", symbol.str());
  }
  if (!is_bound(symbol)) return lasting_[symbol] = new_slot(0);
  std::erase_if(computed_, [&](const auto& entry) { return depends_on(entry.first, symbol); });
  return lasting_.at(symbol);
}

Slot BytecodeWriter::slot_of(const Dim& x) {
  for (const BytecodeWriter* writer = this; writer != nullptr; writer = writer->outer_) {
    for (const auto* known : {&writer->lasting_, &writer->computed_}) {
      if (const auto found = known->find(x); found != known->end()) return found->second;
    }
  }
  if (x.is_constant()) return lasting_[x] = new_slot(x.value());
  const Slot slot = compute(x);
  return computed_[x] = slot;
}

ShapeBytecode::Range BytecodeWriter::take() {
  const auto end = static_cast<std::uint32_t>(bytecode_.instructions_.size());
  return {std::exchange(taken_, end), end};
}

Slot BytecodeWriter::new_slot(std::int64_t initial_value) {
  bytecode_.initial_values_.push_back(initial_value);
  return static_cast<Slot>(bytecode_.initial_values_.size() - 1);
}

Slot BytecodeWriter::append(ShapeBytecode::Instruction instruction) {
  instruction.result = new_slot(0);
  bytecode_.instructions_.push_back(instruction);
  return instruction.result;
}

Slot BytecodeWriter::compute(const Dim& x) {
  if (const Atom* atom = as_atom(x)) {
    if (atom->is_leaf())
      fail(ErrorKind::internal, "malformed plan: '{}' is used before it is bound", x.str());
    return append({.kind = atom->kind, .a = slot_of(atom->a), .b = slot_of(atom->b)});
  }
  Slot sum = slot_of(constant_term(x));
  for (const Term& term : terms(x)) {
    // The product of the factors is what sizes and offsets have in common, so it gets a slot of its own.
    Term left{1, term.factors};
    Dim right = term.coefficient;
    if (to_dim(left) == x) {
      right = to_dim(left.factors.back());
      left.factors.pop_back();
    }
    sum = append({.is_multiply_add = true, .a = slot_of(to_dim(left)), .b = slot_of(right), .c = sum});
  }
  return sum;
}

}  // namespace tensorkiln::runtime
