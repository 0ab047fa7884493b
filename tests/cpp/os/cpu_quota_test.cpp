#include "os/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <climits>
#include <fstream>
#include <map>

namespace tensorkiln {
namespace {

int quota_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = ::testing::TempDir() + "quota-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const int quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsTheLeastOfAGroupAndItsAncestorsRoundedUp) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/a/b"},
                        {"sys/fs/cgroup/a/cpu.max", "250000 100000"},
                        {"sys/fs/cgroup/a/b/cpu.max", "800000 100000"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "50000 100000"}}), 1);
}

TEST(CpuQuota, OfVersionOneIsFoundInsideAContainer) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "4:cpuset:/x\n3:cpu,cpuacct:/docker/abc"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            2);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_with({}), INT_MAX);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n1:cpu:/"},
                        {"sys/fs/cgroup/cpu.max", "max 100000"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            INT_MAX);
}

}  // namespace
}  // namespace tensorkiln
