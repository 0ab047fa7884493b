// An extension's operator with no compiler and no Python, as in the small runtime.
#include "runtime/executor.h"
#include "runtime/plans.h"
#include "tensorkiln/custom_op.h"

namespace tensorkiln::runtime::fixtures {
namespace {

Plan tail_of(const Dim& length) {
  const Dim n("n");
  return {.inputs = {{port("x", {n})}},
          .outputs = {port("y", {length})},
          .buffers = {{MemorySpace::input, 0, DType::float32, {n}},
                      {MemorySpace::output, 0, DType::float32, {length}}},
          .steps = {Allocate{MemorySpace::output, 0}, HostCall{"test.Tail:1", {0}, {1}, "mine"}},
          .code = image_of({})};
}

TEST(Extension, APlanFindsItsKernelOnceItIsLoaded) {
  const auto run = [](const Dim& length) {
    const Tensor x = zeros({3});
    x[2] = 7;
    return values(Executor(tail_of(length)).run(std::vector{x})[0]);
  };
  EXPECT_THAT([&] { run(Dim("n") - 1); }, Fails(ErrorKind::unsupported, "load_extension"));
  load_extension(TAIL_EXTENSION);
  EXPECT_THAT(run(Dim("n") - 1), ::testing::ElementsAre(0, 7));
  EXPECT_THAT([&] { run(1); },
              Fails(ErrorKind::value, "but the program was compiled for f32[1] (node 'mine')"));
}

}  // namespace
}  // namespace tensorkiln::runtime::fixtures
