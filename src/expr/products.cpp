#include "expr/products.h"

#include <algorithm>

#include "expr/compute.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "tensor/attribute.h"

namespace tensorkiln::expr {

constexpr std::string_view kernel_name = "running_products";

Normalised product_in_range(const PrimExpr& factor, const std::vector<Dim>& variables,
                            const std::vector<Dim>& reduced) {
  const DType dtype = factor.dtype();
  const Dim &cut = reduced.back(), length = extent_of(cut);
  const std::int64_t size = most_mantissas(dtype);
  const Dim block = reduce_axis(ceildiv(length, size));
  const auto by_block = [&](std::vector<Dim> axes) {
    std::ranges::replace(axes, cut, block);
    return axes;
  };
  const auto of_blocks = [&](auto fold, PrimExpr Normalised::* part, int identity, const char* name) {
    const Dim k = reduce_axis(min(length, size)), at = block * size + k;
    const PrimExpr term = normalise(substitute(factor, {{cut, at}})).*part;
    const std::vector<Dim> axes = by_block(variables);
    return over(axes, fold(if_then_else(lt(at, length), term, identity), {k}), name)(axes);
  };
  const auto tuple = [](const PrimExpr& value, const PrimExpr& scale) {
    const auto [mantissa, exponent] = normalise(value);
    return Exprs{mantissa, cast(DType::int64, exponent) + cast(DType::int64, scale)};
  };
  const PrimExpr mantissas = of_blocks(prod, &Normalised::mantissa, 1, "mantissas"),
                 exponents = of_blocks(sum, &Normalised::exponent, 0, "exponents");
  const Exprs total = reduce(tuple(mantissas, exponents), by_block(reduced),
                             {make_constant(dtype, 1), make_constant(DType::int64, 0)},
                             [&](const Exprs& a, const Exprs& b) { return tuple(a[0] * b[0], a[1] + b[1]); });
  return {total[0], total[1]};
}

Tensor RunningProducts::call() const {
  Tensors operands = prefixed(factors, directions);
  for (const Tensor& optional : {weights, groups}) {
    if (optional.defined()) operands.push_back(optional);
  }
  return host_call({std::string(kernel_name), {{"transposed", weights.defined()}}}, std::move(operands),
                   {{factors.dtype(), factors.shape()}})[0];
}

RunningProducts RunningProducts::of_each(FunctionRef<Tensor(const Tensor&)> convert) const {
  RunningProducts result = *this;
  for (Tensor& direction : result.directions) direction = convert(direction);
  for (Tensor* tensor : {&result.factors, &result.weights, &result.groups}) {
    if (tensor->defined()) *tensor = convert(*tensor);
  }
  return result;
}

std::optional<RunningProducts> RunningProducts::of(const Tensor& result) {
  const Operation* operation = result->operation();
  const HostCall* call = operation != nullptr ? std::get_if<HostCall>(&operation->action) : nullptr;
  if (call == nullptr || call->name != kernel_name) return std::nullopt;
  const Tensors& operands = operation->operands;
  RunningProducts products{operands.at(0), Tensors(operands.begin() + 1, operands.end())};
  const auto take_last = [&] {
    Tensor last = products.directions.at(products.directions.size() - 1);
    products.directions.pop_back();
    return last;
  };
  if (operands.back().dtype() == DType::int64) products.groups = take_last();
  if (required_attribute<std::int64_t>(call->attributes, "transposed") != 0) products.weights = take_last();
  return products;
}

}  // namespace tensorkiln::expr
