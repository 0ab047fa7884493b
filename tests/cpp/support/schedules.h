// Looking at what a function's main kernel becomes on a target, without running it.
#pragma once

#include <sstream>

#include "codegen/llvm/codegen.h"
#include "compiler/pipeline.h"
#include "schedule/cpu/schedule.h"

namespace tensorkiln::support {

/// The run-time kernel that does the most work.
inline schedule::LoopNest main_kernel(const expr::Function& function, const Target& target) {
  schedule::LoopNest heaviest;
  const auto size = [](const Dim& cost) { return evaluate(cost, [](const Atom&) { return 100; }); };
  const ir::Module module = compiler::optimise(function, target, {});
  for (const ir::Kernel* source : module.kernels()) {
    if (source->root().is_foldable()) continue;
    schedule::LoopNest kernel = schedule::schedule(*source, target);
    if (size(kernel.cost) >= size(heaviest.cost)) heaviest = std::move(kernel);
  }
  return heaviest;
}

/// With caches of fixed sizes, since a target otherwise takes this machine's.
inline std::vector<TemplateUse> templates_of(const expr::Function& function, const char* name = "avx2") {
  Target target = choose_target(name);
  target.l1_bytes = 32 << 10;
  target.l2_bytes = 512 << 10;
  return main_kernel(function, target).summary.templates;
}

inline int count_lines(const std::string& text, std::string_view first, std::string_view second = "") {
  std::istringstream lines(text);
  int count = 0;
  for (std::string line; std::getline(lines, line);) {
    count +=
        static_cast<int>(line.find(first) != std::string::npos && line.find(second) != std::string::npos);
  }
  return count;
}

/// Of the basic blocks that branch to themselves, the one that has that instruction most often, on such
/// vectors.
inline std::string inner_loop(const expr::Function& function, const char* target_name,
                              std::string_view mnemonic, std::string_view vector) {
  const Target target = choose_target(target_name);
  std::istringstream lines(codegen::generate(main_kernel(function, target), target, codegen::Form::assembly));
  const auto uses = [&](const std::string& text) { return count_lines(text, mnemonic, vector); };
  std::string best, label, block;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(".LBB")) {
      label = line.substr(0, line.find(':'));
      block.clear();
      continue;
    }
    block += line + "\n";
    if (!label.empty() && line.ends_with(label) && uses(block) > uses(best)) best = block;
  }
  return best;
}

}  // namespace tensorkiln::support
