// The error bounds of docs/accuracy.md, on generated code.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>

#include "support/accuracy.h"
#include "support/generated_code.h"

namespace tensorkiln::support {
namespace {

class GeneratedMath : public ::testing::TestWithParam<MathFunction> {
 protected:
  const expr::Function function =
      elementwise({DType::float32}, [](const expr::Exprs& x) { return expr::Exprs{GetParam()(x[0])}; });
};
INSTANTIATE_TEST_SUITE_P(, GeneratedMath, ::testing::ValuesIn(math_functions),
                         ::testing::PrintToStringParamName());

TEST_P(GeneratedMath, IsWithinItsBoundOnSamples) {
  static const Tensor x = math_samples(50'000);
  for_each_variant(function, [&](const GeneratedCode& code) {
    const WorstError worst = worst_error(GetParam(), x, code.run({x}, {x})[0]);
    EXPECT_LE(worst.ulps, GetParam().bound) << "at " << worst.at;
  });
}

// A minute or two for each function, so it runs only with --gtest_also_run_disabled_tests. Each of its 16
// seeds is one value of the top four bits.
TEST_P(GeneratedMath, DISABLED_IsWithinItsBoundOnEveryFloat) {
  constexpr std::uint32_t block = 1 << 14;
  const Tensor x = empty({block}), y = empty({block});
  const float *in = x.data<float>(), *out = y.data<float>();
  struct Measured {
    const char* target;
    GeneratedCode code;
    WorstError worst;
  };
  std::vector<Measured> all;
  for (const char* target : targets) {
    if (host_runs(target)) all.push_back({target, GeneratedCode(function, {target}), {}});
  }
  std::vector<double> exact_values(block);
  double* const exact = exact_values.data();
  const auto reference = GetParam().exact;
  const Seeds parts(16);
  for (std::uint64_t first = parts.first << 28; first < parts.end << 28; first += block) {
    auto* bits = static_cast<std::uint32_t*>(x.mutable_raw_data());
    std::iota(bits, bits + block, static_cast<std::uint32_t>(first));
    for (std::uint32_t i = 0; i < block; ++i) exact[i] = reference(in[i]);
    for (auto& [target, code, worst] : all) {
      Tensor destination = y;
      code.executor().run(std::span(&x, 1), std::span(&destination, 1));
      worst.add(in, out, exact, block);
    }
  }
  for (const auto& [target, code, worst] : all) {
    fmt::print("{} on {}: {:.3f} ULP at {}\n", GetParam().name, target, worst.ulps, worst.at);
    EXPECT_LE(worst.ulps, GetParam().bound);
  }
}

}  // namespace
}  // namespace tensorkiln::support
