#include "runtime/executor.h"

#include "runtime/profile.h"

#include <atomic>
#include <cstdlib>
#include <thread>

#include "kernels/registry.h"
#include "runtime/plans.h"
#include "tensorkiln/threads.h"

namespace tensorkiln::runtime {
namespace {

using namespace fixtures;
using ::testing::ElementsAre;

std::vector<float> times(float factor, const Tensor& x) {
  std::vector<float> result = values(x);
  for (float& value : result) value *= factor;
  return result;
}

/// A plan with one integer input, 'k', whose value is bound to `symbol`.
Plan reading(const Dim& symbol, DType dtype = DType::int64) {
  return {.inputs = {{port("k", {}, dtype)}},
          .buffers = {{MemorySpace::input, 0, dtype, {}}},
          .steps = {Bind{symbol, 0, 0}}};
}

template <typename T>
auto running(const Plan& plan, T k) {
  return [=] { return Executor(plan).run(std::vector{full({}, k, plan.inputs[0].desc.dtype)}); };
}

TEST(Executor, OnePlanServesEverySize) {
  const Executor executor(add_twice());
  for (const std::int64_t n : {3, 0, 1, 200'000, 7}) {
    const Tensor x = counting({n, 2});
    const Tensor y = executor.run(std::vector{x, x})[0];
    EXPECT_THAT(y.shape(), ElementsAre(n, 2));
    EXPECT_EQ(values(y), times(3, x));
    if (n == 1) executor.release_memory();
  }
}

TEST(Executor, AGuardPrintsItsValues) {
  const Dim k = signed_symbol("k");
  Plan plan = reading(k);
  plan.outputs = {port("y", {k * 3})};
  plan.steps.emplace_back(Check{{is_less_equal(k, 4), {"three times ", k, " is ", k * 3}}});
  plan.steps.emplace_back(Allocate{MemorySpace::output, 0});
  EXPECT_THAT(running(plan, 5), Fails(ErrorKind::value, "three times 5 is 15"));
  EXPECT_EQ(running(plan, 4)()[0].numel(), 12);
}

TEST(Executor, ImpossibleSizesAreErrors) {
  const Dim k = signed_symbol("k");
  Plan output = reading(k);
  output.outputs = {port("y", {k * 2})};
  output.steps.emplace_back(Allocate{MemorySpace::output, 0});
  EXPECT_THAT(running(output, -3),
              Fails(ErrorKind::value, "output 'y' would have a negative size: 2*k is -6"));
  EXPECT_THAT(running(output, std::int64_t{1} << 62), Fails(ErrorKind::overflow, "overflows int64"));
  EXPECT_THAT(running(output, std::int64_t{1} << 55), Fails(ErrorKind::memory, "output 'y'"));

  Plan arena = reading(k);
  arena.segments = {k};
  arena.steps.emplace_back(Allocate{MemorySpace::segment, 0});
  EXPECT_THAT(running(arena, -1), Fails(ErrorKind::value, "negative size"));
  EXPECT_THAT(running(arena, INT64_MAX), Fails(ErrorKind::memory, "bytes for intermediate tensors"));

  EXPECT_THAT(running(reading(Dim("n"), DType::int8), -1), Fails(ErrorKind::value, "the size 'n' is -1"));
  EXPECT_THAT(running(reading(k, DType::uint64), UINT64_MAX),
              Fails(ErrorKind::overflow, "18446744073709551615"));
}

TEST(Executor, ADestinationIsACapacityWhenTheSizeDependsOnData) {
  const Dim n("n");
  Plan plan = reading(n);
  plan.outputs = {port("y", {2, n})};
  plan.constants = {counting({6})};
  plan.buffers.push_back({MemorySpace::constant, 0, DType::float32, {2, n}});
  plan.buffers.push_back({MemorySpace::output, 0, DType::float32, {2, n}});
  plan.steps.insert(plan.steps.end(), {Allocate{MemorySpace::output, 0}, Copy{1, 2}});
  const Executor executor(plan);

  const Tensor room = full({2, 3}, -1.0F);
  Tensor outputs[] = {room};
  executor.run(std::vector{full({}, 2, DType::int64)}, outputs);
  EXPECT_THAT(values(outputs[0]), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(values(room), ElementsAre(0, 1, -1, 2, 3, -1));
  EXPECT_THAT([&] { executor.run(std::vector{full({}, 3, DType::int64)}, outputs); },
              Fails(ErrorKind::value, "has shape [2, 2], but the result has shape [2, 3]"));
}

std::int32_t fail_at_chunk_five(KernelContext* context, void* const*, const std::int64_t* dims,
                                std::int64_t first, std::int64_t last, void*) {
  if (first > 5 || last <= 5) return 0;
  *context = {.bad_index = -9, .extent = dims[0]};
  return 2;
}

TEST(Executor, AKernelsStatusBecomesAnIndexError) {
  const Dim n("n");
  Plan plan = reading(n);
  plan.code = image_of({fail_at_chunk_five});
  plan.steps.emplace_back(Launch{
      .kernel = 0, .dims = {n + 1}, .chunks = n, .cost = 1'000'000, .checks = {"other", "axis 0 of 't'"}});
  EXPECT_THAT(running(plan, 7),
              Fails(ErrorKind::index, "index -9 is out of range for axis 0 of 't', which has size 8"));
  EXPECT_NO_THROW(running(plan, 5)());
}

std::atomic<int> calls_elsewhere, scratch_faults;
std::thread::id caller;

std::int32_t use_scratch(KernelContext*, void* const*, const std::int64_t*, std::int64_t first, std::int64_t,
                         void* scratch) {
  auto* const words = static_cast<volatile std::int64_t*>(scratch);
  for (int i = 0; i < 25; ++i) words[i] = first;
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  for (int i = 0; i < 25; ++i) scratch_faults += static_cast<int>(words[i] != first);
  scratch_faults += static_cast<int>(reinterpret_cast<std::uintptr_t>(scratch) % buffer_alignment != 0);
  calls_elsewhere += static_cast<int>(std::this_thread::get_id() != caller);
  return 0;
}

TEST(Executor, OnlyCostlyLaunchesUseThePoolAndEachThreadHasItsOwnScratch) {
  const int previous = get_num_threads();
  set_num_threads(4);
  const Dim cost("cost");
  Plan plan = reading(cost);
  plan.code = image_of({use_scratch});
  plan.steps.emplace_back(Launch{.kernel = 0, .chunks = 64, .scratch_bytes = 200, .cost = cost});
  caller = std::this_thread::get_id();
  calls_elsewhere = 0;

  running(plan, 9'000)();
  Executor(plan, 1).run(std::vector{full({}, 1'000'000, DType::int64)});
  EXPECT_EQ(calls_elsewhere, 0);
  for (int attempt = 0; attempt < 100 && calls_elsewhere == 0; ++attempt) running(plan, 1'000'000)();
  EXPECT_GT(calls_elsewhere, 0);
  EXPECT_EQ(scratch_faults, 0);
  set_num_threads(previous);
}

TEST(Executor, LoopsBranchesAndHostCalls) {
  // Counts the Collatz steps from k to 1, up to 20. The state is the output: {value, steps}.
  using kernels::Argument;
  const auto update = [](std::int64_t (*next)(std::int64_t)) {
    return [=](std::span<const Argument> inputs, std::span<const Argument> outputs, const Attributes&) {
      ASSERT_THAT(outputs[0].shape, ElementsAre(2));
      const std::int64_t value = *static_cast<const std::int64_t*>(inputs[0].data);
      if (value <= 0) throw Error(ErrorKind::value, "not positive");
      auto* const state = static_cast<std::int64_t*>(outputs[0].data);
      state[0] = next(value);
      state[1] = inputs[0].shape.empty() ? 0 : state[1] + 1;
    };
  };
  kernels::define("test.start", update([](std::int64_t x) { return x; }));
  kernels::define("test.halve", update([](std::int64_t x) { return x / 2; }));
  kernels::define("test.triple", update([](std::int64_t x) { return 3 * x + 1; }));

  const Dim k = signed_symbol("k");
  Plan plan = reading(k);
  plan.outputs = {port("state", {2}, DType::int64)};
  plan.buffers.push_back({MemorySpace::output, 0, DType::int64, {2}});
  const If branch{mod(k, 2), {HostCall{"test.triple", {1}, {1}}}, {HostCall{"test.halve", {1}, {1}}}};
  plan.steps.insert(plan.steps.end(),
                    {Allocate{MemorySpace::output, 0}, HostCall{"test.start", {0}, {1}, "first"},
                     Loop{Dim("i"), 20, k - 1, {branch, Bind{k, 1, 0}}}});
  const auto state = [&](int start) { return values(running(plan, start)()[0].to(DType::float32)); };
  EXPECT_THAT(state(1), ElementsAre(1, 0));
  EXPECT_THAT(state(6), ElementsAre(1, 8));
  EXPECT_THAT(state(27), ElementsAre(274, 20));
  EXPECT_THAT(running(plan, 0), Fails(ErrorKind::value, "not positive (node 'first')"));

  plan.steps.emplace_back(HostCall{"test.absent"});
  EXPECT_THAT(running(plan, 1), Fails(ErrorKind::unsupported, "'test.halve'"));
}

TEST(Executor, AValueComputedInABranchIsNotReusedAfterIt) {
  const Dim n("n");
  Plan plan = reading(n);
  plan.outputs = {port("y", {n * n})};
  plan.steps.insert(plan.steps.end(),
                    {If{mod(n, 2), {Check{{n * n, {}}}}, {}}, Allocate{MemorySpace::output, 0}});
  EXPECT_EQ(running(plan, 4)()[0].numel(), 16);
}

TEST(Executor, RefusesAMalformedPlan) {
  const auto with = [](const Step& step) {
    Plan plan = add_twice();
    plan.steps.push_back(step);
    return [=] { const Executor executor(plan); };
  };
  EXPECT_THAT(with(Copy{0, 4}), Fails(ErrorKind::internal, "buffer 4, of 4"));
  EXPECT_THAT(with(Launch{.kernel = 1}), Fails(ErrorKind::internal, "kernel 1, of 1"));
  EXPECT_THAT(with(If{Dim("m")}), Fails(ErrorKind::internal, "'m' is used before it is bound"));
  EXPECT_THAT(with(Bind{Dim("m"), 0, 0}), Fails(ErrorKind::internal, "non-integer"));
}

TEST(Executor, ProfilesEachLaunch) {
  Profile profile;
  std::vector<Tensor> outputs(1);
  Plan plan = add_twice();
  for (Step& step : plan.steps) {
    if (auto* launch = std::get_if<Launch>(&step)) launch->flops = 3 * Dim("n");
  }
  Executor(std::move(plan)).run(std::vector(2, counting({7, 2})), outputs, &profile);
  const std::vector<KernelProfile> records = std::move(profile).records();
  ASSERT_EQ(records.size(), 2);
  EXPECT_THAT(records[1].nodes, ::testing::ElementsAre("sum"));
  EXPECT_EQ(records[1].flops, 21);
  EXPECT_LE(records[0].spans.at(0).second, records[1].spans.at(0).first);
}

}  // namespace
}  // namespace tensorkiln::runtime
