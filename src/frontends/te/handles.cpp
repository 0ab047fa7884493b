#include "frontends/te/handles.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "frontends/te/requirements.h"

namespace tensorkiln::te::detail {

PrimExpr Access::make(ExprState state) {
  PrimExpr e;
  e.state_ = std::make_shared<const ExprState>(std::move(state));
  return e;
}

Tensor Access::make(TensorState state) {
  Tensor tensor;
  if (state.value.defined()) tensor.state_ = std::make_shared<const TensorState>(std::move(state));
  return tensor;
}

const ExprState& state_of(const PrimExpr& e) {
  const ExprState* state = Access::get(e);
  if (state == nullptr) fail(ErrorKind::value, "a te::PrimExpr is undefined");
  // It throws the error for a read with too few indices.
  if (state->tensor.defined()) state->tensor(state->indices);
  return *state;
}

const TensorState& state_of(const Tensor& tensor) {
  if (!tensor.defined())
    fail(ErrorKind::value,
         "a te.Tensor is undefined, or was traced by tk.jit and is used after its function has returned");
  return *Access::get(tensor);
}

api::Needs needs_of(std::span<const PrimExpr> operands) {
  api::Needs needs;
  for (const PrimExpr& operand : operands) needs |= state_of(operand).needs;
  return needs;
}

PrimExpr derive(expr::PrimExpr value, std::span<const PrimExpr> operands, Typing typing) {
  return Access::make(ExprState{.value = std::move(value), .typing = typing, .needs = needs_of(operands)});
}

expr::PrimExpr settled(const PrimExpr& e) {
  const ExprState& state = state_of(e);
  if (state.typing != Typing::number) return state.value;
  if (is_complex(state.value.dtype())) return expr::cast(DType::complex64, state.value);
  if (is_float(state.value.dtype())) return expr::cast(DType::float32, state.value);
  const expr::PrimExpr narrow = expr::cast(DType::int32, state.value);
  return expr::cast(DType::int64, narrow).same_as(state.value) ? narrow : state.value;
}

std::string origin_for(const std::string& name) {
  return expr::OriginScope::current().empty() ? name : expr::OriginScope::current();
}

expr::Function collect(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  expr::Function function;
  api::Needs needs;
  for (const Tensor& input : inputs) {
    function.inputs.push_back({api::unwrap(input)});
    needs |= state_of(input).needs;
  }
  for (const Tensor& output : outputs) {
    function.outputs.push_back({output.name(), api::unwrap(output)});
    needs |= state_of(output).needs;
  }
  needs.add_to(function);
  return function;
}

}  // namespace tensorkiln::te::detail

namespace tensorkiln::api {

using te::detail::Access;
using te::detail::state_of;
using te::detail::TensorState;

const expr::Tensor& unwrap(const te::Tensor& tensor) { return state_of(tensor).value; }
const expr::PrimExpr& unwrap(const te::PrimExpr& e) { return state_of(e).value; }

te::Tensor wrap(expr::Tensor tensor) { return Access::make(TensorState{.value = std::move(tensor)}); }

te::Tensor as_tensor(const te::PrimExpr& e) {
  if (uses_index(e)) {
    fail(ErrorKind::type,
         "{} depends on an index, so it is not a tensor; use te's functions on it, inside te.compute",
         e.str());
  }
  return te::compute({}, [&] { return e; }, "element");
}

te::Tensors lower_with(std::span<const te::Tensor> inputs,
                       FunctionRef<graph::Tensors(const graph::Tensors&, graph::ShapeEnv&)> lowering) {
  te::detail::Requirements requirements;
  graph::Tensors tensors;
  std::string made_from;
  for (const te::Tensor& input : inputs) {
    tensors.push_back(input.defined() ? unwrap(input) : expr::Tensor());
    if (!input.defined()) continue;
    const TensorState& state = state_of(input);
    requirements.add(state.needs);
    if (made_from.empty() && !has_one_element(input))
      made_from = state.made_from.empty() ? input.name() : state.made_from;
  }
  return requirements.finish(lowering(tensors, requirements.sizes()), made_from);
}

bool has_one_element(const te::Tensor& tensor) {
  return std::ranges::all_of(unwrap(tensor).shape(), [](const Dim& size) { return size == 1; });
}

bool uses_index(const te::PrimExpr& e) { return !expr::free_variables(unwrap(e)).empty(); }

namespace {
thread_local int unrelated_sizes = 0;
}  // namespace

UnrelatedSizes::UnrelatedSizes() { ++unrelated_sizes; }
UnrelatedSizes::~UnrelatedSizes() { --unrelated_sizes; }
bool UnrelatedSizes::apply() { return unrelated_sizes > 0; }

std::optional<bool> is_same_symbol(const te::PrimExpr& a, const te::PrimExpr& b) {
  if (UnrelatedSizes::apply() && !a.same_as(b)) return std::nullopt;
  const auto is_symbol = [](const te::PrimExpr& e) {
    return state_of(e).typing == te::detail::Typing::index && !(is_in_formula() && uses_index(e));
  };
  if (!is_symbol(a) || !is_symbol(b)) return std::nullopt;
  // A custom operator is given sizes that its author did not name, and must not take two of them to differ.
  bool is_given = false;
  for (const te::PrimExpr* e : {&a, &b}) {
    expr::for_each_dim(unwrap(*e), [&](const Dim& dim) {
      for_each_atom(dim,
                    [&](const AtomPtr& atom) { is_given = is_given || (atom->is_leaf() && atom->id == 0); });
    });
  }
  return a.same_as(b) || !is_given ? std::optional(a.same_as(b)) : std::nullopt;
}

}  // namespace tensorkiln::api
