// A device's kernel as OpenCL C or CUDA C++.
#pragma once

#include <string>

#include "core/device_info.h"
#include "schedule/loop_ir.h"

namespace tensorkiln::codegen {

inline constexpr const char* source_entry_name = "tensorkiln_kernel";

/// Source that needs no header, with one kernel, whose interface is that of core/device_code.h. It must be
/// compiled with no fast-math, and with no multiplication fused into an addition unless it calls `fma`.
std::string print_source(const schedule::Kernel& kernel, const DeviceInfo& device);

}  // namespace tensorkiln::codegen
