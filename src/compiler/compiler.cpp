#include "compiler/compiler.h"

#include "compiler/assemble.h"
#include "compiler/diagnostics.h"
#include "compiler/explain.h"
#include "compiler/folding.h"

#include "compiler/pipeline.h"
#include "devices/accelerator.h"
#include "os/float_mode.h"
#include "os/thread_pool.h"

namespace tensorkiln::compiler {

Compiled compile(const expr::Function& function, const Settings& settings) {
  Target target = target_for(settings);
  if (!target.device) return compile_for(function, target, settings);
  // Only when a driver has built a kernel can it say how large that kernel's workgroup may be.
  while (true) {
    Compiled compiled = compile_for(function, target, settings);
    DeviceCode& code = compiled.plan.device_code;
    code.loaded = std::make_shared<const drivers::LoadedKernels>(
        drivers::Accelerator::of(settings.device).driver(), code,
        settings.threads > 0 ? settings.threads : max_threads);
    const std::optional<int> limit = code.loaded->workgroup_limit();
    if (!limit) return compiled;
    target.device->max_workgroup_size = *limit;
  }
}

Target target_for(const Settings& settings) {
  Target target = choose_target(settings.target);
  if (!settings.device.is_cpu()) target.device = device_info(settings.device);
  return target;
}

Compiled compile_for(const expr::Function& function, const Target& best, const Settings& settings) {
  const FloatMode mode;
  const SizeHintScope hints(&function.size_hints);
  timed("verification", [&] { expr::verify(function); });
  ir::Module code = optimise(function, best, settings);
  const Target target =
      code.has_dots() || !is_default_target(settings.target, best) ? best : without_dot_extensions(best);
  std::optional<Folder> folder;
  timed("folding", [&] { folder.emplace(code, settings); });

  KernelSet kernels;
  timed("kernels and weights",
        [&] { kernels = build_kernels(code, target, settings, folder->prepare(target)); });
  Compiled compiled;
  timed("plan", [&] { compiled.plan = assemble(code, kernels, folder->values()); });
  compiled.packing = folder->finish(compiled.plan);
  compiled.plan.device = settings.device;
  compiled.report = make_report(code, kernels, compiled.plan, target);
  return compiled;
}

}  // namespace tensorkiln::compiler
