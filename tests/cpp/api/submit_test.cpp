#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "api/models.h"
#include "support/tensors.h"

namespace tensorkiln {
namespace {

using namespace support;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Program affine() {
  const std::string bytes = models::affine();
  return compile(std::as_bytes(std::span(bytes)));
}

TEST(Submit, AFutureOutlivesItsProgramAndInputs) {
  std::vector<std::future<Outputs>> futures;
  {
    const Program program = affine();
    futures.reserve(50);
    for (int i = 0; i < 50; ++i)
      futures.push_back(program.submit({{"x", counting({2, 2})}, {"b", full({2, 2}, i, DType::float32)}}));
  }
  for (int i = 0; i < 50; ++i)
    EXPECT_THAT(values(futures[i].get()["y"]), ElementsAre(3 + i, 4 + i, 11 + i, 16 + i));
}

TEST(Submit, AnErrorIsTheFutures) {
  std::future<Outputs> future = affine().submit({{"x", counting({2, 2})}});
  EXPECT_THAT([&] { future.get(); }, ThrowsMessage<Error>(HasSubstr("'b' is missing")));
}

TEST(Submit, ACallbackRunsOnAnotherThreadAndMayWaitForAnotherRun) {
  const Program program = affine();
  const Tensor x = counting({2, 2}), y = empty({2, 2});
  std::promise<std::pair<std::thread::id, Tensor>> seen;
  const auto done = [&](const Outputs& outputs, const std::exception_ptr& error) {
    if (error) return seen.set_exception(error);
    seen.set_value({std::this_thread::get_id(), program.submit({{"x", x}, {"b", outputs["y"]}}).get()["y"]});
    throw std::runtime_error("dropped");
  };
  program.submit({{"x", x}, {"b", ones({2, 2})}}, done, {.out = {{"y", y}}});
  const auto [thread, twice] = seen.get_future().get();
  EXPECT_NE(thread, std::this_thread::get_id());
  EXPECT_THAT(values(y), ElementsAre(4, 5, 12, 17));
  EXPECT_THAT(values(twice), ElementsAre(7, 9, 23, 33));
}

TEST(Submit, ACallbackIsGivenTheError) {
  auto seen = std::make_shared<std::promise<std::exception_ptr>>();
  affine().submit({}, [seen](const Outputs&, const std::exception_ptr& error) { seen->set_value(error); });
  EXPECT_THAT([&] { std::rethrow_exception(seen->get_future().get()); },
              ThrowsMessage<Error>(HasSubstr("missing")));
}

}  // namespace
}  // namespace tensorkiln
