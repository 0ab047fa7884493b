#include "compiler/device_kernels.h"

#include <array>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "codegen/source/source.h"
#include "compiler/diagnostics.h"

#include "devices/nvrtc.h"
#include "schedule/gpu/schedule.h"

namespace tensorkiln::compiler {
namespace {

/// Setting up OpenCL's compiler takes longer than a small kernel does. Modules are built side by side.
constexpr std::size_t opencl_kernels_in_module = 16;

bool checks_accesses() { return std::getenv("TENSORKILN_CHECK_ACCESSES") != nullptr; }

/// The number just before `unit` in the assembler's report, or "?".
std::int64_t reported(std::string_view log, std::string_view unit) {
  const std::size_t end = log.find(unit);
  if (end == std::string_view::npos) return -1;
  const std::string_view before = log.substr(0, end);
  std::int64_t number = -1;
  std::from_chars(before.begin() + (before.find_last_not_of("0123456789") + 1), before.end(), number);
  return number;
}

/// Left to itself, the assembler may spill a few registers so that one more workgroup fits a compute unit.
drivers::CudaCode compile_without_spills(const std::string& source, const DeviceInfo& device) {
  const std::array<std::string, 1> options = {"--fmad=false"};
  drivers::CudaCode code = drivers::compile_cuda(source, device.cuda_architecture, options);
  if (!code.is_cubin || reported(code.log, " bytes spill stores") == 0) return code;
  return drivers::compile_cuda(codegen::source_for_all_registers + source, device.cuda_architecture, options);
}

}  // namespace

runtime::KernelObject compile_device_kernel(const ir::Kernel& source, const Target& target,
                                            const std::string& heading) {
  const DeviceInfo& device = target.device.value();
  const schedule::LoopNest kernel = schedule::gpu::schedule(source, target);
  TK_ASSERT(kernel.scratch_bytes.value() <= device.shared_bytes);
  dump("loops", heading, [&] { return to_string(kernel); });
  runtime::KernelObject object{.code = codegen::print_source(kernel, device, checks_accesses()),
                               .symbols = kernel.symbols,
                               .chunks = kernel.chunks,
                               .cost = kernel.cost,
                               .flops = source.flops(),
                               .bytes = source.bytes(),
                               .summary = kernel.summary,
                               .workgroup_size = kernel.workgroup_size};
  dump("source", heading, [&] { return codegen::source_header(device) + object.code; });
  if (device.type != DeviceType::cuda) return object;

  drivers::CudaCode code = compile_without_spills(codegen::source_header(device) + object.code, device);
  object.code = std::move(code.bytes);
  object.summary.is_ptx = !code.is_cubin;
  object.summary.registers = reported(code.log, " registers");
  object.summary.spilled_bytes = reported(code.log, " bytes spill stores");
  object.summary.stack_bytes = reported(code.log, " bytes stack frame");
  return object;
}

DeviceCode gather_device_code(std::span<runtime::KernelObject> kernels, const DeviceInfo& device) {
  DeviceCode code;
  for (runtime::KernelObject& kernel : kernels) {
    std::string name = codegen::source_entry_name;
    if (device.type == DeviceType::cuda) {
      code.modules.push_back(std::move(kernel.code));
    } else {
      if (code.entries.size() % opencl_kernels_in_module == 0)
        code.modules.push_back(codegen::source_header(device));
      name += std::to_string(code.entries.size() % opencl_kernels_in_module);
      code.modules.back() +=
          fmt::format("#define {0} {1}\n{2}#undef {0}\n", codegen::source_entry_name, name, kernel.code);
    }
    code.entries.push_back(
        {static_cast<int>(code.modules.size()) - 1, std::move(name), kernel.workgroup_size});
  }
  return code;
}

DeviceInfo reference_gpu(int architecture) {
  return {.type = DeviceType::cuda,
          .name = fmt::format("sm_{}", architecture),
          .compute_units = architecture < 90 ? 108 : 132,
          .max_workgroup_size = 1024,
          .warp_width = 32,
          .shared_bytes = 48 << 10,
          .cuda_architecture = architecture};
}

std::string fingerprint(const DeviceInfo& device) {
  const std::string tools =
      device.type == DeviceType::cuda ? drivers::describe_nvrtc(device.cuda_architecture) : "OpenCL";
  return fmt::format("{} {} {} {} {} {} {} {} {} {}", tools, device.is_gpu, device.compute_units,
                     device.max_workgroup_size, device.max_argument_bytes, device.shared_bytes,
                     device.has_float64, device.has_float32_subnormals, device.has_exact_division,
                     checks_accesses());
}

}  // namespace tensorkiln::compiler
