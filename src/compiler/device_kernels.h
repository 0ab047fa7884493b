// Generating kernels for a device.
#pragma once

#include "devices/device_code.h"
#include "ir/kernel.h"
#include "runtime/serialize.h"
#include "target/target.h"

namespace tensorkiln::compiler {

/// Its code is a cubin or PTX for CUDA, and source for OpenCL, whose driver compiles that when the plan is
/// loaded.
runtime::KernelObject compile_device_kernel(const ir::Kernel& source, const Target& target,
                                            const std::string& heading);

/// Takes the kernels' code.
DeviceCode gather_device_code(std::span<runtime::KernelObject> kernels, const DeviceInfo& device);

/// A GPU to compile for where there is none: the A100 before sm_90, and from there on the H100.
DeviceInfo reference_gpu(int architecture);

/// Everything about a device, and the tools for it, that its kernels depend on.
std::string fingerprint(const DeviceInfo& device);

}  // namespace tensorkiln::compiler
