// Which template a formula reaches, and what its inner loop becomes on each target.
#include <gmock/gmock.h>

#include "lower/lower.h"
#include "ops/registry.h"
#include "support/formulas.h"
#include "support/generated_code.h"
#include "support/interpreter.h"
#include "support/schedules.h"

namespace tensorkiln {
namespace {

using namespace support;
using ::testing::HasSubstr;
using ::testing::Not;

auto uses(Template kind) { return ::testing::Contains(::testing::Field(&TemplateUse::kind, kind)); }

auto is_only(Template kind, std::vector<std::int64_t> tile = {}) {
  return ::testing::ElementsAre(TemplateUse{kind, std::move(tile)});
}

void expect_exact(const expr::Function& function, const Tensors& inputs) {
  const Tensors expected = expr::interpret(function, inputs);
  for_each_variant(function, [&](const GeneratedCode& code) {
    EXPECT_TRUE(same_bytes(code.run(inputs, expected)[0], expected[0]));
  });
}

/// One ONNX operator on an input and a weight.
expr::Function operator_function(const std::string& type, Shape shape, const Tensor& weight,
                                 Attributes attributes = {}) {
  graph::Graph graph{
      .inputs = {{{.shape = std::move(shape), .name = "x"}}}, .constants = {{"w", weight}}, .outputs = {"y"}};
  graph.operators.push_back({"node",
                             ops::registry().find("", type, 18),
                             18,
                             {{.name = "x"}, {.name = "w"}},
                             {{.name = "y"}},
                             std::move(attributes)});
  return graph::lower(graph);
}

TEST(SameTemplate, MatmulWithItsIndicesInAnyOrder) {
  const Dim rows("rows");
  for (int flips = 0; flips < 16; ++flips) {
    SCOPED_TRACE(flips);
    const auto ordered = [&](int bit, const Dim& a, const Dim& b) {
      return (flips & bit) != 0 ? Shape{b, a} : Shape{a, b};
    };
    const expr::Tensor a = input(ordered(1, rows, 19));
    const expr::Tensor b = (flips & 2) != 0 ? weights({64, 19}) : weights({19, 64});
    const Dim k = expr::reduce_axis(19);
    const expr::Tensor c = expr::compute(ordered(4, rows, 64), [&](const expr::Indices& i) {
      const Shape mn = ordered(4, i[0], i[1]);
      const expr::PrimExpr left = a(ordered(1, mn[0], k)), right = b(ordered(2, k, mn[1]));
      return expr::sum((flips & 8) != 0 ? right * left : left * right, {k});
    });
    const expr::Function formula = function_of({a}, {c});
    for (const char* target : targets) {
      EXPECT_THAT(templates_of(formula, target), uses(Template::contraction));
      EXPECT_EQ(templates_of(formula, target),
                templates_of(operator_function("MatMul", {rows, 19}, eighths({19, 64})), target));
    }
    if (flips % 5 == 0) expect_exact(formula, {(flips & 1) != 0 ? eighths({19, 13}) : eighths({13, 19})});
  }
}

TEST(SameTemplate, ConvolutionWithPermutedAxesAndAnInlineGuard) {
  const Attributes same = {{"pads", std::vector<std::int64_t>{1, 1, 1, 1}}};
  const expr::Function built_in = operator_function("Conv", {2, 16, 5, 6}, eighths({64, 16, 3, 3}), same);
  // Where each of (n, c, h, w), or of (output, c, r, s), is stored.
  using Order = std::array<int, 4>;
  const auto arrange = [](const Order& order, const Shape& nchw) {
    Shape arranged(4);
    for (std::size_t i = 0; i < 4; ++i) arranged[order[i]] = nchw[i];
    return arranged;
  };
  const auto sizes = [](const Shape& shape) {
    return std::vector{shape[0].value(), shape[1].value(), shape[2].value(), shape[3].value()};
  };
  const std::array<Order, 3> orders = {{{0, 1, 2, 3}, {0, 3, 1, 2}, {3, 2, 1, 0}}};
  for (std::size_t choice = 0; choice < 6; ++choice) {
    SCOPED_TRACE(choice);
    const Order &image = orders[choice % 3], &filter = orders[(choice + 1) % 3], &result = orders[choice / 2];
    const expr::Tensor x = input(arrange(image, {2, 16, 5, 6}));
    const Shape filter_shape = arrange(filter, {64, 16, 3, 3});
    const bool is_fed = choice % 2 == 1;
    const expr::Tensor w = is_fed ? input(filter_shape, "w") : weights(sizes(filter_shape));
    const Dim c = expr::reduce_axis(16), r = expr::reduce_axis(3), s = expr::reduce_axis(3);
    const expr::Tensor y = expr::compute(arrange(result, {2, 64, 5, 6}), [&](const expr::Indices& i) {
      const Dim h = i[result[2]] + r - 1, v = i[result[3]] + s - 1;
      const expr::PrimExpr pixel = expr::if_then_else(expr::in_range(h, 0, 5) & expr::in_range(v, 0, 6),
                                                      x(arrange(image, {i[result[0]], c, h, v})), 0);
      return expr::sum(w(arrange(filter, {i[result[1]], c, r, s})) * pixel, {s, c, r});
    });
    const expr::Function formula = is_fed ? function_of({x, w}, {y}) : function_of({x}, {y});
    for (const char* target : targets) {
      EXPECT_THAT(templates_of(formula, target), uses(Template::contraction));
      EXPECT_EQ(templates_of(formula, target), templates_of(built_in, target));
    }
    Tensors inputs = {eighths(sizes(x.shape()))};
    if (is_fed) inputs.push_back(eighths(sizes(filter_shape), 1));
    if (choice < 3) expect_exact(formula, inputs);
  }
}

TEST(SameTemplate, TablesOfDistancesAndShortestPaths) {
  const expr::Tensor a = input({25, 19}, "a"), b = input({47, 19}, "b");
  const Dim k = expr::reduce_axis(19);
  const auto distance = [&](const expr::Indices& i) {
    return expr::sum((a(i[0], k) - b(i[1], k)) * (a(i[0], k) - b(i[1], k)), {k});
  };
  const auto shortest = [&](const expr::Indices& i) {
    return expr::reduce_min(a(i[0], k) + b(i[1], k), {k});
  };
  for (const expr::Tensor& table : {expr::compute({25, 47}, distance), expr::compute({25, 47}, shortest)}) {
    EXPECT_THAT(templates_of(function_of({a, b}, {table})), uses(Template::contraction));
    expect_exact(function_of({a, b}, {table}), {eighths({25, 19}), eighths({47, 19}, 1)});
  }
}

TEST(Templates, OtherFormsGetTheirOwnTiles) {
  const expr::Tensor vector = input({1, 256}), matrix = input({256, 256}, "m"),
                     image = input({1, 32, 14, 14});
  EXPECT_THAT(templates_of(function_of({vector}, {matmul(vector, weights({256, 256}))})),
              is_only(Template::contraction, {1, 32}));
  // Packing an operand that is used once would cost more than it saves.
  EXPECT_THAT(templates_of(function_of({vector, matrix}, {matmul(vector, matrix)})),
              is_only(Template::reduction_across));
  const expr::Tensor narrow = conv2d(image, weights({8, 32, 1, 1}));
  EXPECT_THAT(templates_of(function_of({image}, {conv2d(narrow, weights({8, 1, 7, 7}))})),
              is_only(Template::reduction_window, {7, 8}));
  EXPECT_THAT(templates_of(function_of({matrix}, {softmax(matrix)})), uses(Template::reduction_along));
  const expr::Tensor flipped =
      expr::compute(matrix.shape(), [&](const expr::Indices& i) { return matrix(i[1], i[0]); });
  EXPECT_THAT(templates_of(function_of({matrix}, {flipped})), is_only(Template::transpose));
}

TEST(Templates, ALongDepthIsCutIntoBlocksWithTheSameResult) {
  const expr::Tensor a = input({Dim("rows"), 1030});
  const expr::Function function = function_of({a}, {relu(matmul(a, weights({1030, 21})))});
  Target small = host_target();
  small.l2_bytes = 64 << 10;
  ASSERT_THAT(to_string(main_kernel(function, small)), HasSubstr("for block"));
  const runtime::Executor executor(compiler::compile_for(function, small, {}).plan);
  const runtime::Executor whole(compiler::compile(function, {.disable = {"all"}}).plan);
  for (const std::int64_t rows : {1, 7, 131}) {
    const Tensors inputs = {eighths({rows, 1030})};
    EXPECT_TRUE(same_bytes(executor.run(inputs)[0], whole.run(inputs)[0])) << rows;
  }
}

TEST(Templates, ADeepConvolutionIsCutBetweenItsTaps) {
  // Its weights are fed, so that no target takes Winograd's method.
  const expr::Tensor x = input({1, 64, 5, 7}), w = input({70, 64, 3, 3}, "w");
  const expr::Function function = function_of({x, w}, {conv2d(x, w)});
  Target small = host_target();
  small.l2_bytes = 16 << 10;
  ASSERT_THAT(to_string(main_kernel(function, small)), HasSubstr("for block < 3:"));
  const runtime::Executor executor(compiler::compile_for(function, small, {}).plan);
  const runtime::Executor whole(compiler::compile(function, {.disable = {"all"}}).plan);
  const Tensors inputs = {eighths({1, 64, 5, 7}), eighths({70, 64, 3, 3})};
  EXPECT_TRUE(same_bytes(executor.run(inputs)[0], whole.run(inputs)[0]));
}

TEST(Templates, ALongSumKeepsItsSmallTerms) {
  // Added one by one, or even in 32 lanes, four million tenths are out by more than a thousandth.
  constexpr std::int64_t terms = 1 << 22;
  for (const std::int64_t columns : {1, 3}) {
    const expr::Tensor x = input({Dim("rows"), columns});
    const Dim k = expr::reduce_axis(x.shape()[0]);
    const expr::Tensor sums =
        expr::compute({columns}, [&](const expr::Indices& i) { return expr::sum(x(k, i[0]), {k}); });
    const Tensor tenths = empty({terms, columns});
    tenths.fill(0.1F);
    const runtime::Executor executor(compiler::compile(function_of({x}, {sums}), {}).plan);
    EXPECT_NEAR(executor.run(std::vector{tenths})[0].data<float>()[0] / (0.1 * terms), 1, 1e-4) << columns;
  }
}

TEST(Templates, SoDoALongProductAndASumOverSeveralAxes) {
  constexpr std::int64_t terms = 1 << 20;
  const expr::Tensor a = input({4, Dim("depth")}, "a"), b = input({Dim("depth"), 4}, "b");
  const Dim k = expr::reduce_axis(Dim("depth")), j = expr::reduce_axis(2);
  const expr::Tensor sums = expr::compute(
      {2}, [&](const expr::Indices& i) { return expr::sum(b(k, i[0] * 2 + j), {k, j}); }, "sums");
  ASSERT_THAT(templates_of(function_of({a, b}, {matmul(a, b)})), uses(Template::contraction));
  const Tensors inputs = {ones({4, terms}), empty({terms, 4})};
  inputs[1].fill(0.1F);
  const Tensors outputs =
      runtime::Executor(compiler::compile(function_of({a, b}, {matmul(a, b), sums}), {}).plan).run(inputs);
  EXPECT_NEAR(outputs[0].data<float>()[0] / (0.1 * terms), 1, 1e-4);
  EXPECT_NEAR(outputs[1].data<float>()[0] / (0.2 * terms), 1, 1e-4);
}

TEST(Templates, AnOperandWithAUnitBatchIsNotTakenForOnePanel) {
  for (const std::int64_t columns : {44, 200}) {
    const expr::Tensor a = input({50, 30}, "a"), b = input({1, 30, columns}, "b");
    const Dim k = expr::reduce_axis(30);
    const expr::Tensor y = expr::compute(
        {50, columns}, [&](const expr::Indices& i) { return expr::sum(a(i[0], k) * b(0, k, i[1]), {k}); });
    EXPECT_THAT(templates_of(function_of({a, b}, {y})), uses(Template::contraction));
  }
}

/// What a target's code should look like.
struct Dialect {
  const char* target;
  const char* multiply;  ///< The instruction, and then the name of a full-width register.
  const char* vector;
  /// How a spill shows. Null for SSE, where LLVM orders the separate multiplies and adds so that it needs
  /// some.
  const char* stack;

  friend void PrintTo(const Dialect& dialect, std::ostream* out) { *out << dialect.target; }
};

class InnerLoop : public ::testing::TestWithParam<Dialect> {
 protected:
  static std::string of(const expr::Function& function) {
    return inner_loop(function, GetParam().target, GetParam().multiply, GetParam().vector);
  }

  static int products(const std::string& text) {
    return count_lines(text, GetParam().multiply, GetParam().vector);
  }

  static void expect_register_tile(const expr::Function& function) {
    const std::string loop = of(function);
    const Target target = choose_target(GetParam().target);
    const std::vector<std::int64_t> tile = templates_of(function, GetParam().target).at(0).tile;
    const std::int64_t accumulators = tile.at(0) * tile.at(1) / target.lanes();
    EXPECT_GE(accumulators, target.vector_registers / 2);
    // Two steps are unrolled, or four of a small tile.
    EXPECT_EQ(products(loop), (accumulators > 16 ? 2 : 4) * accumulators) << loop;
    if (GetParam().stack == nullptr) return;
    EXPECT_THAT(loop, Not(HasSubstr(GetParam().stack))) << "a register is spilled";
  }
};

TEST_P(InnerLoop, OfAMatmulIsAFullRegisterTile) {
  const expr::Tensor a = input({Dim("rows"), 512});
  expect_register_tile(function_of({a}, {relu(matmul(a, weights({512, 768})))}));
}

TEST_P(InnerLoop, OfAPaddedConvolutionIsTheSameTile) {
  const expr::Tensor x = input({Dim("batch"), 64, 28, 28});
  expect_register_tile(function_of({x}, {relu(conv2d(x, weights({128, 64, 3, 3})))}));
}

TEST_P(InnerLoop, OfAnExponentialIsVectorCodeWithNoCall) {
  const expr::Tensor x = input({Dim("n")});
  const std::string loop = of(function_of({x}, {each(x, expr::exp, "y")}));
  EXPECT_GE(products(loop), 4) << loop;
  EXPECT_THAT(loop, Not(::testing::AnyOf(HasSubstr("\tcall"), HasSubstr("\tbl\t"))));
}

TEST_P(InnerLoop, OfARowReductionHasFourAccumulators) {
  const expr::Tensor x = input({Dim("rows"), 1024});
  const Dim k = expr::reduce_axis(1024);
  const expr::Tensor norms = expr::compute(
      {x.shape()[0]}, [&](const expr::Indices& i) { return expr::sum(x(i[0], k) * x(i[0], k), {k}); });
  EXPECT_EQ(products(of(function_of({x}, {norms}))), 4);
}

INSTANTIATE_TEST_SUITE_P(Targets, InnerLoop,
                         ::testing::Values(Dialect{"x86-64", "mulps", "%xmm", nullptr},
                                           Dialect{"avx2", "vfmadd", "%ymm", "%rsp"},
                                           Dialect{"avx512", "vfmadd", "%zmm", "%rsp"},
                                           Dialect{"neon", "fmla", ".4s", "[sp"}));

}  // namespace
}  // namespace tensorkiln
