#include "runtime/shape_bytecode.h"

#include <gtest/gtest.h>

#include <random>

namespace tensorkiln::runtime {
namespace {

TEST(ShapeBytecode, AgreesWithEvaluatingEachDim) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Dim> dims{Dim("n"), signed_symbol("k"), 3, -2};
    for (int i = 0; i < 7; ++i) {
      const Dim a = dims[random() % dims.size()], b = dims[random() % dims.size()];
      const Dim choices[] = {a + b,     a - b,    a * dims[random() % 4], floordiv(a, b), mod(a, b),
                             min(a, b), max(a, b)};
      dims.push_back(choices[random() % std::size(choices)]);
    }

    ShapeBytecode bytecode;
    BytecodeWriter writer(bytecode);
    const Slot n = writer.bind(dims[0]), k = writer.bind(dims[1]);
    std::vector<Slot> slots;
    slots.reserve(dims.size());
    for (const Dim& dim : dims) slots.push_back(writer.slot_of(dim));
    std::vector<std::int64_t> values = bytecode.initial_values();
    values[n] = static_cast<std::int64_t>(random() % 9);
    values[k] = static_cast<std::int64_t>(random() % 9) - 4;
    bytecode.evaluate(writer.take(), values.data());

    for (std::size_t i = 0; i < dims.size(); ++i) {
      const auto leaf = [&](const Atom& atom) { return values[atom.name == "n" ? n : k]; };
      ASSERT_EQ(values[slots[i]], evaluate(dims[i], leaf)) << "trial " << trial << ": " << dims[i].str();
    }
  }
}

TEST(ShapeBytecode, ComputesACommonProductOnceUntilItsSymbolIsBoundAgain) {
  const Dim batch("batch"), seq("seq");
  ShapeBytecode bytecode;
  BytecodeWriter writer(bytecode);
  writer.bind(batch);
  writer.bind(seq);
  const auto instructions_for = [&](const Dim& x) {
    writer.slot_of(x);
    const auto [first, last] = writer.take();
    return last - first;
  };
  EXPECT_EQ(instructions_for(batch * seq * 64), 2);
  EXPECT_EQ(instructions_for(batch * seq * 128 + 64), 1);
  EXPECT_EQ(instructions_for(batch * seq * 64), 0);
  writer.bind(seq);
  EXPECT_EQ(instructions_for(batch * seq * 64), 2);
}

}  // namespace
}  // namespace tensorkiln::runtime
