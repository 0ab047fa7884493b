// Det, which a precompiled kernel computes in float64.
#include "expr/operation.h"
#include "ops/common.h"

namespace tensorkiln::ops {

void define_determinant(Table& table) {
  table.add({"Det", 11, "X -> Y"}, [](Call& call) {
    const expr::Tensor& x = float_input(call, 0, 2);
    call.shape_env.require_equal(x.shape()[x.rank() - 2], x.shape().back(), "the matrices are not square");
    const Shape batch(x.shape().begin(), x.shape().end() - 2);
    return cast_to(x.dtype(), expr::host_call({"determinant"}, {cast_to(DType::float64, x)},
                                              {{DType::float64, batch}})[0]);
  });
}

}  // namespace tensorkiln::ops
