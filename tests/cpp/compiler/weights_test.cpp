// Which weights can be read back out of a plan.
#include <gmock/gmock.h>

#include "compiler/compiler.h"
#include "support/formulas.h"
#include "support/tensors.h"

namespace tensorkiln::compiler {
namespace {

using namespace support;

/// The weight as read back from the compiled function, or an undefined tensor.
Tensor read_back(const expr::Tensor& x, const expr::Tensor& y, const expr::Tensor& weight) {
  const Compiled compiled = compile(function_of({x}, {y}), {});
  const auto found = compiled.weights.find(weight->data().raw_data());
  return found == compiled.weights.end() ? Tensor() : evaluate(function_of({}, {found->second}))[0];
}

TEST(Weights, PackedOnesAreReadBackWhole) {
  const expr::Tensor rows = input({Dim("n"), 67}), image = input({1, 24, 9, 9}), wide = input({1, 512, 9, 9});
  const expr::Tensor matrix = weights({67, 91}), filter = weights({37, 24, 3, 3}),
                     depthwise = weights({512, 1, 3, 3}), flipped = weights({91, 67});
  const expr::Tensor transposed =
      expr::compute({67, 91}, [&](const expr::Indices& i) { return flipped(i[1], i[0]); });
  for (const auto& [x, y, weight] :
       {std::tuple(rows, matmul(rows, matrix), matrix), std::tuple(rows, matmul(rows, transposed), flipped),
        std::tuple(image, conv2d(image, filter), filter),
        std::tuple(wide, relu(conv2d(wide, depthwise)), depthwise)}) {
    const Tensor found = read_back(x, y, weight);
    ASSERT_TRUE(found.defined()) << weight.type_str();
    EXPECT_EQ(values(found), values(weight->data())) << weight.type_str();
  }
}

TEST(Weights, OnesThatPackingLosesSomeOfAreNot) {
  const expr::Tensor x = input({Dim("n"), 67}), w = weights({67, 91});
  const expr::Tensor part = expr::compute({67, 90}, [&](const expr::Indices& i) { return w(i); });
  const expr::Tensor rounded = each(
      w, [](const expr::PrimExpr& v) { return cast(DType::float32, cast(DType::float8_e5m2, v)); },
      "rounded");
  for (const expr::Tensor& operand : {part, rounded, relu(w)})
    EXPECT_FALSE(read_back(x, matmul(x, operand), w).defined());
}

}  // namespace
}  // namespace tensorkiln::compiler
