#include "autodiff/parts.h"

#include "base/error.h"
#include "expr/build.h"
#include "expr/traverse.h"

namespace tensorkiln::autodiff {

bool is_differentiable(DType dtype) { return is_float(dtype) || is_complex(dtype); }

PrimExpr Guarded::or_zero() const {
  return expr::if_then_else(guard, value, expr::make_constant(value.dtype(), 0));
}

PrimExpr always() { return expr::make_constant(DType::bool_, true); }

PrimExpr and_then(const PrimExpr& first, const PrimExpr& second) {
  if (!second->has_read && !expr::may_fail(second)) return first & second;
  return expr::if_then_else(first, second, ~always());
}

expr::Tensor zeros_like(const expr::Tensor& tensor) {
  return expr::compute(
      tensor.shape(), [&](const Indices&) { return expr::make_constant(tensor.dtype(), 0); }, "zeros");
}

expr::Tensor copy_of(const expr::Tensor& tensor) {
  const auto element = [&](const Indices& i) {
    return expr::intern(
        {.op = Op::read, .dtype = tensor.dtype(), .args = Exprs(i.begin(), i.end()), .tensor = tensor});
  };
  expr::TensorNode node = *expr::compute(tensor.shape(), element, tensor->name).get();
  std::get<expr::TensorNode::Computed>(node.kind).elements.clear();
  node.is_constant = false;
  return expr::make_tensor(std::move(node));
}

void refuse(std::string_view what) {
  const std::string& origin = expr::OriginScope::current();
  fail(ErrorKind::unsupported, "{} has no gradient{}", what,
       origin.empty() ? "" : fmt::format(" (in '{}')", origin));
}

}  // namespace tensorkiln::autodiff
