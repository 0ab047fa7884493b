// What the compiler puts in a plan: shared kernels, folded constants, run-time symbols, and linked code.
#include <cmath>
#include <cstring>

#include "compiler/compiler.h"
#include "runtime/executor.h"
#include "support/errors.h"
#include "support/formulas.h"
#include "support/generated_code.h"
#include "support/interpreter.h"
#include "support/tensors.h"

namespace tensorkiln::compiler {
namespace {

using namespace support;
using ::testing::ElementsAre;

template <typename Kind>
std::int64_t count_steps(const runtime::Plan& plan) {
  return std::ranges::count_if(plan.steps,
                               [](const runtime::Step& step) { return std::holds_alternative<Kind>(step); });
}

Tensor integer(std::int64_t value) {
  Tensor result = empty({}, DType::int64);
  result.fill(value);
  return result;
}

TEST(Plan, RepeatedLayersShareOneKernelAndTwoBuffers) {
  const expr::Tensor x = input({Dim("n"), 32});
  expr::Tensor y = x;
  for (int layer = 0; layer < 6; ++layer) y = relu(matmul(y, weights({32, 32})));
  const runtime::Plan plan = compile(function_of({x}, {y}), {}).plan;
  EXPECT_EQ(count_steps<runtime::Launch>(plan), 6);
  EXPECT_EQ(plan.code.entries.size(), 1);
  EXPECT_THAT(plan.segments, ElementsAre(Dim("n") * 2 * 128));
}

TEST(Plan, ASharedKernelTakesEachUsersOwnSymbols) {
  const expr::Tensor a = input({Dim("n")}, "a"), b = input({Dim("m")}, "b");
  const runtime::Executor executor(compile(function_of({a, b}, {relu(a, "p"), relu(b, "q")}), {}).plan);
  EXPECT_EQ(executor.plan().code.entries.size(), 1);
  const std::vector<Tensor> outputs = executor.run(std::vector{counting({3}), counting({40000})});
  EXPECT_THAT(values(outputs[0]), ElementsAre(0, 1, 2));
  EXPECT_EQ(values(outputs[1]), values(counting({40000})));
}

TEST(Plan, ConstantsAreFoldedIntoMemoryOfTheirOwn) {
  const Tensor data = counting({100});
  const expr::Tensor x = input({100}), w = expr::constant(data, "w");
  const expr::Tensor squares = each(w, [](const expr::PrimExpr& v) { return v * v; }, "squares");
  const expr::Function function = function_of(
      {x}, {expr::compute({100}, [&](const expr::Indices& i) { return x(i) + squares(i) + w(i); })});
  EXPECT_EQ(count_steps<runtime::Launch>(compile(function, {.disable = {"folding", "rows"}}).plan), 2);
  const runtime::Executor executor(compile(function, {}).plan);
  EXPECT_EQ(count_steps<runtime::Launch>(executor.plan()), 1);
  data.fill(0);
  EXPECT_EQ(values(executor.run(std::vector{counting({100})})[0])[99], 99 + 99 * 99 + 99);
}

TEST(Plan, ASizeReadAtRunTimeIsCheckedAndStartsANewSegment) {
  const expr::Tensor x = input({1, 50}), count = expr::placeholder({}, DType::int64, "count");
  const Dim length("length");
  const expr::Tensor head =
      expr::compute({1, length}, [&](const expr::Indices& i) { return x(i) * 0; }, "head");
  expr::Function function = function_of({x, count}, {softmax(head)});
  function.symbols = {{length, each(count, [](const expr::PrimExpr& v) { return v + 1; }, "next")}};
  function.guards = {{is_less_equal(length, 50), {"the length ", length, " is over 50"}}};
  const runtime::Executor executor(compile(function, {.disable = {"rows"}}).plan);
  EXPECT_EQ(executor.plan().segments.size(), 2);
  EXPECT_THAT(values(executor.run(std::vector{counting({1, 50}), integer(3)})[0]),
              ElementsAre(0.25, 0.25, 0.25, 0.25));
  EXPECT_THAT([&] { executor.run(std::vector{counting({1, 50}), integer(50)}); },
              Fails(ErrorKind::value, "the length 51 is over 50"));
}

TEST(Plan, NoPartOfAnEmptyStageIsComputed) {
  // The last matrix of `w` exists only if there are rows, and so may be neither packed nor summed on its own.
  const Dim n("n"), k = expr::reduce_axis(20);
  const expr::Tensor a = input({n, 20}, "a"), w = input({n, 20, 40}, "w");
  const expr::Tensor last =
      expr::compute({min(n, 1), 20, 40}, [&](const expr::Indices& i) { return w(n - 1, i[1], i[2]); });
  const expr::Tensor y = expr::compute(
      {n, 40}, [&](const expr::Indices& i) { return expr::sum(a(i[0], k) * last(0, k, i[1]), {k}); }, "y");
  const expr::Tensor z = expr::compute(
      {n, 40}, [&](const expr::Indices& i) { return a(i[0], 0) + expr::sum(w(n - 1, k, i[1]), {k}); }, "z");
  const expr::Function function = function_of({a, w}, {y, z});
  for_each_variant(function, [&](const GeneratedCode& code) {
    EXPECT_EQ(code.run({empty({0, 20}), empty({0, 20, 40})}, {empty({0, 40}), empty({0, 40})})[0].numel(), 0);
    const Tensors inputs = {eighths({3, 20}), eighths({3, 20, 40})},
                  expected = expr::interpret(function, inputs);
    const Tensors actual = code.run(inputs, expected);
    EXPECT_TRUE(same_bytes(actual[0], expected[0]) && same_bytes(actual[1], expected[1]));
  });
}

TEST(Plan, AResultThatTurnsOutConstantCanStillBeRead) {
  const expr::Tensor x = input({8, 32}), w = weights({32, 32});
  const expr::Tensor joined = expr::compute({40, 32}, [&](const expr::Indices& i) {
    return expr::if_then_else(expr::lt(i[0], 32), w(i), x(i[0] - 32, i[1]));
  });
  const expr::Tensor head =
      expr::compute({32, 32}, [&](const expr::Indices& i) { return joined(i); }, "head");
  const expr::Function function = function_of({x}, {head, matmul(x, head)});
  const Tensors inputs = {eighths({8, 32})};
  EXPECT_EQ(values(runtime::Executor(compile(function, {}).plan).run(inputs)[1]),
            values(expr::interpret(function, inputs)[1]));
}

TEST(Plan, AnIndexTimesAHugeNumberIsOrdinaryArithmetic) {
  const expr::Tensor x = input({Dim("n")});
  const expr::Tensor y = expr::compute(
      x.shape(), [](const expr::Indices& i) { return expr::PrimExpr(i[0]) * 1'000'000'000 * 10'000'000; });
  EXPECT_EQ(runtime::Executor(compile(function_of({x}, {y}), {}).plan)
                .run(std::vector{counting({100})})[0]
                .data<std::int64_t>()[99],
            990'000'000'000'000'000);
}

TEST(Plan, ExplainNamesTheNodesOfEachKernelAndWhyItStopped) {
  const expr::Tensor x = input({50, 32});
  expr::Tensor y = x;
  for (const char* node : {"fc1", "relu1", "fc2"}) {
    const expr::OriginScope scope(node);
    y = node[0] == 'f' ? matmul(y, weights({32, 32})) : relu(y);
  }
  const runtime::Report report = compile(function_of({x}, {y}), {}).report;
  ASSERT_EQ(report.steps.size(), 2);
  EXPECT_THAT(report.steps[0].origins, ::testing::ElementsAre("fc1", "relu1"));
  EXPECT_EQ(report.steps[0].why_not_fused, "its reader uses each element several times");
  EXPECT_EQ(report.steps[1].why_not_fused, "");
}

TEST(Plan, UnknownNamesListTheRealOnes) {
  const expr::Tensor x = input({4});
  EXPECT_THAT([&] { compile(function_of({x}, {x}), {.disable = {"fuson"}}); },
              Fails(ErrorKind::value, "'fuson'; the names are hoisting, quantising, integers"));
  EXPECT_THAT([&] { compile(function_of({x}, {x}), {.target = "sve"}); },
              Fails(ErrorKind::value, "'sve': the targets are x86-64"));
}

/// AArch64 code cannot run on every host, so this follows its instructions to what they refer to.
TEST(Linker, ArmCodeReachesItsImportsAndConstants) {
  const expr::Tensor x = expr::placeholder({Dim("n")}, DType::float64, "x");
  constexpr double factor = 1.2345678901234567;
  const Dim k = expr::reduce_axis(x.shape()[0]);
  const auto element = [&](const expr::Indices& i) {
    return expr::sin(expr::if_then_else(expr::lt(i[0], x.shape()[0]), x(i[0]), factor));
  };
  const expr::Tensor filler =
      expr::compute({}, [&](const expr::Indices&) { return expr::sum(expr::cos(x(k)), {k}); }, "filler");
  const runtime::CodeImage code =
      compile(function_of({x}, {filler, expr::compute({3, 2}, element)}), {.target = "neon"}).plan.code;
  const auto at = [&]<typename T>(std::uint64_t offset, T value) {
    std::memcpy(&value, &code.bytes.at(offset), sizeof value);
    return value;
  };
  const auto sign_extend = [](std::uint32_t field, int bits) {
    return static_cast<std::int32_t>(field << (32 - bits)) >> (32 - bits);
  };

  std::vector<std::string> called;
  bool found_factor = false;
  std::array<std::int64_t, 32> pages{};
  for (std::int64_t place = 0; place + 4 <= std::ssize(code.bytes); place += 4) {
    const std::uint32_t word = at(place, 0U);
    if (word >> 26 == 0b100101) {  // bl, to a stub that is `ldr x16, .+8` and `br x16`
      const std::int64_t stub = place + std::int64_t{4} * sign_extend(word, 26);
      for (const auto& [name, slot] : code.imports) {
        if (static_cast<std::int64_t>(slot) == stub + 8 && at(stub, 0ULL) == 0xd61f0200'58000050)
          called.push_back(name);
      }
    } else if ((word & 0x9f000000) == 0x90000000) {  // adrp
      pages[word & 31] = ((place >> 12) + sign_extend((word >> 3 & 0x1ffffc) | (word >> 29 & 3), 21)) << 12;
    } else if (word >> 22 == 0b1001000100) {  // add, of an immediate
      const std::int64_t address = pages[word >> 5 & 31] + (word >> 10 & 0xfff);
      found_factor = found_factor || (address + 8 <= std::ssize(code.bytes) && at(address, 0.0) == factor);
    }
  }
  EXPECT_THAT(called, ::testing::IsSupersetOf({"sin", "cos"}));
  EXPECT_TRUE(found_factor);
}

}  // namespace
}  // namespace tensorkiln::compiler
