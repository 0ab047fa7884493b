// Compiling CUDA C++ with NVRTC, which needs no GPU and no driver.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tensorkiln/export.h"

namespace tensorkiln::drivers {

struct Cubin {
  std::string bytes;
  std::string log;  ///< Warnings, and ptxas's report of each kernel's registers and spills.
};

/// `architecture` is 90 for sm_90, and `options` go to NVRTC as they are. The source can include no header.
/// Many threads may compile at once. Source that does not compile is an internal Error, with the log.
TENSORKILN_API Cubin compile_cuda(const std::string& source, int architecture,
                                  std::span<const std::string> options = {});

/// Such as "13.0". Like `compile_cuda`, it throws an Error that says what to install if there is no NVRTC.
TENSORKILN_API std::string nvrtc_version();

/// Where Python's packages are, NVIDIA's perhaps among them. Called before NVRTC is first needed.
TENSORKILN_API void set_package_directories(std::vector<std::filesystem::path> directories);

}  // namespace tensorkiln::drivers
