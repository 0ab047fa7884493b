// Each pass: the stages before, the stages after, and a near miss.
#include <gmock/gmock.h>

#include "passes/memory_plan.h"
#include "passes/passes.h"
#include "support/formulas.h"

namespace tensorkiln::passes {
namespace {

using namespace support;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Target avx2() {
  Target target = choose_target("avx2");
  target.l1_bytes = 32 << 10;
  target.l2_bytes = 512 << 10;
  return target;
}

Module fused(const expr::Function& function) {
  Module module = make_module(function);
  isolate_reductions(module, avx2());
  fuse(module, avx2());
  verify(module);
  return module;
}

void lay_out(Module& module) {
  for (const auto pass : {split_reshaped_axes, recognise_forms, choose_layouts}) pass(module, avx2());
}

Module packed(const expr::Function& function) {
  Module module = fused(function);
  lay_out(module);
  pack_operands(module, avx2());
  fuse_into_packing(module, avx2());
  share_equal_stages(module, avx2());
  verify(module);
  return module;
}

std::vector<std::string> types_of(const Module& module) {
  std::vector<std::string> types;
  types.reserve(module.stages.size());
  for (const Stage& stage : module.stages)
    types.push_back(stage.tensor->name + ": " + stage.tensor.type_str());
  return types;
}

std::vector<std::size_t> kernel_sizes(const expr::Function& function) {
  std::vector<std::size_t> sizes;
  Module module = packed(function);
  fuse_rows(module, avx2());
  for (const Kernel* kernel : module.kernels()) sizes.push_back(kernel->stages.size());
  return sizes;
}

expr::Tensor transposed(const expr::Tensor& x) {
  return expr::compute(
      {x.shape()[1], x.shape()[0]}, [&](const expr::Indices& i) { return x(i[1], i[0]); }, "transposed");
}

TEST(Hoisting, ARowStatisticIsComputedOnceForEachRow) {
  const expr::Tensor x = input({Dim("n"), 40});
  Module module = make_module(function_of({x}, {softmax(x)}));
  isolate_reductions(module, avx2());
  EXPECT_THAT(types_of(module),
              ElementsAre("softmax.reduced: f32[n]", "softmax.reduced: f32[n]", "softmax: f32[n, 40]"));
}

TEST(Hoisting, AGuardedReductionStays) {
  const expr::Tensor x = input({4, 40});
  const Dim k = expr::reduce_axis(40);
  const expr::Tensor y = expr::compute({5}, [&](const expr::Indices& i) {
    return expr::if_then_else(expr::lt(i[0], 4), expr::sum(x(i[0], k), {k}), 0);
  });
  EXPECT_EQ(fused(function_of({x}, {y})).stages.size(), 1);
}

TEST(Fusion, AProductTakesItsViewsAndItsActivation) {
  const expr::Tensor x = input({20, Dim("n")});
  const expr::Tensor gated = each(
      matmul(transposed(x), weights({20, 30})), [](const PrimExpr& v) { return v * expr::sigmoid(v); }, "y");
  EXPECT_EQ(to_string(fused(function_of({x}, {gated}))),
            "y: f32[n, 30] = (i0, i1) -> %0 * sigmoid(%0) where %0 = sum(x[k, i0] * w[k, i1] for k < 20)\n");
}

TEST(Fusion, NothingIsComputedTwice) {
  const expr::Tensor x = input({50, 20}), activated = relu(x);
  const Module operand = fused(function_of({x}, {matmul(activated, weights({20, 30}))}));
  ASSERT_EQ(operand.stages.size(), 2);
  EXPECT_EQ(operand.stages[0].why_stored, "its reader uses each element several times");

  const Module shared =
      fused(function_of({x}, {each(activated, expr::exp, "a"), each(activated, expr::log, "b")}));
  ASSERT_EQ(shared.stages.size(), 3);
  EXPECT_EQ(shared.stages[0].why_stored, "it is read in several places");

  EXPECT_EQ(fused(function_of({x}, {each(activated, expr::exp, "a"), activated})).stages.size(), 2);
}

TEST(Fusion, ALongChainIsCutIntoKernelsOfBoundedSize) {
  const expr::Tensor x = input({100});
  expr::Tensor y = x;
  for (int i = 0; i < 2000; ++i) y = each(y, expr::tanh, "y");
  const Module module = fused(function_of({x}, {y}));
  EXPECT_LT(module.stages.size(), 20);
  for (const Stage& stage : module.stages) EXPECT_LT(stage.body->depth, 140);
}

TEST(Fusion, StackedViewsStopBeforeTheirIndicesExplode) {
  const expr::Tensor x = input({20});
  expr::Tensor y = x;
  for (int i = 0; i < 12; ++i) {
    const Dim last = y.shape()[0] - 1;
    const auto reflected = [&](const expr::Indices& at) {
      const Dim inside = max(at[0] - 2, 2 - at[0]);
      return y(min(inside, last * 2 - inside));
    };
    y = expr::compute({last + 5}, reflected);
  }
  EXPECT_LT(to_string(fused(function_of({x}, {y}))).size(), 10'000);
}

TEST(Fusion, AMaskThatIsOnlyAFormulaIsNotStored) {
  const expr::Tensor x = input({500, 500});
  const expr::Tensor ones =
      expr::compute(x.shape(), [](const expr::Indices&) { return expr::make_constant(DType::float32, 1); });
  const expr::Tensor mask = expr::compute(
      x.shape(), [&](const expr::Indices& i) { return expr::select(expr::le(i[1], i[0]), ones(i), 0); });
  EXPECT_EQ(fused(function_of({x}, {expr::compute(x.shape(),
                                                  [&](const expr::Indices& i) { return x(i) * mask(i); })}))
                .stages.size(),
            1);
}

TEST(Fusion, PaddingIsStoredOnlyAroundFewChannels) {
  const expr::Tensor deep = input({1, 32, 9, 9}), shallow = input({1, 3, 9, 9});
  EXPECT_EQ(fused(function_of({deep}, {conv2d(deep, weights({16, 32, 3, 3}))})).stages.size(), 1);
  EXPECT_EQ(fused(function_of({deep}, {conv2d(deep, weights({32, 1, 3, 3}))})).stages.size(), 1);
  EXPECT_EQ(fused(function_of({shallow}, {conv2d(shallow, weights({16, 3, 3, 3}))})).stages.size(), 2);
}

TEST(Layout, ChannelsLastIsCarriedThroughAndUndoneAtTheEdge) {
  const expr::Tensor x = input({Dim("n"), 16, 9, 7});
  const expr::Tensor wide = conv2d(x, weights({24, 16, 1, 1}), "wide");
  Module module = fused(function_of(
      {x}, {conv2d(conv2d(wide, weights({24, 1, 3, 3}), "depthwise"), weights({8, 24, 1, 1}), "y")}));
  lay_out(module);
  EXPECT_THAT(types_of(module), ElementsAre("wide: f32[n, 9, 7, 24]", "depthwise: f32[n, 9, 7, 24]",
                                            "y: f32[n, 9, 7, 8]", "y: f32[n, 8, 9, 7]"));
}

TEST(Layout, AReshapeThatDividesAnAxisSplitsIt) {
  const expr::Tensor x = input({6, 8});
  const auto flat = [&](const Dim& length) {
    const auto element = [&](const expr::Indices& i) { return x(floordiv(i[0], 8), mod(i[0], 8)); };
    Module module = make_module(function_of({x}, {expr::compute({length}, element, "y")}));
    lay_out(module);
    return to_string(module);
  };
  EXPECT_EQ(flat(48), "y: f32[6, 8] = (i0o, i0i) -> x[i0o, i0i]\n");
  EXPECT_EQ(flat(47), "y: f32[47] = (i0) -> x[(i0 // 8), (i0 % 8)]\n");
}

TEST(Packing, WeightsBecomePaddedPanelsThatFold) {
  const expr::Tensor x = input({Dim("n"), 20});
  const Module module = packed(function_of({x}, {matmul(x, transposed(weights({30, 20})))}));
  EXPECT_EQ(
      to_string(module),
      "w.packed: f32[2, 20, 16] = (panel, k, column) -> "
      "if_then_else((16*panel + column) < 30, w[16*panel + column, k], 0)\n"
      "product: f32[n, 30] = (i0, i1) -> sum(x[i0, k] * w.packed[(i1 // 16), k, (i1 % 16)] for k < 20)\n"
      "    a contraction: batch axes (), rows (0), columns (1) in panels of 16\n");
  EXPECT_TRUE(module.stages[0].is_foldable());
}

TEST(Packing, AScaledOperandIsScaledAsItIsPacked) {
  const expr::Tensor a = input({50, 20}, "a"), b = input({20, 32}, "b");
  const expr::Tensor scaled = each(b, [](const PrimExpr& v) { return v * 3; }, "scaled");
  const Module module = packed(function_of({a, b}, {matmul(a, scaled)}));
  ASSERT_EQ(module.stages.size(), 2);
  EXPECT_THAT(to_string(module), HasSubstr("-> b[k, 16*panel + column] * 3\n"));
  EXPECT_FALSE(module.stages[0].is_foldable());
}

TEST(Sharing, AWeightThatIsUsedTwiceIsPackedOnce) {
  const expr::Tensor x = input({50, 32}), w = weights({32, 32});
  EXPECT_EQ(packed(function_of({x}, {matmul(matmul(x, w), w)})).stages.size(), 3);
  EXPECT_EQ(packed(function_of({x}, {matmul(matmul(x, w), transposed(w))})).stages.size(), 4);
}

TEST(Rows, SoftmaxIsOneKernel) {
  const expr::Tensor x = input({Dim("n"), 40});
  EXPECT_THAT(kernel_sizes(function_of({x}, {softmax(x)})), ElementsAre(3));
}

TEST(Rows, AttentionIsOneKernelAfterItsPacking) {
  const Dim n("n");
  const expr::Tensor q = input({n, 32}, "q"), k = input({n, 32}, "k"), v = input({n, 32}, "v");
  const expr::Tensor scores = matmul(q, transposed(k)), y = matmul(softmax(scores), v);
  EXPECT_THAT(kernel_sizes(function_of({q, k, v}, {y})), ElementsAre(1, 1, 5));
  // Scores that the caller wants must be stored whole.
  EXPECT_THAT(kernel_sizes(function_of({q, k, v}, {y, scores})), ElementsAre(1, 1, 1, 4));
}

TEST(Rows, AStageThatIsReadAcrossRowsIsStored) {
  const expr::Tensor x = input({400, 400});
  const Dim k = expr::reduce_axis(400);
  const expr::Tensor sums =
      expr::compute({400}, [&](const expr::Indices& i) { return expr::sum(x(i[0], k), {k}); });
  const auto divided_by = [&](int axis) {
    return function_of(
        {x}, {expr::compute(x.shape(), [&](const expr::Indices& i) { return x(i) / sums(i[axis]); })});
  };
  EXPECT_THAT(kernel_sizes(divided_by(0)), ElementsAre(2));
  EXPECT_THAT(kernel_sizes(divided_by(1)), ElementsAre(1, 1));
}

TEST(MemoryPlan, AChainTakesTwoSlots) {
  const Dim n("n");
  std::vector<Lifetime> chain;
  chain.reserve(10);
  for (std::size_t step = 0; step < 10; ++step) chain.push_back({n * 256, step, step + 1});
  EXPECT_EQ(plan_arena(chain, 64).bytes, n * 512);
}

TEST(MemoryPlan, BuffersThatAreLiveTogetherOverlapAtNoSize) {
  const Dim n("n");
  Random random(3);
  std::vector<Lifetime> buffers;
  buffers.reserve(60);
  for (std::size_t step = 0; step < 60; ++step) {
    buffers.push_back(
        {random.pick({Dim(4), n * 4, n * n}) * random.between(1, 300), step, step + random.below(6)});
  }
  const Arena arena = plan_arena(buffers, 64);
  for (const std::int64_t size : {0, 1, 3, 128, 5000}) {
    const auto value = [&](const Dim& x) { return evaluate(x, [&](const Atom&) { return size; }); };
    const auto end = [&](std::size_t i) { return value(arena.offsets[i] + buffers[i].bytes); };
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      EXPECT_EQ(value(arena.offsets[i]) % 64, 0);
      EXPECT_LE(end(i), value(arena.bytes));
      for (std::size_t j = i + 1; j <= std::min(buffers[i].last, buffers.size() - 1); ++j) {
        EXPECT_TRUE(end(i) <= value(arena.offsets[j]) || end(j) <= value(arena.offsets[i]))
            << i << " and " << j;
      }
    }
  }
}

}  // namespace
}  // namespace tensorkiln::passes
