#include "compiler/weights.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/simplify.h"
#include "expr/traverse.h"
#include "passes/passes.h"

namespace tensorkiln::compiler {
namespace {

using expr::Op;
using expr::PrimExpr;

/// Unpacking anything smaller would cost more than keeping a copy does.
constexpr std::int64_t least_bytes = std::int64_t{16} << 10;

/// The values of the variables in `offset` at which it is `wanted`, if they are the digits of a number that
/// counts from 0 up to `count`.
std::optional<Substitution> solve(const Dim& offset, std::int64_t count, const Dim& wanted) {
  std::vector<std::pair<std::int64_t, Dim>> digits;
  for (const Term& term : terms(offset)) {
    const AtomPtr& factor = term.factors[0];
    if (term.factors.size() > 1 || factor->kind != AtomKind::variable || !factor->a.is_constant()) return {};
    digits.emplace_back(term.coefficient, to_dim(factor));
  }
  std::ranges::sort(digits, {}, &decltype(digits)::value_type::first);
  Substitution values;
  std::int64_t reached = 1;
  for (const auto& [stride, variable] : digits) {
    if (stride != reached || extent_of(variable).value() > count / reached) return {};
    values.emplace_back(variable, mod(floordiv(wanted, stride), extent_of(variable)));
    reached *= extent_of(variable).value();
  }
  return reached == count && constant_term(offset) == 0 ? std::optional(values) : std::nullopt;
}

/// Adds the weight that `read`, of the stage's tensor, runs over exactly once, if there is one.
void add_if_whole(const ir::Stage& stage, const PrimExpr& read, const Tensor& packed, HeldWeights& held) {
  if (!expr::is_provably_inside(read)) return;
  PrimExpr source = passes::unpack(stage, read);
  if (source.op() == Op::cast && expr::is_lossless_cast(source.arg(0).dtype(), source.dtype()))
    source = PrimExpr(source.arg(0));
  if (source.op() != Op::read || !source->tensor->is_data() || !expr::are_plain(source->args)) return;
  const expr::Tensor& weight = source->tensor;
  if (weight->data().nbytes() < least_bytes || held.contains(weight->data().raw_data())) return;

  std::vector<Dim> axes;
  for (const Dim& extent : weight.shape()) axes.push_back(make_variable("i", extent));
  const auto values =
      solve(expr::offset_of(source)->index, weight->data().numel(), flatten_index(axes, weight.shape()));
  if (!values) return;
  const PrimExpr element = expr::substitute(expr::constant(packed, weight->name)(read->args), *values);
  const auto is_axis = [&](const Dim& variable) { return std::ranges::count(axes, variable) > 0; };
  if (!std::ranges::all_of(expr::free_variables(element), is_axis)) return;
  const expr::Tensor unpacked = expr::compute_over(axes, expr::cast(weight.dtype(), element), weight->name);
  if (unpacked->is_constant) held.emplace(weight->data().raw_data(), unpacked);
}

}  // namespace

HeldWeights find_held_weights(const ir::Module& folded, const ir::Module& code,
                              const ConstantValues& values) {
  HeldWeights held;
  for (const auto& [tensor, value] : values) {
    if (tensor->is_data()) held.emplace(tensor->data().raw_data(), expr::constant(value, tensor->name));
  }
  std::unordered_map<const expr::TensorNode*, const ir::Stage*> makers;
  for (const ir::Kernel* kernel : folded.kernels()) {
    const ir::Stage& stage = kernel->root();
    const auto value = values.find(stage.tensor.get());
    if (value == values.end() || value->second.nbytes() < least_bytes) continue;
    makers.emplace(value->first, &stage);
    add_if_whole(stage, stage.tensor(stage.axes), value->second, held);
  }
  // Panels are padded, so it is their reader's indices that run over the weight and nothing else.
  for (const ir::Kernel* kernel : code.kernels()) {
    for (const ir::Stage& stage : kernel->stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) {
        const auto maker = makers.find(read->tensor.get());
        if (maker != makers.end()) add_if_whole(*maker->second, read, values.at(maker->first), held);
      }
    }
  }
  return held;
}

}  // namespace tensorkiln::compiler
