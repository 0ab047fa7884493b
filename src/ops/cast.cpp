// Changing the element type.
#include "ops/cast.h"

#include "ops/onnx_dtype.h"

namespace tensorkiln::ops {
namespace {

expr::Tensor convert(Call& call, DType dtype) {
  const expr::Tensor& x = call.input(0);
  if (x.dtype() == dtype && !(dtype == DType::float8_e5m2 && call.flag("saturate", true))) return x;
  return map(x, [&](const PrimExpr& value) { return onnx_cast(call, dtype, value); }, "cast");
}

expr::Tensor reinterpret(Call& call) {
  const DType dtype = dtype_from_onnx(call.integer("to"));
  const auto element = [&](const PrimExpr& x) {
    const PrimExpr bits = x.dtype() == DType::bool_ ? cast(DType::uint8, x) : x;
    return dtype == DType::bool_ ? ne(bitcast(DType::uint8, bits), 0) : bitcast(dtype, bits);
  };
  return map(call.input(0), element, "bits");
}

}  // namespace

PrimExpr onnx_cast(const Call& call, DType dtype, const PrimExpr& x) {
  if (!is_float(dtype) || itemsize(dtype) > 1 || !call.flag("saturate", true)) return cast(dtype, x);
  const double largest = dtype == DType::float8_e4m3fn ? 448 : 57344;
  const PrimExpr wide = x.dtype() == DType::float64 ? x : cast(DType::float32, x);
  return cast(dtype, minimum(maximum(wide, -largest), largest));
}

void define_casts(Table& table) {
  // `round_mode` applies only to float8_e8m0fnu, which is refused as a type.
  table.add({"Cast", 6, "input -> output", "round_mode saturate to"},
            [](Call& call) { return convert(call, dtype_from_onnx(call.integer("to"))); });
  table.add({"CastLike", 15, "input target_type -> output", "round_mode saturate"},
            [](Call& call) { return convert(call, call.input(1).dtype()); });
  table.add({"BitCast", 26, "input -> output", "to"}, reinterpret);
}

}  // namespace tensorkiln::ops
