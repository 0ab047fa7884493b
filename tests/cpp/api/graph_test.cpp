#include "tensorkiln/graph.h"

#include "support/errors.h"

namespace tensorkiln {
namespace {

using support::Fails;
using ::testing::ElementsAre;

TEST(Graph, IsBuiltInspectedEditedAndCompiled) {
  Graph graph("sums");
  graph.add_input({.shape = {Dim("n"), 2}, .name = "x", .ranges = {{"n", {1, 4}}}});
  graph.add_constant("top", full({}, 5.0F));
  Operator join =
      graph.add_operator("Concat", {"x", "x"}, {.attributes = {{"axis", 0}}, .outputs = {"both"}});
  const Operator clip = graph.add_operator("Clip", {"both"}, {.name = "y", .named_inputs = {{"max", "top"}}});
  graph.set_outputs(clip.outputs());

  EXPECT_THAT(clip.inputs(), ElementsAre("both", "", "top"));
  EXPECT_EQ(clip.input_ports()[1].kind, PortKind::optional);
  EXPECT_EQ(clip.output_desc(0),
            (TensorDesc{.shape = {2 * Dim("n"), 2}, .name = "y", .ranges = {{"2*n", {2, 8}}}}));
  EXPECT_EQ(join.dynamic_input_desc("inputs", 1).name, "x");
  EXPECT_THAT([&] { clip.input_desc("x"); },
              Fails(ErrorKind::value, "its inputs are input, min (left out), max"));

  const Program before = compile(graph);
  join.set_attribute("axis", 1);
  const Tensor x = full({3, 2}, 7.0F), tall = before(x), wide = compile(graph)(x);
  EXPECT_THAT(tall.shape(), ElementsAre(6, 2));
  EXPECT_THAT(wide.shape(), ElementsAre(3, 4));
  EXPECT_EQ(wide[2][3].item<float>(), 5);
  EXPECT_THAT([&] { before(zeros({5, 2})); }, Fails(ErrorKind::value, "compiled for 1 to 4"));
}

TEST(Graph, TakesAPortsDescriptionForAnInput) {
  Graph graph;
  graph.add_input({.shape = {2 * Dim("n")}, .name = "x", .ranges = {{"2*n", {2, 8}}}});
  graph.set_outputs({"x"});
  EXPECT_THAT([&] { compile(graph)(zeros({9})); }, Fails(ErrorKind::value, "'2*n' is 9"));
}

TEST(Formats, ConvertAndConvertBack) {
  const Tensor x = zeros({1, 17, 1, 2}, DType::int32);
  x[0][16][0][1] = 7;
  const Tensor blocked = x.to_format(Format::NC1HWC0);
  EXPECT_EQ(blocked[0][1][0][1][0].item<int>(), 7);
  EXPECT_EQ(blocked.desc().origin_shape, x.desc().shape);
  EXPECT_EQ(blocked.to_format(Format::NHWC)[0][0][1][16].item<int>(), 7);
  EXPECT_THAT([&] { x.to_format(static_cast<Format>(9)); }, Fails(ErrorKind::value, "9 is not a format"));
}

}  // namespace
}  // namespace tensorkiln
