// What the compiler puts in a plan: shared kernels, folded constants, run-time symbols, and linked code.
#include <cmath>
#include <cstring>

#include "compiler/compiler.h"
#include "expr/interpreter.h"
#include "runtime/executor.h"
#include "support/errors.h"
#include "support/formulas.h"
#include "support/generated_code.h"
#include "support/tensors.h"

namespace tensorkiln::compiler {
namespace {

using namespace support;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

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
  const te::Tensor x = input({Dim("n"), 32});
  te::Tensor y = x;
  for (int layer = 0; layer < 6; ++layer) y = relu(matmul(y, weights({32, 32})));
  const runtime::Plan plan = compile(function_of({x}, {y}), {}).plan;
  EXPECT_EQ(count_steps<runtime::Launch>(plan), 6);
  EXPECT_EQ(plan.code.entries.size(), 1);
  EXPECT_THAT(plan.segments, ElementsAre(Dim("n") * 2 * 128));
}

TEST(Plan, ASharedKernelTakesEachUsersOwnSymbols) {
  const te::Tensor a = input({Dim("n")}, "a"), b = input({Dim("m")}, "b");
  const runtime::Executor executor(compile(function_of({a, b}, {relu(a, "p"), relu(b, "q")}), {}).plan);
  EXPECT_EQ(executor.plan().code.entries.size(), 1);
  const std::vector<Tensor> outputs = executor.run(std::vector{counting({3}), counting({40000})});
  EXPECT_THAT(values(outputs[0]), ElementsAre(0, 1, 2));
  EXPECT_EQ(values(outputs[1]), values(counting({40000})));
}

TEST(Plan, ConstantsAreFoldedIntoMemoryOfTheirOwn) {
  const Tensor data = counting({100});
  const te::Tensor x = input({100}), w = te::constant(data, "w");
  const te::Tensor squares = each(w, [](const te::PrimExpr& v) { return v * v; }, "squares");
  const te::Function function =
      function_of({x}, {te::compute({100}, [&](const te::Indices& i) { return x(i) + squares(i) + w(i); })});
  EXPECT_EQ(count_steps<runtime::Launch>(compile(function, {.disable = {"folding", "rows"}}).plan), 2);
  const runtime::Executor executor(compile(function, {}).plan);
  EXPECT_EQ(count_steps<runtime::Launch>(executor.plan()), 1);
  data.fill(0);
  EXPECT_EQ(values(executor.run(std::vector{counting({100})})[0])[99], 99 + 99 * 99 + 99);
}

TEST(Plan, ASizeReadAtRunTimeIsCheckedAndStartsANewSegment) {
  const te::Tensor x = input({1, 50}), count = te::placeholder({}, DType::int64, "count");
  const Dim length("length");
  const te::Tensor head = te::compute({1, length}, [&](const te::Indices& i) { return x(i) * 0; }, "head");
  te::Function function = function_of({x, count}, {softmax(head)});
  function.symbols = {{length, each(count, [](const te::PrimExpr& v) { return v + 1; }, "next")}};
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
  const Dim n("n"), k = te::reduce_axis(20);
  const te::Tensor a = input({n, 20}, "a"), w = input({n, 20, 40}, "w");
  const te::Tensor last =
      te::compute({min(n, 1), 20, 40}, [&](const te::Indices& i) { return w(n - 1, i[1], i[2]); });
  const te::Tensor y = te::compute(
      {n, 40}, [&](const te::Indices& i) { return te::sum(a(i[0], k) * last(0, k, i[1]), {k}); }, "y");
  const te::Tensor z = te::compute(
      {n, 40}, [&](const te::Indices& i) { return a(i[0], 0) + te::sum(w(n - 1, k, i[1]), {k}); }, "z");
  const te::Function function = function_of({a, w}, {y, z});
  for_each_variant(function, [&](const GeneratedCode& code) {
    EXPECT_EQ(code.run({empty({0, 20}), empty({0, 20, 40})}, {empty({0, 40}), empty({0, 40})})[0].numel(), 0);
    const Tensors inputs = {eighths({3, 20}), eighths({3, 20, 40})},
                  expected = te::interpret(function, inputs);
    const Tensors actual = code.run(inputs, expected);
    EXPECT_TRUE(same_bytes(actual[0], expected[0]) && same_bytes(actual[1], expected[1]));
  });
}

TEST(Plan, AResultThatTurnsOutConstantCanStillBeRead) {
  const te::Tensor x = input({8, 32}), w = weights({32, 32});
  const te::Tensor joined = te::compute({40, 32}, [&](const te::Indices& i) {
    return te::if_then_else(te::lt(i[0], 32), w(i), x(i[0] - 32, i[1]));
  });
  const te::Tensor head = te::compute({32, 32}, [&](const te::Indices& i) { return joined(i); }, "head");
  const te::Function function = function_of({x}, {head, matmul(x, head)});
  const Tensors inputs = {eighths({8, 32})};
  EXPECT_EQ(values(runtime::Executor(compile(function, {}).plan).run(inputs)[1]),
            values(te::interpret(function, inputs)[1]));
}

TEST(Plan, AnIndexTimesAHugeNumberIsOrdinaryArithmetic) {
  const te::Tensor x = input({Dim("n")});
  const te::Tensor y = te::compute(
      x.shape(), [](const te::Indices& i) { return te::PrimExpr(i[0]) * 1'000'000'000 * 10'000'000; });
  EXPECT_EQ(runtime::Executor(compile(function_of({x}, {y}), {}).plan)
                .run(std::vector{counting({100})})[0]
                .data<std::int64_t>()[99],
            990'000'000'000'000'000);
}

TEST(Plan, ExplainNamesTheNodesOfEachKernelAndWhyItStopped) {
  const te::Tensor x = input({50, 32});
  te::Tensor y = x;
  for (const char* node : {"fc1", "relu1", "fc2"}) {
    const te::OriginScope scope(node);
    y = node[0] == 'f' ? matmul(y, weights({32, 32})) : relu(y);
  }
  EXPECT_THAT(
      compile(function_of({x}, {y}), {}).explanation,
      HasSubstr("computes 'fc1', 'relu1'\n   not fused further: its reader uses each element several times"));
}

TEST(Plan, UnknownNamesListTheRealOnes) {
  const te::Tensor x = input({4});
  EXPECT_THAT([&] { compile(function_of({x}, {x}), {.disable = {"fuson"}}); },
              Fails(ErrorKind::value, "'fuson'; the names are hoisting, fusion"));
  EXPECT_THAT([&] { compile(function_of({x}, {x}), {.target = "sve"}); },
              Fails(ErrorKind::value, "'sve': the targets are x86-64"));
}

/// AArch64 code cannot run on every host, so this follows its instructions to what they refer to.
TEST(Linker, ArmCodeReachesItsImportsAndConstants) {
  const te::Tensor x = te::placeholder({Dim("n")}, DType::float64, "x");
  constexpr double factor = 1.2345678901234567;
  const Dim k = te::reduce_axis(x.shape()[0]);
  const auto element = [&](const te::Indices& i) {
    return te::exp(te::if_then_else(te::lt(i[0], x.shape()[0]), x(i[0]), factor));
  };
  const te::Tensor filler =
      te::compute({}, [&](const te::Indices&) { return te::sum(te::log(x(k)), {k}); }, "filler");
  const runtime::CodeImage code =
      compile(function_of({x}, {filler, te::compute({5, 2}, element)}), {.target = "neon"}).plan.code;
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
  EXPECT_THAT(called, ::testing::IsSupersetOf({"exp", "log"}));
  EXPECT_TRUE(found_factor);
}

}  // namespace
}  // namespace tensorkiln::compiler
