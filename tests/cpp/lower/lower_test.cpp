#include "lower/lower.h"

#include <gtest/gtest.h>

#include "ops/registry.h"
#include "support/errors.h"
#include "support/interpreter.h"
#include "support/tensors.h"

namespace tensorkiln::graph {
namespace {

using support::counting;
using support::Fails;
using ::testing::ElementsAre;

Operator node(const std::string& type, const std::string& inputs, const std::string& outputs,
              Attributes attributes = {}) {
  Operator op{.name = outputs,
              .definition = ops::registry().find("", type, 18),
              .version = 18,
              .attributes = std::move(attributes)};
  for (const std::string& name : words_of(inputs)) op.inputs.push_back({.name = name});
  for (const std::string& name : words_of(outputs)) op.outputs.push_back({.name = name});
  return op;
}

/// Joins a[n, 2] and b[n, 4], and splits that in half.
Graph halves() {
  return {.inputs = {{{.shape = {Dim("n"), 2}, .name = "a"}}, {{.shape = {Dim("n"), 4}, .name = "b"}}},
          .operators = {node("Neg", "a", "minus"), node("Concat", "minus b", "all", {{"axis", 1}}),
                        node("Split", "all", "left right", {{"axis", 1}})},
          .outputs = {"left", "right"}};
}

TEST(Lower, AShapeFixesItsNamesInEveryInput) {
  const expr::Function function = lower(halves(), {.shapes = {{"a", {5, 2}}}});
  EXPECT_EQ(function.inputs[1].tensor.type_str(), "f32[5, 4]");
  EXPECT_EQ(lower(halves(), {.dims = {{"n", {7, 7}}}}).outputs[0].tensor.type_str(), "f32[7, 3]");
}

TEST(Lower, ARangeIsGuarded) {
  const expr::Function function = lower(halves(), {.dims = {{"n", {1, 2}}}});
  const auto run = [&](std::int64_t n) {
    return expr::interpret(function, std::vector{counting({n, 2}), counting({n, 4})});
  };
  EXPECT_THAT(support::values(run(1)[1]), ElementsAre(1, 2, 3));
  EXPECT_THAT([&] { run(3); },
              Fails(ErrorKind::value, "the dimension 'n' is 3, but the program was compiled for 1 to 2"));
}

TEST(Lower, ChosenOutputsNeedOnlyTheirOwnInputs) {
  const expr::Function function = lower(halves(), {.outputs = {"minus"}});
  ASSERT_EQ(function.inputs.size(), 1);
  EXPECT_EQ(function.inputs[0].tensor->name, "a");
}

TEST(Lower, WrongOptionsSayWhatTheModelHas) {
  const auto refuses = [](const LowerOptions& options, const std::string& text) {
    EXPECT_THAT([&] { lower(halves(), options); }, Fails(ErrorKind::value, text));
  };
  refuses({.shapes = {{"c", {1}}}}, "there is no input 'c'; the model has 'a', 'b'");
  refuses({.shapes = {{"a", {1, 3}}}}, "'a' is given as [1, 3], expected [n, 2]");
  refuses({.shapes = {{"a", {9, 2}}}, .dims = {{"n", {1, 4}}}}, "'n' is limited to 1 to 4");
  refuses({.dims = {{"batch", {1, 1}}}}, "there is no dimension 'batch'; the model has 'n'");
  refuses({.outputs = {"middle"}}, "the output 'middle' is not");
}

TEST(Lower, ALongChainInReverseOrderUsesNoStack) {
  constexpr int length = 50'000;
  Graph graph{.inputs = {{{.shape = {3}, .name = "v0"}}}, .outputs = {"v" + std::to_string(length)}};
  for (int i = length; i > 0; --i)
    graph.operators.push_back(node("Neg", "v" + std::to_string(i - 1), "v" + std::to_string(i)));
  EXPECT_THAT(support::values(expr::interpret(lower(graph), std::vector{counting({3})})[0]),
              ElementsAre(0, 1, 2));
}

TEST(Registry, FindsTheDefinitionInForceAndLetsItBeReplaced) {
  Registry registry;
  registry.add({.domain = "d", .type = "Op", .since = 2, .limits = "old"});
  registry.add({.domain = "d", .type = "Op", .since = 5, .limits = "new"});
  const auto kept = registry.find("d", "Op", 4);
  registry.add({.domain = "d", .type = "Op", .since = 2, .limits = "replaced"});
  EXPECT_EQ(kept->limits, "old");
  EXPECT_EQ(registry.find("d", "Op", 4)->limits, "replaced");
  EXPECT_EQ(registry.find("d", "Op", 5)->limits, "new");
  EXPECT_EQ(registry.find("d", "Op", 1)->limits, "");
  EXPECT_EQ(registry.find("", "Op", 9)->limits, "");
}

}  // namespace
}  // namespace tensorkiln::graph
