#include "os/host_memory.h"

#include <gtest/gtest.h>

#include <vector>

#include "tensorkiln/tensor.h"

namespace tensorkiln {
namespace {

constexpr std::int64_t megabyte = 1 << 20;

Tensor block(std::int64_t bytes) { return empty({bytes}, uint8); }

TEST(HostMemory, IsAligned) {
  for (const std::int64_t bytes : {0, 1, 100, 300'000, 3'000'001}) {
    const Tensor tensor = ones({bytes}, uint8);
    EXPECT_EQ(
        reinterpret_cast<std::uintptr_t>(tensor.raw_data()) % (bytes > 2 * megabyte ? 2 * megabyte : 64), 0);
  }
}

TEST(HostMemory, RecyclesLargeBlocksUntilEmptied) {
  empty_cache();
  ones({megabyte}, uint8);
  EXPECT_EQ(cached_host_bytes(), megabyte);
  EXPECT_EQ(block(megabyte)[5].item<int>(), 1);
  EXPECT_EQ(zeros({megabyte}, uint8)[5].item<int>(), 0);
  empty_cache();
  EXPECT_EQ(cached_host_bytes(), 0);
}

TEST(HostMemory, KeepsNoMoreThanTheLimit) {
  empty_cache();
  std::vector<Tensor> blocks = {block(host_cache_limit + 1)};
  while (blocks.size() < 10) blocks.push_back(block(host_cache_limit / 4));
  blocks.clear();
  EXPECT_EQ(cached_host_bytes(), host_cache_limit);
  empty_cache();
}

TEST(HostMemory, GrowsOnlyForSizesThatRecur) {
  empty_cache();
  for (const int size : {1, 2, 3}) block(size * megabyte);
  EXPECT_EQ(cached_host_bytes(), 3 * megabyte);
  for (const int size : {1, 2, 3}) block(size * megabyte);
  EXPECT_EQ(cached_host_bytes(), 6 * megabyte);
  empty_cache();
}

}  // namespace
}  // namespace tensorkiln
