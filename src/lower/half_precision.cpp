#include "lower/half_precision.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::graph {
namespace {

using expr::Op;
using expr::PrimExpr;

bool has_half_type(const expr::Tensor& x) { return x.defined() && !x->aggregate() && is_half(x.dtype()); }

expr::Tensor converted(const expr::Tensor& x, DType dtype) {
  return expr::compute(x.shape(), [&](const expr::Indices& i) { return expr::cast(dtype, x(i)); }, x->name);
}

/// Whether the operands must keep their declared types: true for subgraphs, sequences and a user's operators.
bool has_fixed_types(const Operator& op, const Tensors& results) {
  const auto is_graph = [](const auto& attribute) {
    return attribute.second.template get_if<std::shared_ptr<const Graph>>() != nullptr;
  };
  return op.definition->source != Definition::Source::built_in ||
         std::ranges::any_of(op.attributes, is_graph) ||
         std::ranges::any_of(results, [](const expr::Tensor& x) { return x.defined() && x->aggregate(); });
}

/// If `result` only moves data, the operands that it copies from. Empty if it does any half-precision
/// arithmetic.
Tensors copied_operands(const expr::Tensor& result, std::span<const Value> operands) {
  std::uint64_t newest = 0;
  for (const Value& operand : operands)
    newest = std::max(newest, operand.declared.defined() ? operand.declared->serial : 0);
  const auto is_operand = [&](const expr::Tensor& x) { return x->serial <= newest; };
  Tensors sources;
  bool copies = true;
  for (const expr::Tensor& x : expr::topological_order({&result, 1}, is_operand)) {
    if (!has_half_type(x)) continue;
    if (is_operand(x)) {
      sources.push_back(x);
      continue;
    }
    if (!x->is_computed()) return {};
    expr::visit(x->body(), [&](const PrimExpr& e) {
      const bool chooses = e.op() == Op::if_then_else || e.op() == Op::select;
      copies = copies && (chooses || e.op() == Op::read || e.op() == Op::constant || !is_half(e.dtype()));
      return chooses;
    });
  }
  return copies ? sources : Tensors();
}

/// Whether `op` writes into a graph input to give a graph output, as with a key-value cache. That stays in
/// half precision, so that its readers use the caller's memory, and see the same rounded values as a later
/// run.
bool updates_cache(const Graph& graph, const Operator& op, std::span<const Value> operands,
                   const Tensors& results) {
  for (std::size_t i = 0; i < std::min(results.size(), op.outputs.size()); ++i) {
    const expr::Tensor& result = results[i];
    if (!has_half_type(result) || !result->is_computed() || result->body().op() != Op::if_then_else) continue;
    const auto is_input = [](const expr::Tensor& source) { return source->is_placeholder(); };
    if (std::ranges::any_of(copied_operands(result, operands), is_input) &&
        std::ranges::count(graph.outputs, op.outputs[i].name) > 0) {
      return true;
    }
  }
  return false;
}

bool may_round(const Graph& graph, const Operator& op, std::span<const Value> operands,
               const Tensors& results) {
  if (std::ranges::none_of(operands, has_half_type, &Value::declared) || has_fixed_types(op, results) ||
      updates_cache(graph, op, operands, results)) {
    return false;
  }
  if (std::ranges::any_of(operands, &expr::Tensor::defined, &Value::unrounded)) return true;
  // Weights that are only rearranged or looked up stay narrow.
  return std::ranges::any_of(results, [&](const expr::Tensor& result) {
    return has_half_type(result) && copied_operands(result, operands).empty();
  });
}

}  // namespace

std::vector<Value> as_values(const Tensors& declared) {
  std::vector<Value> values;
  for (const expr::Tensor& tensor : declared) values.push_back({tensor});
  return values;
}

std::vector<Value> without_rounding(const Graph& graph, const Operator& op, std::span<const Value> operands,
                                    const Tensors& declared, FunctionRef<Tensors(const Tensors&)> compute) {
  std::vector<Value> results = as_values(declared);
  if (!may_round(graph, op, operands, declared)) return results;

  Tensors wide;
  for (const auto& [operand, unrounded] : operands) {
    const bool widens = has_half_type(operand) && wide.size() != op.definition->typed_input;
    wide.push_back(!widens ? operand : unrounded.defined() ? unrounded : converted(operand, DType::float32));
  }
  wide = compute(wide);
  for (std::size_t i = 0; i < results.size(); ++i) {
    // A result whose type an attribute names, as that of a Cast, is still rounded.
    const bool is_wider = has_half_type(declared[i]) && wide[i].dtype() != declared[i].dtype();
    results[i] = is_wider ? Value{converted(wide[i], declared[i].dtype()), wide[i]} : Value{wide[i]};
  }
  return results;
}

}  // namespace tensorkiln::graph
