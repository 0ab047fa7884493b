// What lies above the driver: the allocator, transfers, and the choice of replays.
#include <gmock/gmock.h>

#include "devices/launcher.h"
#include "devices/transfers.h"
#include "pretend_driver.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace tensorkiln::drivers {
namespace {

using support::counting;
using support::Fails;
using support::values;
using ::testing::ElementsAre;

constexpr std::int64_t mebibyte = 1 << 20;

class PretendDevice : public ::testing::Test {
 protected:
  bool cast(DType to, std::byte* target, DType from, std::byte* source, std::int64_t count) {
    if (!has_casts) return false;
    const std::int64_t adjacent = 1;
    strided_copy(std::span(&count, 1), {target, &adjacent, to}, {source, &adjacent, from});
    return true;
  }

  /// The bytes that cross in a cast from the CPU to the device, and in one back.
  std::pair<std::int64_t, std::int64_t> round_trip(const Tensor& source, DType on_device) {
    const Tensor remote = empty(source.shape(), on_device), back = empty_like(source);
    transfers.upload(source.shape(), array_of(remote), array_of(source));
    transfers.download(source.shape(), array_of(back), array_of(remote));
    EXPECT_EQ(values(back.to(float32)), values(source.to(on_device).to(float32)));
    return {std::exchange(driver.uploaded, 0), std::exchange(driver.downloaded, 0)};
  }

  bool has_casts = true;
  PretendDriver driver;
  const DeviceInfo info{.memory_bytes = 64 * mebibyte};
  Allocator allocator{driver, info, "pretend:0"};
  Transfers transfers{driver, info, allocator, [this](auto... arguments) { return cast(arguments...); }};
};

TEST_F(PretendDevice, AFreedBlockServesANearbySize) {
  std::byte* const block = allocator.allocate(100'000);
  allocator.free(block, 100'000);
  EXPECT_EQ(Temporary(allocator, 100'100).data(), block);
  EXPECT_NE(Temporary(allocator, 120'000).data(), block);
  EXPECT_NE(Temporary(allocator, 0).data(), nullptr);
  EXPECT_EQ(allocator.usage().used, 0);
  allocator.empty_cache();
  EXPECT_TRUE(driver.blocks.empty());
}

TEST_F(PretendDevice, TheCacheDropsItsOldestBlocksAtAQuarterOfTheMemory) {
  for (const std::int64_t size : {6, 7, 8, 20})
    allocator.free(allocator.allocate(size * mebibyte), size * mebibyte);
  EXPECT_EQ(allocator.usage().cached, 15 * mebibyte);
  EXPECT_EQ(driver.blocks.size(), 2);
}

TEST_F(PretendDevice, TheCacheIsEmptiedBeforeMemoryRunsOut) {
  driver.room = 10 * mebibyte;
  allocator.free(allocator.allocate(6 * mebibyte), 6 * mebibyte);
  const Temporary held(allocator, 8 * mebibyte);
  EXPECT_THAT([&] { allocator.allocate(4 * mebibyte); },
              Fails(ErrorKind::memory, "out of memory on pretend:0: cannot allocate 4194304 bytes"));
  EXPECT_NE(Temporary(allocator, mebibyte).data(), nullptr);
}

TEST_F(PretendDevice, ADriverThatPromisesTooMuchIsNotBelieved) {
  const Temporary held(allocator, 40 * mebibyte);
  EXPECT_THAT([&] { allocator.allocate(40 * mebibyte); }, Fails(ErrorKind::memory, "is using 40.0"));
  EXPECT_THAT([&] { allocator.allocate(INT64_MAX); }, Fails(ErrorKind::memory, "it has 64 MiB"));
}

TEST_F(PretendDevice, TheNarrowerDtypeCrosses) {
  const Tensor source = counting({100, 200}).permute({1, 0});
  EXPECT_EQ(round_trip(source, float16), std::pair(40'000L, 40'000L));
  EXPECT_EQ(round_trip(source, float64), std::pair(80'000L, 80'000L));
}

TEST_F(PretendDevice, WithoutKernelsTheCpuCasts) {
  has_casts = false;
  const Tensor source = counting({20'000}), wide = empty({20'000}, float64);
  EXPECT_EQ(round_trip(source, float64), std::pair(160'000L, 160'000L));
  transfers.copy(source.shape(), array_of(wide), array_of(source));
  EXPECT_EQ(values(wide.to(float32)), values(source));
}

TEST_F(PretendDevice, ZerosDoNotCross) {
  EXPECT_EQ(round_trip(zeros({}).broadcast_to({300, 300}), float32).first, 0);
}

TEST_F(PretendDevice, ALargeArrayCrossesInPiecesThroughAFewBlocks) {
  // A row of the outer axis is larger than a block, and the pieces of the next are uneven.
  const Tensor source = counting({1100, 2, 1001}).permute({1, 0, 2}).slice(1, -1, INT64_MIN, -1);
  EXPECT_EQ(round_trip(source, float32), std::pair(source.nbytes(), source.nbytes()));
  EXPECT_EQ(driver.pinned_blocks, 2);
}

class Replays : public ::testing::Test {
 protected:
  /// What the driver is told for four calls, of which the last has these arguments.
  std::vector<std::string> launch(std::byte* buffer, std::int64_t size, int kernel = 0) {
    Batch batch;
    for (int i = 1; i < 4; ++i) batch.add({.kernel = {&kernels[0]}, .workgroups = i});
    batch.add({.kernel = {&kernels[kernel]}, .workgroups = 4, .buffers = {&buffer, 1}, .sizes = {&size, 1}});
    launcher.launch(batch);
    return std::exchange(driver.log, {});
  }

  std::byte kernels[2]{}, ports[2]{};
  PretendDriver driver;
  Launcher launcher{driver};
};

TEST_F(Replays, OnlyCallsThatChangedAreUpdated) {
  EXPECT_THAT(launch(&ports[0], 5), ElementsAre("launch 1", "launch 2", "launch 3", "launch 4"));
  EXPECT_THAT(launch(&ports[1], 5), ElementsAre("record", "replay"));
  EXPECT_THAT(launch(&ports[1], 5), ElementsAre("replay"));
  EXPECT_THAT(launch(&ports[0], 5), ElementsAre("update 3", "replay"));
  EXPECT_EQ(launch(&ports[0], 5, 1).size(), 4);
  EXPECT_THAT(launch(&ports[0], 6), ElementsAre("update 3", "replay"));
  EXPECT_THAT(launch(&ports[0], 6), ElementsAre("replay"));
}

TEST_F(Replays, ADriverThatCannotRecordIsAskedOnce) {
  driver.can_record = false;
  launch(nullptr, 0);
  EXPECT_THAT(launch(nullptr, 0), ElementsAre("record", "launch 1", "launch 2", "launch 3", "launch 4"));
  EXPECT_THAT(launch(nullptr, 0), ElementsAre("launch 1", "launch 2", "launch 3", "launch 4"));
}

}  // namespace
}  // namespace tensorkiln::drivers
