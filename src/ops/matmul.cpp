// Matrix products, and the determinant.

#include <cmath>

#include "expr/operation.h"
#include "ops/common.h"
#include "ops/contraction.h"
#include "ops/views.h"

namespace tensorkiln::ops {

PrimExpr sum_of_products(const PrimExpr& a, const PrimExpr& b, const std::vector<Dim>& axes) {
  const auto wide = [](const PrimExpr& x) {
    return is_integer(x.dtype()) && itemsize(x.dtype()) < 4 ? cast(DType::int32, x) : widen(x);
  };
  return sum(wide(a) * wide(b), axes);
}

expr::Tensor add_bias(Call& call, const expr::Tensor& sums, std::size_t bias, int axis, DType dtype) {
  if (!call.has_input(bias)) return cast_to(dtype, sums);
  const expr::Tensor& terms = input_of_shape(call, bias, Shape{sums.shape()[axis]});
  const auto element = [&](const Indices& i) {
    return cast(dtype, sums(i) + cast(sums.dtype(), terms(i[axis])));
  };
  return expr::compute(sums.shape(), element, "y");
}

expr::Tensor matmul(Call& call, const expr::Tensor& a, const expr::Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0) fail(ErrorKind::value, "an operand is a scalar");
  // A vector has no axis of rows or of columns, and so gives the result none.
  const std::size_t rows = a.rank() > 1 ? 1 : 0, columns = b.rank() > 1 ? 1 : 0;
  const Dims a_shape = a.shape(), b_shape = b.shape();
  const Dims a_batch = a_shape.first(a.rank() - 1 - rows), b_batch = b_shape.first(b.rank() - 1 - columns);
  const Dim depth =
      call.shape_env.require_equal(a_shape.back(), b_shape[b_batch.size()], "inner dimensions differ");
  const Shape batch = broadcast_shapes(call, a_batch, b_batch);
  const auto element = [&](const Indices& all) {
    const Dims i = all;
    const Indices k = {expr::reduce_axis(depth)};
    return sum_of_products(
        a(joined(broadcast_indices(call, a_batch, batch, i), i.subspan(batch.size(), rows), k)),
        b(joined(broadcast_indices(call, b_batch, batch, i), k, i.last(columns))), k);
  };
  return expr::compute(joined(batch, a_shape.subspan(a_batch.size(), rows), b_shape.last(columns)), element,
                       "product");
}

namespace {

expr::Tensor gemm(Call& call) {
  const DType dtype = shared_dtype(call);
  const auto oriented = [&](const expr::Tensor& x, std::string_view attribute) {
    return call.flag(attribute) && x.rank() >= 2 ? transpose_matrices(x) : x;
  };
  const expr::Tensor& a = call.version() < 29 ? input_of_rank(call, 0, 2) : call.input(0);
  const expr::Tensor product =
      matmul(call, oriented(a, "transA"), oriented(input_of_rank(call, 1, 2), "transB"));
  const double alpha = call.real("alpha", 1), beta = call.has_input(2) ? call.real("beta", 1) : 0;
  if (alpha == 1 && beta == 0) return cast_to(dtype, product);

  const bool fractional = alpha != std::trunc(alpha) || beta != std::trunc(beta);
  const DType wide = is_integer(dtype) && fractional ? DType::float64 : product.dtype();
  const auto scaled = [&](const PrimExpr& x, double factor) {
    return cast(wide, x) * expr::make_constant(wide, factor);
  };
  const auto element = [&](const Indices& i) {
    if (beta == 0) return cast(dtype, scaled(product(i), alpha));
    const PrimExpr c = read_broadcast(call, input_broadcast_to(call, 2, product.shape()), product.shape(), i);
    return cast(dtype, scaled(product(i), alpha) + scaled(c, beta));
  };
  return expr::compute(product.shape(), element, "y");
}

/// As in a mixture of experts: multiplies each token by the matrices of the groups that it selects.
expr::Tensor grouped_matmul(Call& call) {
  const DType dtype = shared_dtype(call, 0, 2);
  const expr::Tensor &x = input_of_rank(call, 0, 2), &given = input_of_rank(call, 1, 3),
                     &groups = input_of_rank(call, 2, 2);
  const expr::Tensor w = call.flag("transB") ? transpose_matrices(given) : given;
  const Dim depth = call.shape_env.require_equal(x.shape()[1], w.shape()[1], "inner dimensions differ");
  const Dim tokens =
      call.shape_env.require_equal(x.shape()[0], groups.shape()[0], "the numbers of tokens differ");
  const auto group = [&](const Indices& i) {
    return checked_index(groups(i[0], i[1]), w.shape()[0], "axis 0 of weights");
  };
  const auto dot = [&](const Indices& i) {
    const Dim k = expr::reduce_axis(depth);
    return sum_of_products(x(i[0], k), w(group(i), k, i[2]), {k});
  };
  const expr::Tensor product = expr::compute({tokens, groups.shape()[1], w.shape()[2]}, dot, "product");
  if (!call.has_input(3)) return cast_to(dtype, product);
  const expr::Tensor& bias = input_of_shape(call, 3, Shape{w.shape()[0], w.shape()[2]});
  return expr::compute(
      product.shape(),
      [&](const Indices& i) { return cast(dtype, product(i) + widen(bias(group(i), i[2]))); }, "y");
}

}  // namespace

void define_matmuls(Table& table) {
  table.add({"GroupedMatMul", 29, "input weights group_indices bias? -> output", "transB"}, grouped_matmul);
  table.add({"MatMul", 1, "A B -> Y"}, [](Call& call) {
    const DType dtype = shared_dtype(call);
    return cast_to(dtype, matmul(call, call.input(0), call.input(1)));
  });
  table.add({"Gemm", 1, "A B C? -> Y", "alpha beta broadcast transA transB"}, gemm);
  // A precompiled kernel computes it, in float64.
  table.add({"Det", 11, "X -> Y"}, [](Call& call) {
    const expr::Tensor& x = float_input(call, 0, 2);
    call.shape_env.require_equal(x.shape()[x.rank() - 2], x.shape().back(), "the matrices are not square");
    const Shape batch(x.shape().begin(), x.shape().end() - 2);
    return cast_to(x.dtype(), expr::host_call({"determinant"}, {cast_to(DType::float64, x)},
                                              {{DType::float64, batch}})[0]);
  });
}

}  // namespace tensorkiln::ops
