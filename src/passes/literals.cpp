#include <map>
#include <set>
#include <unordered_map>

#include "expr/compute.h"
#include "expr/traverse.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

/// LLVM makes a little more of a literal than of a load, so a few variants are worth their 5 to 50 ms each.
constexpr std::size_t most_variants = 8;

struct Member {
  Kernel* kernel;
  Exprs literals;  ///< In the order of a walk, which is the same for kernels that are alike.
};

/// Adds the member's literals, and gives a hash of the rest. A collision only makes a needless table.
std::uint64_t take_apart(Member& member) {
  std::uint64_t hash = 0;
  const auto mix = [&](std::uint64_t value) { hash = (hash ^ value ^ hash >> 32) * 0x9e3779b97f4a7c15ULL; };
  for (const Stage& stage : member.kernel->stages) {
    for (const Dim& size : stage.tensor.shape()) mix(size.is_constant() ? size.value() : -1);
    expr::visit(stage.body, [&](const PrimExpr& e) {
      mix(static_cast<std::uint64_t>(e.op()) << 8 | static_cast<std::uint64_t>(e.dtype()));
      for (const Dim& axis : e->axes) mix(hash_of(extent_of(axis)));
      if (e.op() == Op::constant && is_float(e.dtype())) member.literals.push_back(e);
      return e.op() != Op::reduce;
    });
  }
  return hash;
}

void tabulate(Kernel& kernel, const Exprs& literals, expr::TensorMap<Tensor>& tables) {
  std::map<DType, Exprs> by_dtype;
  for (const PrimExpr& literal : literals) by_dtype[literal.dtype()].push_back(literal);
  std::unordered_map<const expr::ExprNode*, PrimExpr> reads;
  for (const auto& [dtype, entries] : by_dtype) {
    // The tensor has no data of its own, or a read of it would become the literal again.
    const expr::Tensor table = expr::make_tensor(
        {.name = "literals", .dtype = dtype, .shape = {entries.size()}, .is_constant = true});
    const Tensor& values = tables[table.get()] = empty({std::ssize(entries)}, dtype);
    for (std::int64_t i = 0; i < std::ssize(entries); ++i) {
      expr::as_constant(entries[i])
          ->store(static_cast<std::byte*>(values.mutable_raw_data()) + i * itemsize(dtype));
      reads.emplace(entries[i].get(), table(i));
    }
  }
  for (Stage& stage : kernel.stages) {
    stage.body = expr::replace(stage.body, [&](const PrimExpr& e) {
      const auto read = reads.find(e.get());
      return read != reads.end() ? read->second : e.op() == Op::reduce ? e : PrimExpr();
    });
  }
}

void tabulate_if_varied(std::span<const Member> family, expr::TensorMap<Tensor>& tables) {
  const Exprs& first = family[0].literals;
  std::vector<bool> varies(first.size());
  std::set<std::vector<std::uint64_t>> variants;
  for (const Member& member : family) {
    std::vector<std::uint64_t> bits;
    for (std::size_t k = 0; k < first.size(); ++k) {
      bits.push_back(member.literals[k]->bits);
      if (!member.literals[k].same_as(first[k])) varies[k] = true;
    }
    if (variants.size() <= most_variants) variants.insert(std::move(bits));
  }
  if (variants.size() <= most_variants) return;
  for (const Member& member : family) {
    Exprs varying;
    for (std::size_t k = 0; k < first.size(); ++k) {
      if (varies[k]) varying.push_back(member.literals[k]);
    }
    tabulate(*member.kernel, varying, tables);
  }
}

}  // namespace

void tabulate_literals(Module& module, const Target&) {
  std::map<std::pair<std::uint64_t, std::size_t>, std::vector<Member>> families;
  for (Kernel* kernel : module.kernels()) {
    if (kernel->root().is_foldable() || kernel->root().block == constant_block) continue;
    Member member{kernel, {}};
    const std::uint64_t hash = take_apart(member);
    const std::size_t count = member.literals.size();
    if (count > 0) families[{hash, count}].push_back(std::move(member));
  }
  for (const auto& [key, family] : families) tabulate_if_varied(family, module.tables);
}

}  // namespace tensorkiln::passes
