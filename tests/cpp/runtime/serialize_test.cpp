#include "runtime/serialize.h"

#include <random>

#include "runtime/executor.h"
#include "runtime/plans.h"
#include "support/saved_plan.h"

namespace tensorkiln::runtime {
namespace {

using namespace fixtures;
using support::SavedPlan;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

const Dim n("n"), k = signed_symbol("k");
const Dim involved = max(mod(n * n - k, 7), min(floordiv(k, n + 1), -5)) * n - 1;

Plan with_every_step() {
  Plan plan = add_twice();
  plan.inputs[1].default_value = counting({2, 3}).permute({1, 0});
  plan.constants = {full({}, -7, DType::int8), zeros({0, 3}, DType::complex64)};
  plan.code.imports = {{"expf", 8}};
  const Launch launch{3, {2, 1}, {involved, 0}, n, 64, 9, {"a check", ""}, {"a node"}};
  const If branch{k, {Copy{1, 2}}, {}};
  const Attributes attributes = {
      {"axis", -1}, {"mode", "up"}, {"none", std::vector<double>()}, {"scale", 0.5}};
  plan.steps = {Allocate{MemorySpace::segment, 0, true},
                Check{{involved, {"k is ", k, ""}}},
                launch,
                HostCall{"sort", {0}, {1, 2}, "origin", attributes},
                Loop{Dim("i"), n, k, {branch, Bind{k, 1, 4}}},
                Assign{{k}, {n}},
                Swap{2, 3}};
  return plan;
}

TEST(Serialize, EveryKindOfStepSurvives) {
  const Plan before = with_every_step();
  const SavedPlan saved(before);
  const Plan plan = saved.load();
  EXPECT_EQ(SavedPlan(plan).code, saved.code);

  ASSERT_THAT(plan.steps, SizeIs(7));
  EXPECT_THAT(std::get<Allocate>(plan.steps[0]), FieldsAre(MemorySpace::segment, 0, true));
  EXPECT_THAT(std::get<Check>(plan.steps[1]).guard,
              FieldsAre(involved, Message{"k is ", k, ""}, ErrorKind::value));
  EXPECT_THAT(std::get<Launch>(plan.steps[2]),
              FieldsAre(3, ElementsAre(2, 1), Shape{involved, 0}, n, 64, 9, ElementsAre("a check", ""),
                        ElementsAre("a node"), 0, 0, 0, false));
  EXPECT_THAT(std::get<HostCall>(plan.steps[3]),
              FieldsAre("sort", ElementsAre(0), ElementsAre(1, 2), "origin", SizeIs(4), testing::IsFalse()));
  EXPECT_EQ(std::get<HostCall>(plan.steps[3]).attributes.at("scale").as<double>(), 0.5);
  EXPECT_THAT(std::get<Assign>(plan.steps[5]), FieldsAre(Shape{k}, Shape{n}));
  EXPECT_THAT(std::get<Swap>(plan.steps[6]), FieldsAre(2, 3));
  const Loop& loop = std::get<Loop>(plan.steps[4]);
  ASSERT_THAT(loop, FieldsAre(Dim("i"), n, k, SizeIs(2)));
  ASSERT_THAT(std::get<If>(loop.body[0]), FieldsAre(k, SizeIs(1), IsEmpty()));
  EXPECT_THAT(std::get<Copy>(std::get<If>(loop.body[0]).if_true[0]), FieldsAre(1, 2));
  EXPECT_THAT(std::get<Bind>(loop.body[1]), FieldsAre(k, 1, 4));

  EXPECT_EQ(plan.outputs, before.outputs);
  EXPECT_FALSE(plan.inputs[0].default_value.defined());
  EXPECT_THAT(values(plan.inputs[1].default_value), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_EQ(plan.constants[0].item<int>(), -7);
  EXPECT_EQ(plan.constants[1].desc().str(), before.constants[1].desc().str());
  EXPECT_THAT(plan.code.imports, ElementsAre(FieldsAre("expf", 8)));
}

TEST(Serialize, APlanThatWasReadBackRuns) {
  const SavedPlan saved(add_twice());
  const Executor executor(saved.load());
  EXPECT_THAT(values(executor.run(std::vector(2, counting({2, 2})))[0]), ElementsAre(0, 3, 6, 9));
}

TEST(Serialize, EveryTruncationIsRefused) {
  const SavedPlan saved(with_every_step());
  const std::string& bytes = saved.code;
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    const std::vector<char> part(bytes.data(), bytes.data() + size);
    ASSERT_THAT([&] { deserialize_code({part.data(), size}, saved.weights); },
                Fails(ErrorKind::value, "not a serialised program"));
  }
}

TEST(Serialize, DamagedBytesGiveAnErrorOrAPlan) {
  const SavedPlan saved(with_every_step());
  std::mt19937 random(2);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    SavedPlan damaged = saved;
    damaged.code[random() % damaged.code.size()] = static_cast<char>(random());
    try {
      const SavedPlan again(damaged.load());
      ASSERT_EQ(SavedPlan(again.load()).code, again.code) << "trial " << trial;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Serialize, NestingIsLimited) {
  Plan plan;
  for (int depth = 0; depth < 600; ++depth) plan.steps = {If{1, std::move(plan.steps), {}}};
  EXPECT_THAT([&] { SavedPlan(plan).load(); }, Fails(ErrorKind::value, "nested too deeply"));
}

}  // namespace
}  // namespace tensorkiln::runtime
