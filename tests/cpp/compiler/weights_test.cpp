// Which weights can be unpacked from a plan, and which constants a second compile shares.
#include "compiler/weights.h"

#include <gmock/gmock.h>

#include "compiler/compiler.h"
#include "support/formulas.h"
#include "support/tensors.h"

namespace tensorkiln::compiler {
namespace {

using namespace support;

Compiled compile_with(const expr::Tensor& x, const expr::Tensor& y, const KnownWeights& known) {
  return compile(function_of({x}, {y}), {.weights = &known});
}

/// The weight as unpacked from the compiled function, or an undefined tensor.
Tensor read_back(const expr::Tensor& x, const expr::Tensor& y, const expr::Tensor& weight) {
  const Compiled compiled = compile_with(x, y, {.ids = {{identity_of(weight->data()), 1}}});
  Tensor result;
  for (const runtime::PackedPart& part : compiled.packing.parts) {
    if (part.weight != 1) continue;
    if (!result.defined()) result = zeros(weight->data().shape(), weight.dtype());
    unpack(part, compiled.plan.constants[part.constant], static_cast<std::byte*>(result.mutable_raw_data()));
  }
  return result;
}

expr::Tensor columns_of(const expr::Tensor& w, int first, int count) {
  return expr::compute({w.shape()[0], count}, [&](const expr::Indices& i) { return w(i[0], i[1] + first); });
}

TEST(Weights, PackedOnesAreReadBackWhole) {
  const expr::Tensor rows = input({Dim("n"), 67}), image = input({1, 24, 9, 9});
  const expr::Tensor matrix = weights({67, 91}), filter = weights({37, 24, 3, 3}),
                     depthwise = weights({512, 1, 3, 3}), flipped = weights({91, 67}),
                     pair = weights({67, 67 + 40});
  const expr::Tensor transposed =
      expr::compute({67, 91}, [&](const expr::Indices& i) { return flipped(i[1], i[0]); });
  const expr::Tensor reversed =
      expr::compute({67, 91}, [&](const expr::Indices& i) { return matrix(66 - i[0], 90 - i[1]); });
  const expr::Tensor in_slices = matmul(matmul(rows, columns_of(pair, 0, 67)), columns_of(pair, 67, 40));
  for (const auto& [x, y, weight] :
       {std::tuple(rows, matmul(rows, matrix), matrix), std::tuple(rows, matmul(rows, transposed), flipped),
        std::tuple(rows, matmul(rows, reversed), matrix), std::tuple(rows, in_slices, pair),
        std::tuple(image, conv2d(image, filter), filter),
        std::tuple(image, conv2d(conv2d(image, weights({512, 24, 1, 1})), depthwise), depthwise)}) {
    const Tensor found = read_back(x, y, weight);
    ASSERT_TRUE(found.defined()) << weight.type_str();
    EXPECT_EQ(values(found), values(weight->data())) << weight.type_str();
  }
}

TEST(Weights, OnesThatPackingLosesSomeOfAreNot) {
  const expr::Tensor x = input({Dim("n"), 67}), w = weights({67, 91});
  const expr::Tensor rounded = each(
      w, [](const expr::PrimExpr& v) { return cast(DType::float32, cast(DType::float8_e5m2, v)); },
      "rounded");
  for (const expr::Tensor& operand : {columns_of(w, 0, 90), columns_of(w, 1, 90), rounded, relu(w)})
    EXPECT_FALSE(read_back(x, matmul(x, operand), w).defined());
}

TEST(Weights, ASecondCompileSharesOnlyEqualConstants) {
  const expr::Tensor x = input({Dim("n"), 67}), w = weights({67, 91}), other = weights({67, 91});
  KnownWeights known{.ids = {{identity_of(w->data()), 1}, {identity_of(other->data()), 2}}};
  const Compiled first = compile_with(x, matmul(x, w), known);
  ASSERT_THAT(first.plan.constants, testing::SizeIs(1));
  const Tensor& panels = known.forms[first.packing.ids[0]] = first.plan.constants[0];

  EXPECT_TRUE(compile_with(x, relu(matmul(x, w)), known).plan.constants[0].is_same(panels));
  for (const expr::Tensor& operand : {other, relu(w)})
    EXPECT_FALSE(compile_with(x, matmul(x, operand), known).plan.constants[0].is_same(panels));
}

}  // namespace
}  // namespace tensorkiln::compiler
