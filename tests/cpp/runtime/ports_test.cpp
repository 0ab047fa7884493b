#include "runtime/executor.h"
#include "runtime/plans.h"

namespace tensorkiln::runtime {
namespace {

using namespace fixtures;
using ::testing::Each;
using ::testing::ElementsAre;

class Ports : public ::testing::Test {
 protected:
  auto running(const Tensor& a, const Tensor& b, const Tensor& out = {}) const {
    return [=, this] {
      Tensor outputs[] = {out};
      executor.run(std::vector{a, b}, outputs);
      return outputs[0];
    };
  }

  const Executor executor{add_twice()};
  const Tensor x = counting({2, 2});
};

TEST_F(Ports, EachBadInputIsNamed) {
  EXPECT_THAT(running(x, {}), Fails(ErrorKind::value, "input 'b' is missing, expected f32[n, 2]"));
  EXPECT_THAT(running(x, x.to(DType::float64)),
              Fails(ErrorKind::type, "input 'b' has dtype float64, expected float32"));
  EXPECT_THAT(running(counting({4}), x),
              Fails(ErrorKind::value, "input 'a' has rank 1 (shape [4]), expected rank 2 (shape [n, 2])"));
  EXPECT_THAT(
      running(counting({2, 3}), x),
      Fails(ErrorKind::value, "input 'a' has shape [2, 3], expected [n, 2]: axis 1 is 3 but must be 2"));
  EXPECT_THAT(running(x, counting({3, 2})),
              Fails(ErrorKind::value, "axis 0 is 3 but must be 2, since input 'a' has n = 2"));
  EXPECT_THAT([&] { executor.run({&x, 1}); }, Fails(ErrorKind::type, "takes 2 inputs, but got 1"));
  EXPECT_THAT(values(running(x, x)()), ElementsAre(0, 3, 6, 9));
}

TEST_F(Ports, InputsMayHaveAnyStrides) {
  const Tensor y = running(x.permute({1, 0}), full({}, 10.0F).broadcast_to({2, 2}))();
  EXPECT_THAT(values(y), ElementsAre(20, 22, 21, 23));
}

TEST_F(Ports, ADefaultValueStandsInForAMissingInput) {
  Plan plan = add_twice();
  plan.inputs[1].default_value = ones({2, 2});
  const Executor with_default(std::move(plan));
  EXPECT_THAT(values(with_default.run(std::vector{x, Tensor()})[0]), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(values(with_default.run(std::vector{x, x})[0]), ElementsAre(0, 3, 6, 9));
}

TEST_F(Ports, WritesIntoADestination) {
  const Tensor out = zeros({2, 2});
  EXPECT_TRUE(running(x, x, out)().is_same(out));
  EXPECT_THAT(values(out), ElementsAre(0, 3, 6, 9));
}

TEST_F(Ports, ADestinationMayBeInterleavedWithAnInput) {
  const Tensor both = counting({2, 4});
  const Tensor left = both.slice(1, 0, 2);
  running(left, left, both.slice(1, 2, 4))();
  EXPECT_THAT(values(both), ElementsAre(0, 1, 0, 3, 4, 5, 12, 15));
}

TEST_F(Ports, EachBadDestinationIsRefusedUntouched) {
  const Tensor memory = zeros({3, 3});
  float* const data = memory.data<float>();
  EXPECT_THAT(running(x, x, memory.slice(1, 0, 2)),
              Fails(ErrorKind::value, "output 'y' has shape [3, 2], but the result has shape [2, 2]"));
  EXPECT_THAT(running(x, x, from_blob(data, {2, 2}, DType::int32)), Fails(ErrorKind::type, "dtype int32"));
  EXPECT_THAT(running(x, x, from_blob(static_cast<const void*>(data), {2, 2}, DType::float32)),
              Fails(ErrorKind::value, "read-only"));
  EXPECT_THAT(running(x, x, from_blob(data, {2, 2}, {1, 1}, DType::float32)),
              Fails(ErrorKind::value, "may overlap itself"));
  const Tensor rows = memory.slice(0, 0, 2);
  EXPECT_THAT(running(x, rows.slice(1, 0, 2), rows.slice(1, 1, 3)),
              Fails(ErrorKind::value, "overlaps input 'b'"));
  EXPECT_THAT(values(memory), Each(0));
}

TEST_F(Ports, TwoDestinationsMayNotOverlap) {
  Plan plan = add_twice();
  plan.outputs.push_back(port("z", {2, 2}));
  plan.steps.emplace_back(Allocate{MemorySpace::output, 1});
  std::vector<Tensor> outputs(2, zeros({2, 2}));
  EXPECT_THAT([&] { Executor(plan).run(std::vector{x, x}, outputs); },
              Fails(ErrorKind::value, "outputs 'y' and 'z' overlap"));
}

}  // namespace
}  // namespace tensorkiln::runtime
