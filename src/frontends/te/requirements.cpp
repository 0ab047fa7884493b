#include "frontends/te/requirements.h"

#include "base/error.h"
#include "expr/compute.h"
#include "expr/read_checks.h"

namespace tensorkiln::te::detail {

Requirements::Requirements() : sizes_(function_) { sizes_.makes_unique_symbols = true; }

Dim Requirements::value_of(const PrimExpr& e, const std::string& what) {
  const ExprState& state = state_of(e);
  if (!is_integer(state.value.dtype())) {
    fail(ErrorKind::type, "{} must be an integer, but {} is {}; cast it with astype", what, e.str(),
         dtype_name(e.dtype()));
  }
  if (api::uses_index(e)) fail(ErrorKind::value, "{} cannot depend on an index, but is {}", what, e.str());
  add(state.needs);
  return sizes_.value(checked({}, state.value, what));
}

Shape Requirements::shape_of(const Exprs& sizes, const std::string& owner) {
  Shape shape;
  for (const PrimExpr& given : sizes) {
    const std::string what = fmt::format("the size of axis {} of '{}'", shape.size(), owner);
    const Dim& size = shape.emplace_back(value_of(given, what));
    sizes_.require({is_less_equal(0, size), {what + " is ", size, std::string(", which is negative")}});
  }
  return shape;
}

expr::Tensor Requirements::checked_tensor(std::vector<Dim> axes, const expr::PrimExpr& body,
                                          const std::string& name) {
  std::vector<Guard> guards;
  const expr::PrimExpr safe = expr::check_reads(axes, body, name, guards);
  expr::Tensor tensor = expr::compute_over(std::move(axes), safe, name);
  // A negative size is reported before the reads that it would upset.
  add(api::Needs(std::exchange(function_, {})));
  add(api::Needs(std::move(guards), tensor));
  return tensor;
}

expr::PrimExpr Requirements::checked(std::span<const Dim> axes, const expr::PrimExpr& body,
                                     const std::string& owner) {
  return expr::check_reads(axes, body, owner, function_.guards);
}

api::Needs Requirements::finish() { return inherited_ |= api::Needs(std::move(function_)); }

Tensors Requirements::finish(const graph::Tensors& tensors, const std::string& made_from) {
  const api::Needs needs = finish();
  Tensors handles;
  for (const expr::Tensor& tensor : tensors)
    handles.push_back(Access::make(TensorState{tensor, needs, made_from}));
  return handles;
}

}  // namespace tensorkiln::te::detail
