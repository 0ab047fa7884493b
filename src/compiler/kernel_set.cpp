#include "compiler/kernel_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <numeric>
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
using schedule::Economy;

/// A kernel of constants runs once. Unoptimised, it takes about a millisecond longer for each megabyte.
bool is_brief(const ir::Kernel& kernel, const Target& target) {
  constexpr std::int64_t most_bytes = 1 << 20;
  return target.isa == Isa::x86_64 && provably_le(kernel.bytes() + kernel.flops(), most_bytes);
}

bool has_product(const ir::Kernel& kernel) {
  return std::ranges::any_of(kernel.stages,
                             [](const ir::Stage& stage) { return stage.contraction() != nullptr; });
}

/// Roughly the milliseconds that compiling takes. It decides only the order.
std::size_t work_of(const ir::Kernel& kernel) {
  std::size_t work = 0;
  for (const ir::Stage& stage : kernel.stages)
    work += stage.attention() != nullptr     ? 30
            : stage.contraction() != nullptr ? 8
            : stage.body->has_reduce         ? 5
                                             : 2;
  return kernel.shortcut ? 2 * work : work;
}

std::string generate(const schedule::LoopNest& loops, const Target& target, Economy economy,
                     const std::string& heading) {
  const codegen::Effort effort =
      economy == Economy::short_code ? codegen::Effort::quick : codegen::Effort::full;
  dump("loops", heading, [&] { return to_string(loops); });
  dump("llvm", heading, [&] { return codegen::generate(loops, target, codegen::Form::llvm_ir); });
  dump("asm", heading, [&] { return codegen::generate(loops, target, codegen::Form::assembly, effort); });
  return codegen::generate(loops, target, codegen::Form::object, effort);
}

runtime::CodeImage link_kernels(std::span<KernelObject> kernels, const Target& target) {
  std::vector<std::string> objects;
  std::map<std::string, std::string> routines;
  objects.reserve(kernels.size());
  for (KernelObject& kernel : kernels) {
    objects.push_back(std::move(kernel.code));
    routines.insert(kernel.routines.begin(), kernel.routines.end());
  }
  codegen::Image image = codegen::link(objects, routines);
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

/// The distinct kernels of one module. Many threads may compile them at once.
class Batch {
 public:
  Batch(const ir::Module& module, const Target& target, const Settings& settings, bool runs_once)
      : target_(target),
        cache_(target, settings.cache &&
                           std::ranges::none_of(std::array{"loops", "llvm", "asm", "source"}, is_dumping)),
        runs_once_(runs_once),
        sources_(module.kernels()) {
    for (const ir::Kernel* source : sources_) {
      signatures_.push_back(signature_of(*source));
      if (numbers_.emplace(signatures_.back().key, distinct_.size()).second)
        distinct_.push_back(signatures_.size() - 1);
    }
    products_ = std::ranges::count_if(distinct_, [&](std::size_t i) { return has_product(*sources_[i]); });
    kernels_.resize(distinct_.size());
    order_.resize(distinct_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(),
                             [&](std::size_t i) { return work_of(*sources_[distinct_[i]]); });
  }

  std::int64_t size() const { return std::ssize(distinct_); }
  std::int64_t done() const { return done_; }

  /// The kernel at that place in the order.
  void compile(std::int64_t place) {
    const std::size_t number = order_[place];
    const ir::Kernel& source = *sources_[distinct_[number]];
    const Economy economy = economy_for(source);
    kernels_[number] = cache_.find_or_add(signatures_[distinct_[number]].key, economy, [&] {
      return compile(
          source, economy,
          fmt::format("{}: kernel {}", runs_once_ ? "preparing weights" : "compiling kernels", number));
    });
    ++done_;
  }

  /// When all are done.
  KernelSet finish() {
    KernelSet set;
    if (target_.device) {
      set.device_code = gather_device_code(kernels_, *target_.device);
    } else {
      set.code = link_kernels(kernels_, target_);
    }
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      const int number = numbers_.at(signatures_[i].key);
      set.calls.emplace(sources_[i],
                        make_call(*sources_[i], std::move(signatures_[i]), kernels_[number], number));
    }
    return set;
  }

 private:
  struct Routine {
    std::mutex compiling;
    std::string code;
  };

  Economy economy_for(const ir::Kernel& kernel) const {
    // A transformer has a few distinct products, and a convolutional network dozens.
    constexpr std::int64_t many_products = 16;
    if (runs_once_ && is_brief(kernel, target_)) return Economy::short_code;
    return products_ >= many_products && has_product(kernel) ? Economy::shared_loops : Economy::none;
  }

  KernelObject compile(const ir::Kernel& source, Economy economy, const std::string& heading) {
    if (target_.device) return compile_device_kernel(source, target_, heading);
    const schedule::LoopNest loops = schedule::schedule(source, target_, economy);
    KernelObject kernel{generate(loops, target_, economy, heading),
                        loops.symbols,
                        loops.chunks,
                        loops.scratch_bytes,
                        loops.cost,
                        source.flops(),
                        source.integer_ops(),
                        source.bytes(),
                        loops.summary};
    for (const auto& [name, routine] : loops.routines)
      kernel.routines.emplace_back(name, code_of(name, *routine));
    return kernel;
  }

  std::string code_of(const std::string& name, const schedule::LoopNest& loops) {
    Routine& routine = [&]() -> Routine& {
      const std::scoped_lock lock(routines_mutex_);
      return routines_[name];
    }();
    const std::scoped_lock lock(routine.compiling);
    const auto compile = [&] { return KernelObject{generate(loops, target_, Economy::none, name)}; };
    if (routine.code.empty())
      routine.code = cache_.find_or_add(to_string(loops), Economy::none, compile).code;
    return routine.code;
  }

  const Target& target_;
  KernelCache cache_;
  bool runs_once_;
  std::vector<const ir::Kernel*> sources_;
  std::vector<ir::Signature> signatures_;
  std::unordered_map<std::string, int> numbers_;
  std::vector<std::size_t> distinct_, order_;
  std::int64_t products_;  ///< How many of the distinct ones have a product.
  std::vector<KernelObject> kernels_;
  std::atomic<std::int64_t> done_ = 0;
  std::mutex routines_mutex_;
  std::map<std::string, Routine> routines_;
};

}  // namespace

KernelSet build_kernels(const ir::Module& module, const Target& target, const Settings& settings,
                        const Preparation& preparation) {
  Batch weights(preparation.module, preparation.target, settings, true),
      kernels(module, target, settings, false);
  const std::int64_t total = weights.size() + kernels.size();
  const int threads = settings.threads > 0 ? settings.threads : max_threads;
  const auto report = [&] {
    if (settings.progress && total > 0)
      settings.progress("compiling kernels", weights.done() + kernels.done(), total);
  };
  std::atomic<std::int64_t> next = 0;
  bool is_prepared = false;
  const auto start = std::chrono::steady_clock::now();
  // One thread prepares the weights only if, at the pace so far, the queue will last as long.
  const auto should_prepare = [&] {
    const std::int64_t done = weights.done() + kernels.done();
    const auto so_far = std::chrono::steady_clock::now() - start;
    return !is_prepared && weights.done() == weights.size() && preparation.duration &&
           so_far * (total - next) > *preparation.duration * done;
  };
  const SizeHints* const hints = SizeHintScope::current();
  run_chunks(total, threads, [&](std::int64_t, std::int64_t, int worker) {
    const SizeHintScope scope(hints);
    try {
      for (std::int64_t place = next++; place < total; place = next++) {
        place < weights.size() ? weights.compile(place) : kernels.compile(place - weights.size());
        if (worker != 0) continue;
        report();
        if (!should_prepare()) continue;
        is_prepared = true;
        preparation.finish(weights.finish(), true);
      }
    } catch (...) {
      next = total;
      throw;
    }
  });
  report();
  KernelSet set = kernels.finish();
  if (!is_prepared) preparation.finish(weights.finish(), false);
  return set;
}

}  // namespace tensorkiln::compiler
