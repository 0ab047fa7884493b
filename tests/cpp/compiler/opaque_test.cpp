// Host calls, branches and loops: compiled code against the interpreter, and what the plan holds.
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>

#include "expr/operation.h"
#include "kernels/registry.h"
#include "lower/control.h"
#include "support/formulas.h"
#include "support/generated_code.h"
#include "support/interpreter.h"
#include "support/saved_plan.h"
#include "support/tensors.h"

namespace tensorkiln::compiler {
namespace {

using namespace support;
using expr::Indices;
using kernels::Argument;
using ::testing::ElementsAre;

std::atomic<int> calls = 0;

/// Gives the input backwards, and the input plus the attribute "offset".
void reverse_and_shift(std::span<const Argument> inputs, std::span<const Argument> outputs,
                       const Attributes& attributes) {
  ++calls;
  const auto* x = static_cast<const float*>(inputs[0].data);
  const std::int64_t count = inputs[0].shape[0] * inputs[0].shape[1];
  std::reverse_copy(x, x + count, static_cast<float*>(outputs[0].data));
  const auto offset = static_cast<float>(attributes.at("offset").as<double>());
  std::transform(x, x + count, static_cast<float*>(outputs[1].data),
                 [&](float value) { return value + offset; });
}

expr::Tensors call(const expr::Tensor& x, bool is_random = false) {
  kernels::define("test.reverse", reverse_and_shift);
  return expr::host_call({.name = "test.reverse", .attributes = {{"offset", 0.5}}, .is_random = is_random},
                         {x}, {{x.dtype(), x.shape()}, {x.dtype(), x.shape()}});
}

expr::Tensor transposed(const expr::Tensor& x) {
  return expr::compute({x.shape()[1], x.shape()[0]}, [&](const Indices& i) { return x(i[1], i[0]); });
}

void expect_as_interpreted(const expr::Function& function, const std::vector<Tensors>& runs) {
  for_each_variant(function, [&](const GeneratedCode& code) {
    // Only a plan for the CPU can be serialised.
    const runtime::Plan& plan = code.executor().plan();
    const support::SavedPlan saved(plan);
    const runtime::Executor loaded(plan.device.is_cpu() ? saved.load() : plan);
    for (const Tensors& inputs : runs) {
      const Tensors expected = expr::interpret(function, inputs, kernels::find);
      for (const Tensors& actual : {code.run(inputs, expected), loaded.run(inputs)}) {
        for (std::size_t k = 0; k < expected.size(); ++k)
          EXPECT_TRUE(same_bytes(actual[k], expected[k])) << k;
      }
    }
  });
}

TEST(HostCalls, OperandsKeepTheirOrderAndOutputsAreReadLikeInputs) {
  const expr::Tensor x = expr::placeholder({Dim("n"), 5}, DType::float32, "x"), operand = transposed(x);
  const expr::Tensors first = call(operand), second = call(transposed(first[1]));
  expect_as_interpreted(function_of({x}, {operand, first[0], first[0], transposed(second[0])}),
                        {{counting({3, 5})}, {counting({0, 5})}});
}

TEST(HostCalls, AreFoldedUnlessRandom) {
  for (const bool is_random : {false, true}) {
    const expr::Tensor y = call(transposed(expr::constant(counting({2, 2}), "c")), is_random)[0];
    calls = 0;
    const runtime::Executor executor(compile(function_of({}, {y}), {}).plan);
    for (int run = 0; run < 3; ++run) EXPECT_THAT(values(executor.run({})[0]), ElementsAre(3, 1, 2, 0));
    EXPECT_EQ(calls, is_random ? 3 : 1);
    expect_as_interpreted(function_of({}, {y}), {{}});
  }
}

TEST(HostCalls, APlanKeepsTheKernelThatItWasCompiledWith) {
  const expr::Tensor x = expr::placeholder({1, 2}, DType::float32, "x");
  runtime::Plan plan = compile(function_of({x}, {call(x)[1]}), {}).plan;
  kernels::define("test.reverse", [](auto, auto, const Attributes&) { FAIL(); });
  EXPECT_THAT(values(runtime::Executor(std::move(plan)).run(Tensors{counting({1, 2})})[0]),
              ElementsAre(0.5, 1.5));
}

TEST(Loops, ACountedLoopCarriesAndStacks) {
  const expr::Tensor x = expr::placeholder({Dim("n"), 3}, DType::float32, "x");
  const auto step = [&](const Dim& t, const expr::Tensors& state) {
    const expr::Tensor next =
        expr::compute({1, 3}, [&](const Indices& i) { return state[0](i) * 2 + x(t, i[1]); });
    return expr::Tensors{next, call(next)[0], next};
  };
  const expr::Tensors results =
      expr::counted_loop(Dim("n"), {expr::constant(counting({1, 3}), "first")}, step);
  expect_as_interpreted(function_of({x}, results),
                        {{counting({4, 3})}, {counting({0, 3})}, {counting({1, 3})}});
}

TEST(Loops, SizesChangeInABranchInsideALoop) {
  const expr::Tensor x = expr::placeholder({Dim("n"), 2}, DType::float32, "x");
  expr::Function function = function_of({x}, {});
  graph::ShapeEnv shape_env(function);
  const auto iterate = [&](const Dim& counter, const expr::Tensors& states, graph::ShapeEnv& outer) {
    const expr::Tensor& state = states[0];
    const auto side = [&](bool holds, graph::ShapeEnv&) {
      const auto repeated = [&](const Indices& i) { return state(floordiv(i[0], 2), i[1]) + 1; };
      return expr::Tensors{holds ? transposed(state)
                                 : expr::compute({state.shape()[0] * 2, state.shape()[1]}, repeated)};
    };
    const expr::Tensors next = graph::make_branch(outer, mod(counter, 2), side);
    return graph::Iteration{next,
                            {expr::from_elements({}, {next[0].shape()[0]}, DType::int64)},
                            is_less_equal(product(next[0].shape()), 40)};
  };
  for (const expr::Tensor& result : graph::make_loop(shape_env, 7, 1, {x}, iterate))
    function.outputs.push_back({result->name, result});
  expect_as_interpreted(function, {{counting({3, 2})}, {counting({0, 2})}, {counting({30, 2})}});
}

}  // namespace
}  // namespace tensorkiln::compiler
