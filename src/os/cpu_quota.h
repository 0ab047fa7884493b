// How many CPUs this process can keep busy.
#pragma once

#include <filesystem>

namespace tensorkiln {

/// The CPU time that the process's control groups allow, in whole CPUs rounded up, or INT_MAX if they set no
/// limit. Both versions of the interface are read, from /proc and /sys under `root`.
int cpu_quota(const std::filesystem::path& root = "/");

}  // namespace tensorkiln
