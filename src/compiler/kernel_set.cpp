#include "compiler/kernel_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <unordered_map>

#include "codegen/linker.h"
#include "codegen/llvm/codegen.h"
#include "compiler/device_kernels.h"
#include "compiler/diagnostics.h"
#include "compiler/kernel_cache.h"

#include "os/thread_pool.h"
#include "schedule/cpu/schedule.h"

namespace tensorkiln::compiler {
namespace {

using runtime::KernelObject;

/// A kernel of constants runs once. Unoptimised, it takes about a millisecond longer for each megabyte.
codegen::Effort effort_for(const ir::Kernel& kernel, const Target& target, bool runs_once) {
  constexpr std::int64_t most_bytes = 1 << 20;
  const bool is_short =
      runs_once && target.isa == Isa::x86_64 && provably_le(kernel.bytes() + kernel.flops(), most_bytes);
  return is_short ? codegen::Effort::quick : codegen::Effort::full;
}

KernelObject compile_kernel(const ir::Kernel& source, const Target& target, codegen::Effort effort,
                            const std::string& heading) {
  if (target.device) return compile_device_kernel(source, target, heading);
  const schedule::LoopNest kernel = schedule::schedule(source, target);
  dump("loops", heading, [&] { return to_string(kernel); });
  dump("llvm", heading, [&] { return codegen::generate(kernel, target, codegen::Form::llvm_ir); });
  dump("asm", heading, [&] { return codegen::generate(kernel, target, codegen::Form::assembly, effort); });
  return {codegen::generate(kernel, target, codegen::Form::object, effort),
          kernel.symbols,
          kernel.chunks,
          kernel.scratch_bytes,
          kernel.cost,
          source.flops(),
          source.integer_ops(),
          source.bytes(),
          kernel.summary};
}

runtime::CodeImage link_kernels(std::span<KernelObject> kernels, const Target& target) {
  std::vector<std::string> objects;
  objects.reserve(kernels.size());
  for (KernelObject& kernel : kernels) objects.push_back(std::move(kernel.code));
  codegen::Image image = codegen::link(objects);
  runtime::CodeImage code{target.name, std::move(image.bytes), std::move(image.entries), {}};
  for (const auto& [name, slot] : image.imports) code.imports.push_back({name, slot});
  return code;
}

Call make_call(const ir::Kernel& source, ir::Signature signature, const KernelObject& kernel, int number) {
  // The kernel is written in the symbols of the first one that had its structure.
  Substitution symbols;
  for (std::size_t i = 0; i < kernel.symbols.size(); ++i)
    symbols.emplace_back(kernel.symbols[i], signature.symbols[i]);
  signature.tensors.resize(signature.tensors.size() - source.output_count());
  return {std::move(signature.tensors),
          {.kernel = number,
           .dims = std::move(signature.symbols),
           .chunks = substitute(kernel.chunks, symbols),
           .scratch_bytes = substitute(kernel.scratch_bytes, symbols),
           .cost = substitute(kernel.cost, symbols),
           .checks = std::move(signature.checks),
           .origins = source.origins(),
           .flops = substitute(kernel.flops, symbols),
           .integer_ops = substitute(kernel.integer_ops, symbols),
           .bytes = substitute(kernel.bytes, symbols),
           .flushes_subnormals = source.flushes_subnormals},
          kernel.summary};
}

}  // namespace

KernelSet build_kernels(const ir::Module& module, const Target& target, const Settings& settings,
                        std::string_view phase, bool runs_once) {
  const std::vector<const ir::Kernel*> sources = module.kernels();
  std::vector<ir::Signature> signatures;
  std::unordered_map<std::string, int> numbers;
  std::vector<std::size_t> distinct;
  for (const ir::Kernel* source : sources) {
    signatures.push_back(signature_of(*source));
    if (numbers.emplace(signatures.back().key, distinct.size()).second)
      distinct.push_back(signatures.size() - 1);
  }

  const auto total = std::ssize(distinct);
  const KernelCache cache(
      target,
      settings.cache && std::ranges::none_of(std::array{"loops", "llvm", "asm", "source"}, is_dumping));
  std::vector<KernelObject> kernels(total);
  std::atomic<std::int64_t> done = 0;
  const SizeHints* const hints = SizeHintScope::current();
  run_chunks(total, settings.threads > 0 ? settings.threads : max_threads,
             [&](std::int64_t first, std::int64_t last, int worker) {
               const SizeHintScope scope(hints);
               for (std::int64_t i = first; i < last; ++i) {
                 const codegen::Effort effort = effort_for(*sources[distinct[i]], target, runs_once);
                 kernels[i] = cache.find_or_add(signatures[distinct[i]], effort, [&] {
                   return compile_kernel(*sources[distinct[i]], target, effort,
                                         fmt::format("{}: kernel {}", phase, i));
                 });
                 ++done;
                 if (worker == 0 && settings.progress) settings.progress(phase, done, total);
               }
             });
  if (settings.progress && total > 0) settings.progress(phase, total, total);

  KernelSet set;
  if (target.device) {
    set.device_code = gather_device_code(kernels, *target.device);
  } else {
    set.code = link_kernels(kernels, target);
  }
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const int number = numbers.at(signatures[i].key);
    set.calls.emplace(sources[i], make_call(*sources[i], std::move(signatures[i]), kernels[number], number));
  }
  return set;
}

}  // namespace tensorkiln::compiler
