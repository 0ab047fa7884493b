#include <algorithm>

#include "expr/traverse.h"
#include "ir/estimate.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

constexpr std::int64_t most_known_rows = 4;    // Such as the heads that share keys.
constexpr std::int64_t least_elements = 2048;  // In a matrix whose packing is worth more code to avoid.

struct Packer {
  Kernel* kernel;
  int readers = 0;
};
using Packers = expr::TensorMap<Packer>;

/// The symbols that are the extents of these axes, each with 1.
Substitution ones_for(const Axes& axes) {
  Substitution ones;
  for (const Dim& axis : axes) {
    if (const Atom* atom = as_atom(extent_of(axis)); atom != nullptr && atom->is_leaf())
      ones.emplace_back(extent_of(axis), 1);
  }
  return ones;
}

/// Sizes at which packing would not pay: a few rows beside a large operand, or else one column, whose panel
/// would be nearly all padding. Empty if there are none.
Substitution single_row_or_column(const Contraction& form) {
  Substitution ones = ones_for(form.rows);
  const Dim rows = substitute(volume(form.rows), ones);
  if (!ones.empty() && rows.is_constant() && rows.value() <= most_known_rows &&
      size_hint(substitute(volume(form.columns) * volume(form.reduce->axes), ones)) >= least_elements) {
    return ones;
  }
  ones = ones_for(form.columns);
  return substitute(volume(form.columns), ones) == 1 ? ones : Substitution();
}

void add_shortcut(Kernel& kernel, const Packers& packers) {
  Shortcut shortcut{1, kernel.stages};
  Substitution ones;
  std::vector<Kernel*> skipped;
  for (Stage& stage : shortcut.stages) {
    const Contraction* form = stage.contraction();
    const auto plain = form != nullptr ? as_plain_operand(form->b.value) : std::nullopt;
    const auto found = plain ? packers.find(plain->read->tensor.get()) : packers.end();
    if (found == packers.end()) continue;
    const auto& [packer, readers] = found->second;
    const Substitution its_ones = single_row_or_column(*form);
    if (readers > 1 || packer->root().block != stage.block || its_ones.empty() ||
        (!ones.empty() && its_ones != ones)) {
      continue;
    }
    ones = its_ones;
    stage.body = expr::replace(stage.body, plain->read, unpack(packer->root(), plain->read));
    stage.form = Generic();
    skipped.push_back(packer);
  }
  if (skipped.empty()) return;

  for (const auto& [symbol, one] : ones) shortcut.condition = shortcut.condition * is_equal(symbol, one);
  for (Stage& stage : shortcut.stages) {
    for (const Dim& axis : Axes(stage.axes)) {
      if (std::ranges::count(ones, extent_of(axis), &Substitution::value_type::first) > 0)
        stage.replace_axis(axis, make_variable("i", 1), 0);
    }
  }
  for (Kernel* packer : skipped) packer->shortcut = {shortcut.condition, {}};
  kernel.shortcut = std::move(shortcut);
}

}  // namespace

void add_single_row_shortcuts(Module& module, const Target&) {
  const std::vector<Kernel*> kernels = module.kernels();
  Packers packers;
  for (Kernel* kernel : kernels) {
    for (const Stage& stage : kernel->stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) {
        if (const auto found = packers.find(read->tensor.get()); found != packers.end())
          ++found->second.readers;
      }
    }
    if (const Stage& root = kernel->root(); root.is_packing && !root.is_foldable())
      packers.emplace(root.tensor.get(), Packer{kernel});
  }
  if (packers.empty()) return;
  for (Kernel* kernel : kernels) {
    const auto* rows = std::get_if<RowTiling>(&kernel->tiling);
    if (rows == nullptr || !rows->halo) add_shortcut(*kernel, packers);
  }
}

}  // namespace tensorkiln::passes
