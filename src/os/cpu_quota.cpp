#include "os/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <string>

namespace tensorkiln {
namespace {

namespace fs = std::filesystem;

/// No limit reads as "max" in version 2, and as -1 in version 1.
int quota_of(const fs::path& group) {
  std::int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

int cpu_quota(const fs::path& root) {
  int least = INT_MAX;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Every ancestor's limit applies. A container sees its own group at the top, whatever the path says.
    fs::path group = root / (controllers.empty() ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    least = std::min(least, quota_of(group));
    for (const fs::path& part : fs::path(path).relative_path())
      least = std::min(least, quota_of(group /= part));
  }
  return least;
}

}  // namespace tensorkiln
