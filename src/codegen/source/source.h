// A device's kernel as OpenCL C or CUDA C++.
#pragma once

#include <string>

#include "schedule/loop_ir.h"
#include "target/device_info.h"

namespace tensorkiln::codegen {

/// What a kernel's source is named, unless a macro renames it.
inline constexpr const char* source_entry_name = "tensorkiln_kernel";

/// What must come first in a file of any number of kernels. It includes nothing.
std::string source_header(const DeviceInfo& device);

/// Put before the header, this lets a CUDA kernel have all the registers that it can use.
inline constexpr const char* source_for_all_registers = "#define FEWEST_WORKGROUPS , 1\n";

/// A function with the interface of devices/device_code.h. It must be compiled with no fast-math, and with no
/// multiplication fused into an addition unless it calls `fma`. If it `checks_accesses`, it crashes before
/// any that would be misaligned or outside its buffer.
std::string print_source(const schedule::LoopNest& kernel, const DeviceInfo& device, bool checks_accesses);

}  // namespace tensorkiln::codegen
