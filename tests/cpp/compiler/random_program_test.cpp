// Generated code against the interpreter, on random programs. `TENSORKILN_TEST_SEEDS=FIRST:COUNT` runs
// others.
#include <gtest/gtest.h>

#include <csignal>

#include "generator.h"
#include "support/generated_code.h"

namespace tensorkiln::support {
namespace {

/// While one lives, its text is printed if the process dies, as it does when code touches a guard page.
class LastWords {
 public:
  explicit LastWords(std::string text) : text_(std::move(text)) {
    current = text_;
    for (const int number : signals) std::signal(number, speak);
  }
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords() {
    for (const int number : signals) std::signal(number, SIG_DFL);
  }

 private:
  static void speak(int number) {
    std::ignore = write(STDERR_FILENO, current.data(), current.size());
    std::signal(number, SIG_DFL);
    std::raise(number);
  }

  static constexpr int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  static inline std::string_view current;
  std::string text_;
};

::testing::AssertionResult is_within(double tolerance, const Tensor& actual, const Tensor& expected) {
  if (same_bytes(actual, expected)) return ::testing::AssertionSuccess();
  for (std::int64_t i = 0; i < actual.numel(); ++i) {
    const expr::Scalar a = scalar_at(actual, i), b = scalar_at(expected, i);
    if (same_value(a, b) || (is_float(a.dtype) && std::fabs(a.to_double() - b.to_double()) <= tolerance))
      continue;
    return ::testing::AssertionFailure() << "element " << i << " of " << expected.desc().str() << " is "
                                         << a.str() << ", not " << b.str() << " within " << tolerance;
  }
  return ::testing::AssertionSuccess();
}

const char* best_target() { return *std::find_if(std::rbegin(targets), std::rend(targets), host_runs); }

/// The usual one, and each of the others in turn.
std::vector<Variant> variants_for(std::uint64_t seed) {
  std::vector<Variant> others = all_variants();
  std::erase_if(others, [](const Variant& variant) { return variant.str() == best_target(); });
  for (const char* pass : {"hoisting", "narrowing", "fusion", "layout", "packing", "rows", "folding"})
    others.push_back({best_target(), pass});
  return {{best_target()}, others[seed % others.size()]};
}

/// What the interpreter gives. A program too large for it goes through the code generator with no passes.
std::array<Tensors, runs> reference(const RandomProgram& program) {
  std::optional<GeneratedCode> plain;
  if (program.is_huge) plain.emplace(program.function, Variant{best_target(), "all"});
  std::array<Tensors, runs> outputs;
  for (std::size_t run = 0; run < runs; ++run)
    outputs[run] = plain ? plain->executor().run(program.inputs[run])
                         : expr::interpret(program.function, program.inputs[run]);
  return outputs;
}

/// A large GPU's schedules half of the time, and otherwise the device's own, with each pass off in turn.
Variant device_variant_for(std::uint64_t seed, const char* device) {
  constexpr const char* passes[] = {"", "hoisting", "", "fusion", "", "layout",
                                    "", "packing",  "", "rows",   "", "all"};
  return seed % 2 == 0 ? Variant{device, "", true} : Variant{device, passes[seed / 2 % std::size(passes)]};
}

void check(std::uint64_t seed, const std::vector<Variant>& variants) {
  const RandomProgram program = make_random_program(seed);
  std::optional<std::array<Tensors, runs>> expected;
  for (const Variant& variant : variants) {
    const std::string context =
        "seed " + std::to_string(seed) + " on " + variant.str() + "\n" + program.str();
    const LastWords last_words("died in " + context);
    SCOPED_TRACE(context);
    try {
      if (!expected) expected = reference(program);
      const GeneratedCode code(program.function, variant);
      for (std::size_t run = 0; run < runs && variant.runs_here(); ++run) {
        const Tensors actual = code.run(program.inputs[run], (*expected)[run]);
        for (std::size_t i = 0; i < actual.size(); ++i) {
          ASSERT_TRUE(is_within(program.tolerances[i], actual[i], (*expected)[run][i]))
              << "output " << i << " of run " << run << "\n"
              << runtime::to_text({code.report});
        }
      }
    } catch (const Error& error) {
      FAIL() << error.what();
    }
  }
}

TEST(RandomPrograms, AgreeWithTheInterpreter) {
  const Seeds seeds(100);
  for (std::uint64_t seed = seeds.first; seed < seeds.end; ++seed) check(seed, variants_for(seed));
}

class RandomProgramsOnADevice : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, RandomProgramsOnADevice, ::testing::Values("opencl", "cuda"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(RandomProgramsOnADevice, AgreeWithTheInterpreter) {
  const auto is_wanted = [](Device device) { return device.str().starts_with(GetParam()); };
  if (std::ranges::none_of(devices(), is_wanted)) GTEST_SKIP() << "there is no such device";
  const Seeds seeds(24);
  for (std::uint64_t seed = seeds.first; seed < seeds.end; ++seed)
    check(seed, {device_variant_for(seed, GetParam())});
}

}  // namespace
}  // namespace tensorkiln::support
