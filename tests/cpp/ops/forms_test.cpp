// The schedules recognise an expression by its form, so the forms that operators take are part of their
// contract.
#include <gmock/gmock.h>

#include "expr/printer.h"
#include "expr/traverse.h"
#include "lower/lower.h"
#include "ops/registry.h"

namespace tensorkiln::ops {
namespace {

using ::testing::ElementsAre;
using Integers = std::vector<std::int64_t>;

/// The formula of each tensor that one operator computes from inputs named a, b, ... and then any constant.
std::vector<std::string> formulas(const std::string& type, const std::vector<Shape>& shapes,
                                  Attributes attributes = {}, const Integers& constant = {},
                                  DType dtype = DType::float32) {
  graph::Graph graph{.outputs = {"y"}};
  graph::Operator op{.definition = registry().find("", type, 18),
                     .version = 18,
                     .outputs = {{.name = "y"}},
                     .attributes = std::move(attributes)};
  for (const Shape& shape : shapes) {
    op.inputs.push_back(
        {.shape = shape, .dtype = dtype, .name = std::string(1, static_cast<char>('a' + op.inputs.size()))});
    graph.inputs.push_back({op.inputs.back()});
  }
  if (!constant.empty()) {
    graph.constants["list"] = from_blob(constant.data(), {std::ssize(constant)}, DType::int64);
    op.inputs.push_back({.name = "list"});
  }
  graph.operators = {op};
  std::vector<std::string> result;
  for (const expr::Tensor& tensor :
       expr::topological_order(std::vector{graph::lower(graph).outputs[0].tensor})) {
    const std::string text = expr::to_string(tensor);
    if (tensor->is_computed()) result.push_back(text.substr(text.find("-> ") + 3));
  }
  return result;
}

TEST(Forms, AReshapeDividesOnlyWithinTheAxesThatItMerges) {
  EXPECT_THAT(formulas("Reshape", {{Dim("n"), Dim("s"), 12, 32}}, {}, {0, 0, -1}),
              ElementsAre("a[i0, i1, (i2 // 32), (i2 % 32)]"));
  EXPECT_THAT(formulas("Reshape", {{Dim("n"), 1, 384}}, {}, {-1, 12, 32}),
              ElementsAre("a[i0, 0, 32*i1 + i2]"));
}

TEST(Forms, GatheringAtAKnownIndexIsAView) {
  EXPECT_THAT(formulas("Gather", {{Dim("n"), 8}}, {}, {-1}), ElementsAre("a[n - 1, i1]"));
}

TEST(Forms, AContractionIsASumOfProductsAndNothingElse) {
  EXPECT_THAT(formulas("Gemm", {{Dim("n"), 8}, {8, 4}, {4}}, {}, {}, DType::float16),
              ElementsAre("f32(a'1[i0, i1])", "f32(b'1[i0, i1])", "sum(a[i0, k] * b[k, i1] for k < 8)",
                          "f32(c'1[i0])", "product[i0, i1] + c[i1]", "f16(y'1[i0, i1])"));
}

TEST(Forms, AConvolutionPadsFirstAndFindsItsGroupByArithmetic) {
  EXPECT_THAT(formulas("Conv", {{Dim("n"), 4, 9}, {6, 2, 3}}, {{"group", 2}, {"pads", Integers{1, 0}}}),
              ElementsAre("if_then_else(0 <= (i2 - 1), a[i0, i1, i2 - 1], 0)",
                          "sum(padded[i0, k + 2*(i1 // 3), i2 + k'1] * b[i1, k, k'1] for k < 2, k'1 < 3)"));
}

}  // namespace
}  // namespace tensorkiln::ops
