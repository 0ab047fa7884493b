#include "passes/single_rows.h"

#include <algorithm>
#include <unordered_map>

#include "expr/traverse.h"
#include "ir/contraction.h"
#include "ir/estimate.h"
#include "passes/packing.h"

namespace tensorkiln::passes {
namespace {

using schedule::volume;

constexpr std::int64_t most_known_rows = 4;    // Such as the heads that share keys.
constexpr std::int64_t least_elements = 2048;  // In a matrix whose packing is worth more code to avoid.

struct Packing {
  Unit* unit;
  int readers = 0;
};
using Packings = std::unordered_map<const expr::TensorNode*, Packing>;

/// The symbols that count the product's rows, each with 1. Empty unless so few rows are left then, and so
/// large an operand, that packing would not pay.
Substitution single_row(const schedule::Contraction& form) {
  Substitution ones;
  for (const Dim& axis : form.rows) {
    if (const Atom* atom = as_atom(extent_of(axis)); atom != nullptr && atom->is_leaf())
      ones.emplace_back(extent_of(axis), 1);
  }
  const Dim rows = substitute(volume(form.rows), ones);
  const bool pays =
      rows.is_constant() && rows.value() <= most_known_rows &&
      size_hint(substitute(volume(form.columns) * volume(form.reduce->axes), ones)) >= least_elements;
  return pays ? ones : Substitution();
}

void add_shortcut(Unit& unit, const Packings& packings) {
  schedule::Shortcut shortcut{1, unit.group.stages};
  Substitution ones;
  std::vector<Unit*> skipped;
  for (schedule::Stage& stage : shortcut.stages) {
    const auto form =
        stage.unrolled.empty() ? schedule::match_contraction(stage.axes, stage.body) : std::nullopt;
    const auto plain = form ? schedule::as_plain_operand(form->column_operand) : std::nullopt;
    const auto packing = plain ? packings.find(plain->read->tensor.get()) : packings.end();
    if (packing == packings.end() || packing->second.readers > 1 || packing->second.unit->block != unit.block)
      continue;
    const Substitution its_ones = single_row(*form);
    if (its_ones.empty() || (!ones.empty() && its_ones != ones)) continue;
    ones = its_ones;
    stage.body =
        expr::replace(stage.body, plain->read, unpack(packing->second.unit->group.stages[0], plain->read));
    skipped.push_back(packing->second.unit);
  }
  if (skipped.empty()) return;

  for (const auto& [symbol, one] : ones) shortcut.condition = shortcut.condition * is_equal(symbol, one);
  for (schedule::Stage& stage : shortcut.stages) {
    for (Dim& axis : stage.axes) {
      if (std::ranges::count(ones, extent_of(axis), &Substitution::value_type::first) == 0) continue;
      stage.body = expr::substitute(stage.body, {{axis, 0}});
      axis = make_variable("i", 1);
    }
  }
  for (Unit* packing : skipped) packing->group.shortcut = {shortcut.condition, {}};
  unit.group.shortcut = std::move(shortcut);
}

}  // namespace

void add_single_row_shortcuts(std::span<Unit> units) {
  Packings packings;
  for (Unit& unit : units) {
    for (const schedule::Stage& stage : unit.group.stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) {
        if (const auto found = packings.find(read->tensor.get()); found != packings.end())
          ++found->second.readers;
      }
    }
    if (unit.is_packing && unit.block != constant_block)
      packings.emplace(unit.tensor().get(), Packing{&unit});
  }
  if (packings.empty()) return;
  for (Unit& unit : units) {
    if (!unit.group.halo) add_shortcut(unit, packings);
  }
}

}  // namespace tensorkiln::passes
