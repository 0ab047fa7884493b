#include "compiler/kernel_set.h"

#include <fmt/core.h>

#include <atomic>
#include <unordered_map>

#include "codegen/codegen.h"
#include "codegen/linker.h"
#include "compiler/diagnostics.h"
#include "core/thread_pool.h"
#include "schedule/schedule.h"

namespace tensorkiln::compiler {
namespace {

/// Schedules the group and returns its object code. The kernel is left without its body, which is large.
std::string compile_kernel(const schedule::Group& group, const schedule::Target& target,
                           const std::string& heading, schedule::Kernel& kernel) {
  kernel = schedule::schedule(group, target);
  dump("loops", heading, [&] { return to_string(kernel); });
  dump("llvm", heading, [&] { return codegen::generate(kernel, target, codegen::Form::llvm_ir); });
  dump("asm", heading, [&] { return codegen::generate(kernel, target, codegen::Form::assembly); });
  std::string object = codegen::generate(kernel, target, codegen::Form::object);
  kernel.body.clear();
  return object;
}

Call make_call(const passes::Unit& unit, schedule::Signature signature, const schedule::Kernel& kernel,
               int number) {
  // The kernel is written in the symbols of the first unit that had its structure.
  Substitution symbols;
  for (std::size_t i = 0; i < kernel.symbols.size(); ++i)
    symbols.emplace_back(kernel.symbols[i], signature.symbols[i]);
  return {std::move(signature.tensors),
          {.kernel = number,
           .dims = std::move(signature.symbols),
           .chunks = substitute(kernel.chunks, symbols),
           .scratch_bytes = substitute(kernel.scratch_bytes, symbols),
           .cost = substitute(kernel.cost, symbols),
           .checks = std::move(signature.checks),
           .origins = unit.origins},
          kernel.summary};
}

}  // namespace

KernelSet build_kernels(std::span<const passes::Unit> units, const schedule::Target& target,
                        const Settings& settings, std::string_view phase) {
  std::vector<schedule::Signature> signatures;
  std::unordered_map<std::string, int> numbers;
  std::vector<const schedule::Group*> distinct;
  for (const passes::Unit& unit : units) {
    signatures.push_back(schedule::signature_of(unit.group));
    if (numbers.emplace(signatures.back().key, distinct.size()).second) distinct.push_back(&unit.group);
  }

  const auto total = std::ssize(distinct);
  std::vector<schedule::Kernel> kernels(total);
  std::vector<std::string> objects(total);
  std::atomic<std::int64_t> done = 0;
  run_chunks(total, settings.threads > 0 ? settings.threads : max_threads,
             [&](std::int64_t first, std::int64_t last, int worker) {
               for (std::int64_t i = first; i < last; ++i) {
                 objects[i] =
                     compile_kernel(*distinct[i], target, fmt::format("{}: kernel {}", phase, i), kernels[i]);
                 ++done;
                 if (worker == 0 && settings.progress) settings.progress(phase, done, total);
               }
             });
  if (settings.progress && total > 0) settings.progress(phase, total, total);

  codegen::Image image = codegen::link(objects);
  KernelSet set{.code = {target.name, std::move(image.bytes), std::move(image.entries), {}}};
  for (const auto& [name, slot] : image.imports) set.code.imports.push_back({name, slot});
  for (std::size_t i = 0; i < units.size(); ++i) {
    const int number = numbers.at(signatures[i].key);
    set.calls.push_back(make_call(units[i], std::move(signatures[i]), kernels[number], number));
  }
  return set;
}

}  // namespace tensorkiln::compiler
