#include "tensorkiln/ge.h"

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>
#include <set>

#include "tensorkiln/graph.h"

namespace tensorkiln::ge {

// clang-format off
REG_OP(LeakyRelu)
    .INPUT(features, TensorType({DT_FLOAT, DT_FLOAT16}))
    .OUTPUT(activations, TensorType{DT_FLOAT, DT_FLOAT16})
    .ATTR(alpha, Float, 0.5)
    .OP_END_FACTORY_REG(LeakyRelu)

REG_OP(Undefined)
    .DYNAMIC_INPUT(parts, TensorType::ALL())
    .OPTIONAL_INPUT(mask, TensorType::ALL())
    .DYNAMIC_OUTPUT(pieces, TensorType::ALL())
    .ATTR(names, ListString, {"a", "b"})
    .ATTR(none, ListInt, {})
    .REQUIRED_ATTR(type, Type)
    .OP_END_FACTORY_REG(Undefined)

REG_OP(Mod).INPUT(x1, "T").INPUT(x2, "T").OUTPUT(y, "T").OP_END_FACTORY_REG(Mod)

REG_OP(Where).INPUT(x, "T").OUTPUT(y, "T").OP_END_FACTORY_REG(Where)
REG_OP(Shape).INPUT(x, "T").OUTPUT(y, "T").OP_END_FACTORY_REG(Shape)
REG_OP(FastGelu).INPUT(x, "T").OUTPUT(y, "T").OP_END_FACTORY_REG(FastGelu)
REG_OP(PRelu).INPUT(x, "T").INPUT(weight, "T").OUTPUT(y, "T").OP_END_FACTORY_REG(PRelu)

// It hides the one in the header.
REG_OP(Tanh).INPUT(x, TensorType::ALL()).OUTPUT(y, TensorType::ALL()).OP_END_FACTORY_REG(Tanh)

namespace {
  // clang-format on

  using ::testing::ElementsAre;
  using ::testing::HasSubstr;
  using ::testing::IsEmpty;
  using ::testing::Pair;
  using Dims = std::vector<int64_t>;

  Tensor floats(const Dims& dims, const std::vector<float>& values, Format format = FORMAT_ND) {
    return {TensorDesc(Shape(dims), format), reinterpret_cast<const uint8_t*>(values.data()),
            values.size() * 4};
  }

  std::vector<float> values_of(const Tensor& tensor) {
    std::vector<float> values(tensor.GetSize() / 4);
    std::memcpy(values.data(), tensor.GetData(), tensor.GetSize());
    return values;
  }

  op::Data data(const char* name, const Dims& dims, Format format = FORMAT_ND) {
    op::Data result(name);
    result.update_input_desc_x(TensorDesc(Shape(dims), format));
    return result;
  }

  Dims dims_of(const TensorDesc& desc) { return desc.GetShape().GetDims(); }

  /// Empty if it fails.
  std::vector<Tensor> run(const Graph& graph, const std::vector<Tensor>& inputs) {
    Session session({});
    std::vector<Tensor> outputs;
    if (session.AddGraph(0, graph) == SUCCESS) session.RunGraph(0, inputs, outputs);
    return outputs;
  }

  std::string failure_of(const Operator& output, const std::vector<Tensor>& inputs = {}) {
    return run(Graph().SetOutputs({output}), inputs).empty() ? GEGetErrorMsg() : "it ran";
  }

  Graph reloaded(const Graph& graph) {
    const std::string path =
        ::testing::TempDir() + ::testing::UnitTest::GetInstance()->current_test_info()->name();
    Graph result;
    EXPECT_EQ(graph.SaveToFile(path), GRAPH_SUCCESS) << GEGetErrorMsg();
    EXPECT_EQ(result.LoadFromFile(path), GRAPH_SUCCESS) << GEGetErrorMsg();
    std::remove(path.c_str());
    return result;
  }

  TEST(GeTensor, CopiesShareStateAndADescriptionLeavesTheBytesAlone) {
    Tensor tensor = floats({2}, {1, 2}), copy = tensor;
    const Tensor clone = tensor.Clone();
    EXPECT_EQ(copy.SetTensorDesc(TensorDesc(Shape({3}))), GRAPH_SUCCESS);
    EXPECT_EQ(tensor.GetSize(), 8);
    EXPECT_EQ(tensor.IsValid(), GRAPH_FAILED);
    EXPECT_THAT(GEGetErrorMsg(), HasSubstr("12 bytes, but it has 8"));
    copy.MutableTensorDesc().Update(Shape(), FORMAT_NCHW, DT_INT64);
    EXPECT_EQ(tensor.IsValid(), GRAPH_SUCCESS);
    EXPECT_EQ(copy.SetData(tensor.GetData() + 4, 4), GRAPH_SUCCESS);
    EXPECT_EQ(copy.SetData(nullptr, 4), GRAPH_PARAM_INVALID);
    EXPECT_THAT(values_of(tensor), ElementsAre(2));
    EXPECT_THAT(values_of(clone), ElementsAre(1, 2));

    uint8_t own[4] = {}, *released = nullptr;
    copy.SetData(own, 4, [&](uint8_t* bytes) { released = bytes; });
    EXPECT_EQ(tensor.GetData(), own);
    copy.SetData({});
    EXPECT_EQ(released, own);
  }

  TEST(GeShape, CountsAsGraphEngineDoes) {
    EXPECT_EQ(Shape({2, 3}).GetShapeSize(), 6);
    EXPECT_EQ(Shape({2, -1}).GetShapeSize(), -1);
    EXPECT_EQ(Shape().GetShapeSize(), 0);
    EXPECT_EQ(Shape({-2}).GetDimNum(), 0);
    EXPECT_EQ(Shape({2}).SetDim(1, 5), GRAPH_FAILED);
  }

  TEST(GeOperator, PortsAreFoundByNameAndIndexAndUnknownOnesGiveDefaults) {
    Operator product = OperatorFactory::CreateOperator("product", "MatMul");
    TensorDesc desc(Shape(), FORMAT_NHWC, DT_INT8), found;
    EXPECT_EQ(product.UpdateInputDesc("x2", desc), GRAPH_SUCCESS);
    EXPECT_TRUE(product.TryGetInputDesc("x2", found));
    EXPECT_EQ(found.GetDataType(), DT_INT8);
    EXPECT_EQ(product.GetInputDesc(1).GetFormat(), FORMAT_NHWC);
    EXPECT_FALSE(product.TryGetInputDesc("bias", found));
    EXPECT_EQ(product.GetInputsSize(), 2);
    EXPECT_EQ(product.UpdateInputDesc("x3", desc), GRAPH_FAILED);
    EXPECT_THAT(GEGetErrorMsg(), HasSubstr("its inputs are 'x1', 'x2', 'bias'"));
    for (const TensorDesc& unknown :
         {product.GetInputDesc(7), product.GetOutputDesc("z"), Operator().GetOutputDesc(0),
          product.GetDynamicInputDesc("x2", 0), product.GetInputDescByName(nullptr)}) {
      EXPECT_EQ(std::tuple(dims_of(unknown), unknown.GetFormat(), unknown.GetDataType()),
                std::tuple(Dims(), FORMAT_ND, DT_FLOAT));
    }
    EXPECT_TRUE(OperatorFactory::CreateOperator("a", "Nothing").IsEmpty());
  }

  TEST(GeOperator, AttributesKeepTheirKinds) {
    Operator node = OperatorFactory::CreateOperator("node", "Undefined");
    std::vector<std::string> names;
    EXPECT_EQ(node.GetAttr("names", names), GRAPH_SUCCESS);
    EXPECT_THAT(names, ElementsAre("a", "b"));
    EXPECT_EQ(node.VerifyAllAttr(), GRAPH_FAILED);
    node.SetAttr("type", DT_INT8)
        .SetAttr("text", "yes")
        .SetAttr("list", {1, 1LL << 40})
        .SetAttr("flag", true);
    EXPECT_EQ(node.VerifyAllAttr(), GRAPH_SUCCESS);
    std::string text;
    bool flag = false;
    std::vector<int32_t> narrow;
    EXPECT_EQ(node.GetAttr("text", text) | node.GetAttr("flag", flag), GRAPH_SUCCESS);
    EXPECT_EQ(node.GetAttr("text", flag) & node.GetAttr("list", narrow) & node.GetAttr("other", text),
              GRAPH_FAILED);
    EXPECT_EQ(std::pair(text, flag), std::pair(std::string("yes"), true));
    EXPECT_EQ(op::Conv2D().get_attr_dilations(), Dims(4, 1));
    float real = 0;
    EXPECT_EQ(node.SetAttr("count", 3).GetAttr("count", real), GRAPH_FAILED);
  }

  TEST(GeGraph, AnAnnotationIsSavedAndChangesNothing) {
    const Graph graph = reloaded(
        reloaded(Graph().SetOutputs({op::Relu("r").set_input_x(data("x", {2})).SetAttr("_owner", "me")})));
    Operator found;
    std::string owner;
    ASSERT_EQ(graph.FindOpByName("r", found), GRAPH_SUCCESS);
    EXPECT_EQ(found.GetAttr("_owner", owner), GRAPH_SUCCESS);
    EXPECT_EQ(owner, "me");
    EXPECT_THAT(values_of(run(graph, {floats({2}, {-1, 2})}).at(0)), ElementsAre(0, 2));
  }

  TEST(GeGraph, AnOperatorDoesNotRunAsANamesakeThatMeansSomethingElse) {
    const auto x = op::Cast().set_input_x(data("x", {1})).set_attr_dst_type(DT_INT32);
    EXPECT_THAT(failure_of(op::Mod().set_input_x1(x).set_input_x2(x), {floats({1}, {1})}),
                HasSubstr("unsupported operator: ge.Mod"));
    for (const std::string type : {"Where", "Shape", "FastGelu"}) {
      EXPECT_THAT(failure_of(OperatorFactory::CreateOperator("node", type).SetInput("x", data("x", {1})),
                             {floats({1}, {1})}),
                  HasSubstr("unsupported operator: ge." + type));
    }
  }

  TEST(GeGraph, PReluHasASlopeForEachChannelOfItsFormat) {
    const auto slopes_in = [](Format format) {
      const auto y = op::PRelu()
                         .set_input_x(op::Tanh().set_input_x(data("x", {1, 2, 1, 2}, format)))
                         .set_input_weight(op::Const().set_attr_value(floats({2}, {-3, -5})));
      return values_of(
          run(reloaded(Graph().SetOutputs({y})), {floats({1, 2, 1, 2}, std::vector(4, -99.0F))}).at(0));
    };
    EXPECT_THAT(slopes_in(FORMAT_NCHW), ElementsAre(3, 3, 5, 5));
    EXPECT_THAT(slopes_in(FORMAT_ND), ElementsAre(3, 3, 5, 5));
    EXPECT_THAT(slopes_in(FORMAT_NHWC), ElementsAre(3, 5, 3, 5));
  }

  TEST(GeGraph, WhatWouldHaveNoEffectIsRefused) {
    const Tensor square = floats({2, 2}, {1, 2, 3, 4});
    const op::Data x = data("x", {2, 2});
    const Operator product = op::MatMul().set_input_x1(x).set_input_x2(x).SetAttr("transpose_a", true);
    EXPECT_THAT(failure_of(product, {square}), HasSubstr("with the attribute 'transpose_a'"));
    EXPECT_THAT(run(reloaded(Graph().SetOutputs({product})), {square}), IsEmpty());
    EXPECT_THAT(GEGetErrorMsg(), HasSubstr("with the attribute 'transpose_a'"));
    EXPECT_THAT(failure_of(op::Const("c").set_attr_value(square).SetAttr("dtype", DT_INT32)),
                HasSubstr("Const 'c': the attribute 'dtype' would have no effect"));
    EXPECT_THAT(failure_of(op::Sub()
                               .set_input_x1(data("a", {1}).set_attr_index(2))
                               .set_input_x2(data("b", {1}).set_attr_index(1))),
                HasSubstr("the indexes of the 2 inputs are not 0 to 1"));
    const auto pool = op::MaxPool("pool")
                          .set_input_x(data("x", {1, 2, 2, 2}, FORMAT_NCHW))
                          .set_attr_ksize({1, 2, 2, 1})
                          .set_attr_strides({1, 1, 1, 1})
                          .set_attr_padding("VALID");
    EXPECT_THAT(failure_of(pool),
                HasSubstr("MaxPool 'pool': its input is NCHW, but its data_format is NHWC"));
  }

  TEST(GeSession, AnOptionThatWouldChangeTheResultsIsRefused) {
    const Graph graph = Graph().SetOutputs({op::Relu().set_input_x(data("x", {1}))});
    const std::map<std::string, std::string> halves = {{"ge.outputDatatype", "FP16"}};
    EXPECT_EQ(GEInitialize(halves), FAILED);
    EXPECT_EQ(Session(halves).AddGraph(0, graph), FAILED);
    EXPECT_EQ(Session().AddGraph(0, graph, {{"ge.insertOpFile", "aipp.cfg"}}), FAILED);
    EXPECT_THAT(GEGetErrorMsg(), HasSubstr("the option 'ge.insertOpFile' would change the results"));
    EXPECT_EQ(Session({{"ge.graphRunMode", "0"}, {"ge.insertOpFile", ""}}).AddGraph(0, graph), SUCCESS);
  }

  TEST(GeOperator, InfersThroughItsSourcesWithUnknownSizesAndRanges) {
    TensorDesc desc(Shape({-1, 4}));
    desc.SetShapeRange({{1, 8}, {4, 4}});
    op::Data x("x");
    x.update_output_desc_y(desc);
    auto join = op::ConcatD().create_dynamic_input_x(2).set_dynamic_input_x(0, x);
    join.SetInput("x", 1, x);
    auto split =
        op::SplitD().set_input_x(join).create_dynamic_output_y(2).set_attr_split_dim(1).set_attr_num_split(2);
    EXPECT_EQ(split.InferShapeAndType(), GRAPH_FAILED);
    EXPECT_THAT(GEGetErrorMsg(), HasSubstr("'concat_dim' is not set"));
    join.set_attr_concat_dim(0);
    ASSERT_EQ(split.InferShapeAndType(), GRAPH_SUCCESS) << GEGetErrorMsg();
    std::vector<std::pair<int64_t, int64_t>> range;
    split.GetDynamicOutputDesc("y", 1).GetShapeRange(range);
    EXPECT_THAT(range, ElementsAre(Pair(2, 16), Pair(2, 2)));
    EXPECT_EQ(dims_of(split.GetOutputDesc("y1")), (Dims{-1, 2}));
    EXPECT_EQ(dims_of(join.GetDynamicInputDesc("x", 1)), (Dims{-1, 4}));
    EXPECT_EQ(std::pair(join.GetDynamicInputNum("x"), split.GetDynamicOutputNum("x")), std::pair(2, 0));
    EXPECT_THAT(failure_of(split, {floats({9, 4}, std::vector<float>(36))}),
                HasSubstr("compiled for 1 to 8"));
  }

  TEST(GeOperator, ALongChainIsBuiltAndDestroyed) {
    Operator last = data("x", {1});
    for (int i = 0; i < 100'000; ++i) last = op::Relu().set_input_x(last);
    EXPECT_TRUE(Graph().SetOutputs({last}).IsValid());
  }

  TEST(GeOps, HaveTheInputsOfTheirDefinitions) {
    std::vector<std::string> types;
    OperatorFactory::GetOpsTypeList(types);
    int compared = 0;
    for (const std::string& type : types) {
      if (std::set<std::string>{"Data", "Const", "LeakyRelu", "Mod", "Where", "Shape", "FastGelu",
                                "Undefined"}
              .contains(type))
        continue;
      Operator node = OperatorFactory::CreateOperator("node", type);
      // The definition's error lists its ports.
      try {
        tk::Graph().add_operator(type, {}, {.domain = "ge", .named_inputs = {{"?", ""}}});
      } catch (const Error& error) {
        node.UpdateInputDesc("?", {});
        std::string declared = GEGetErrorMsg(), defined = error.what();
        std::erase(declared, '\'');
        for (std::size_t at = 0; (at = defined.find(" (left out)")) != std::string::npos;)
          defined.erase(at, 11);
        if (type != "ConcatD") {
          EXPECT_THAT(defined, HasSubstr(declared.substr(declared.find("its inputs")) + " (node"));
        }
        ++compared;
      }
    }
    EXPECT_GT(compared, 20);
  }

  Graph halves() {
    const op::Data a = data("a", {-1}), b = data("b", {-1});
    const auto leaky =
        op::LeakyRelu("leaky").set_input_features(op::Sub("difference").set_input_x1(a).set_input_x2(b));
    const auto split = op::SplitD("split")
                           .set_input_x(leaky)
                           .create_dynamic_output_y(2)
                           .set_attr_split_dim(0)
                           .set_attr_num_split(2);
    return Graph("halves").SetInputs({b, a}).SetOutputs({{split, {1, 0, 1}}});
  }

  TEST(GeGraph, RunsTheSameAfterSavingWithItsPortNames) {
    const Graph loaded = reloaded(reloaded(halves()));
    for (const Graph& graph : {halves(), loaded}) {
      const std::vector<Tensor> outputs = run(graph, {floats({2}, {5, 1}), floats({2}, {1, 4})});
      ASSERT_EQ(outputs.size(), 3) << GEGetErrorMsg();
      EXPECT_THAT(values_of(outputs[0]), ElementsAre(3));
      EXPECT_THAT(values_of(outputs[1]), ElementsAre(-2));
      EXPECT_NE(outputs[0].GetData(), outputs[2].GetData());
    }
    Operator leaky;
    ASSERT_EQ(loaded.FindOpByName("leaky", leaky), GRAPH_SUCCESS);
    EXPECT_EQ(dims_of(leaky.GetOutputDesc("activations")), Dims{-1});
    EXPECT_EQ(loaded.GetName(), "halves");
    Graph kept = loaded;
    EXPECT_EQ(kept.LoadFromFile("/no/such.kiln"), GRAPH_FAILED);
    EXPECT_TRUE(kept.IsValid());
  }

  TEST(GeGraph, SavesAnOperatorThatItCannotRun) {
    const op::Data x = data("x", {1});
    auto node = op::Undefined("node").create_dynamic_input_parts(1).set_dynamic_input_parts(0, x);
    node.set_input_mask(x).create_dynamic_output_pieces(2).set_attr_type(DT_BOOL);
    EXPECT_THAT(failure_of(node, {floats({1}, {0})}), HasSubstr("unsupported operator: ge.Undefined"));
    Operator loaded;
    ASSERT_EQ(reloaded(Graph().SetOutputs({node})).FindOpByName("node", loaded), GRAPH_SUCCESS);
    EXPECT_EQ(dims_of(loaded.GetInputDesc("mask")), Dims{1});
    EXPECT_EQ(loaded.GetDynamicOutputNum("pieces"), 2);
  }

  TEST(GeGraph, AConvolutionTakesItsFormatsFromItsPortsOrItsSources) {
    // One pixel of two channels as NCHW, or two pixels of one as NHWC.
    const std::vector<float> pixels = {1, 10};
    const auto convolve = [&](Format source, Format port, const Tensor& filter) {
      auto conv = op::Conv2D().set_input_x(op::Relu().set_input_x(data("x", {1, 2, 1, 1}, source)));
      conv.set_input_filter(op::Const().set_attr_value(filter))
          .set_attr_strides({1, 1, 1, 1})
          .set_attr_pads({0, 0, 0, 0});
      conv.update_input_desc_x(TensorDesc(Shape(), port));
      EXPECT_EQ(conv.InferShapeAndType(), GRAPH_SUCCESS) << GEGetErrorMsg();
      const std::vector<Tensor> outputs =
          run(reloaded(Graph().SetOutputs({conv})), {floats({1, 2, 1, 1}, pixels)});
      EXPECT_EQ(dims_of(outputs.at(0).GetTensorDesc()), dims_of(conv.get_output_desc_y()));
      return values_of(outputs.at(0));
    };
    EXPECT_THAT(convolve(FORMAT_NCHW, FORMAT_ND, floats({1, 2, 1, 1}, {2, 3})), ElementsAre(32));
    EXPECT_THAT(convolve(FORMAT_ND, FORMAT_NCHW, floats({1, 1, 2, 1}, {2, 3}, FORMAT_HWCN)), ElementsAre(32));
    EXPECT_THAT(convolve(FORMAT_ND, FORMAT_ND, floats({1, 1, 1, 2}, {2, 3})), ElementsAre(2, 3, 20, 30));
  }

  TEST(GeGraph, TransDataConvertsBack) {
    const auto convert = [](const Operator& x, const char* from, const char* to) {
      return op::TransData().set_input_src(x).set_attr_src_format(from).set_attr_dst_format(to);
    };
    const Operator blocked = convert(data("x", {-1, 2, 1, 2}), "NCHW", "NC1HWC0");
    const auto outputs = run(Graph().SetOutputs({blocked, convert(blocked, "NC1HWC0", "NHWC")}),
                             {floats({1, 2, 1, 2}, {1, 2, 3, 4})});
    ASSERT_EQ(outputs.size(), 2) << GEGetErrorMsg();
    EXPECT_EQ(outputs[0].GetTensorDesc().GetOriginShape().GetDims(), (Dims{1, 2, 1, 2}));
    EXPECT_THAT(values_of(outputs[1]), ElementsAre(1, 3, 2, 4));
  }

  TEST(GeSession, MistakesAreStatusesWithReasons) {
    const op::Data x = data("x", {2, 2}, FORMAT_NCHW);
    const Tensor square = floats({2, 2}, {1, 2, 3, 4});
    EXPECT_THAT(failure_of(op::Add("sum").set_input_x1(x)),
                HasSubstr("Add 'sum': the input 'x2' is not connected"));
    EXPECT_THAT(failure_of(op::MatMul().set_input_x1(x).set_input_x2(x).SetInput("Bias", x)),
                HasSubstr("no input 'Bias'"));
    EXPECT_THAT(failure_of(op::Relu("x").set_input_x(x)), HasSubstr("two operators are named 'x'"));
    EXPECT_THAT(failure_of(op::Const("c")), HasSubstr("'value' is not set"));
    EXPECT_THAT(failure_of(op::Const("c").set_attr_value(floats({3}, {1}))), HasSubstr("Const 'c': "));
    EXPECT_THAT(failure_of(Operator()), HasSubstr("empty Operator"));
    EXPECT_THAT(failure_of(x), HasSubstr("got 0 inputs, but has 1: 'x'"));
    EXPECT_THAT(failure_of(x, {floats({2, 2}, {1})}), HasSubstr("input 0 ('x'): "));
    EXPECT_THAT(failure_of(x, {floats({2, 2}, {1, 2, 3, 4}, FORMAT_NHWC)}), HasSubstr("NHWC, expected NCHW"));
    EXPECT_THAT(
        failure_of(op::Add().set_input_x1(x).set_input_x2(op::Const().set_attr_value(floats({3}, {1, 2, 3}))),
                   {square}),
        HasSubstr("x1 is f32[2, 2], x2 is f32[3]"));
    auto loop = op::Relu("loop");
    EXPECT_THAT(failure_of(loop.set_input_x(loop)), HasSubstr("cycle"));
    loop.set_input_x(x);

    Session session({});
    std::vector<Tensor> outputs;
    EXPECT_EQ(session.AddGraph(1, Graph()), FAILED);
    EXPECT_EQ(session.AddGraph(1, halves()), SUCCESS);
    EXPECT_EQ(session.AddGraph(1, halves()), FAILED);
    EXPECT_EQ(session.RemoveGraph(1), SUCCESS);
    EXPECT_EQ(session.RunGraph(1, {}, outputs), FAILED);
    EXPECT_THAT(outputs, IsEmpty());
  }

  TEST(GeSession, DataWithNoDescriptionTakesAnyTensorInTheOrderOfItsIndex) {
    const auto first = op::Data().set_attr_index(0), second = op::Data().set_attr_index(1);
    const auto difference = op::Sub().set_input_x1(first).set_input_x2(second);
    Session session({});
    ASSERT_EQ(session.AddGraph(0, Graph().SetInputs({second, first})), SUCCESS) << GEGetErrorMsg();
    for (const Dims& dims : {Dims{2}, Dims{1, 2}}) {
      std::vector<Tensor> outputs;
      ASSERT_EQ(session.RunGraph(0, {floats(dims, {5, 6}), floats({}, {1})}, outputs), SUCCESS)
          << GEGetErrorMsg();
      EXPECT_THAT(values_of(outputs[0]), ElementsAre(4, 5));
    }
  }

  TEST(GeSession, AsynchronousRunsCallBackInOrderBeforeTheSessionEnds) {
    std::vector<float> seen, expected(20);
    std::iota(expected.begin(), expected.end(), 0.0F);
    Status last = SUCCESS;
    {
      Session session({{"ge.exec.deviceId", "0"}});
      session.AddGraph(0, Graph().SetOutputs({op::Relu().set_input_x(data("x", {1}))}));
      Tensor input = floats({1}, {0});
      for (const float value : expected) {
        std::memcpy(input.GetData(), &value, sizeof value);
        session.RunGraphAsync(0, {input}, [&](Status, std::vector<Tensor>& outputs) {
          seen.push_back(values_of(outputs.at(0)).at(0));
          throw 1;
        });
      }
      session.RunGraphAsync(0, {}, [&](Status status, std::vector<Tensor>&) { last = status; });
      EXPECT_EQ(session.RunGraphAsync(0, {input}, nullptr), FAILED);
    }
    EXPECT_EQ(seen, expected);
    EXPECT_EQ(last, FAILED);
  }

}  // namespace
}  // namespace tensorkiln::ge
