// Compiling CUDA C++ with NVRTC, which needs no GPU and no driver.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tensorkiln/export.h"

namespace tensorkiln::drivers {

struct CudaCode {
  std::string bytes;
  bool is_cubin;    ///< Or else PTX, which the driver compiles.
  std::string log;  ///< Warnings, and for a cubin ptxas's report of each kernel's registers and spills.
};

/// `architecture` is 90 for sm_90, and `options` go to NVRTC as they are. The source can include no header.
/// Many threads may compile at once. Source that does not compile is an internal Error, with the log.
///
/// Of the NVRTCs that are installed, it uses the one that knows the GPU best and whose code the driver can
/// load. The result is PTX only if all of them are too old for the GPU.
TENSORKILN_API CudaCode compile_cuda(const std::string& source, int architecture,
                                     std::span<const std::string> options = {});

/// That choice, such as "NVRTC 13.0 for sm_90". Like `compile_cuda`, it throws an Error that says what to
/// install if there is none.
TENSORKILN_API std::string describe_nvrtc(int architecture);

/// Where Python's packages are, NVIDIA's perhaps among them. Called before NVRTC is first needed.
TENSORKILN_API void set_package_directories(std::vector<std::filesystem::path> directories);

}  // namespace tensorkiln::drivers
