// Functions that make a tensor from a few numbers. It is traced if one of those is, as a symbolic size is.
#include <algorithm>
#include <cmath>

#include "expr/complex.h"
#include "frontends/array/common.h"
#include "tensor/scalar_cast.h"

namespace tensorkiln::array {
namespace {

__extension__ using Wide = __int128;

void require_numbers(const Request& request) {
  if (std::ranges::any_of(request.operands, [](const Operand& x) { return rank_of(x) > 0; }))
    fail(ErrorKind::type, "each argument must be one number");
}

/// The values are in order, so then all do.
void check_ends_fit(const Request& request, const Tensor& values) {
  if (values.numel() == 0) return;
  const Tensor cell = empty({}, request.dtype(values.dtype()));
  for (const int end : {0, -1})
    cast_element_checked(values.dtype(), values.select(0, end).raw_data(), cell.dtype(),
                         cell.mutable_raw_data());
}

Operands full(Request& request) {
  const DType dtype = request.dtype(dtype_of_operand(request.operands[0]));
  Operand value = request.operands[0];
  settle(std::span(&value, 1), dtype);
  value = cast(value, dtype);
  if (value.is_traced() || !std::ranges::all_of(request.sizes, &Dim::is_constant))
    return {invoke("broadcast_to", {value}, {}, request.sizes)};
  const Tensor result = empty(integers_of(request.sizes), dtype, request.device());
  result.copy_from(value.tensor());
  return {result};
}

// Ranges. One with data is written by a plain loop, so that making a first tensor compiles nothing.

template <typename T>
Tensor progression(double count, T start, T step) {
  if (!(count < 0x1p62)) fail(ErrorKind::value, "it would have {} elements", count);
  Tensor result = empty({static_cast<std::int64_t>(std::max(count, 0.0))}, dtype_of<T>);
  T* const values = result.data<T>();
  for (std::int64_t i = 0, size = result.numel(); i < size; ++i)
    values[i] = i == 0 ? start : start + static_cast<T>(i) * step;
  return result;
}

Tensor real_range(const Operands& bounds) {
  const auto start = bounds[0].tensor().item<double>(), stop = bounds[1].tensor().item<double>(),
             step = bounds[2].tensor().item<double>();
  // The quotient is 0 for a step that is far longer than the range, which still has its start.
  const bool has_start = step > 0 ? start < stop : start > stop;
  return progression(std::max(std::ceil((stop - start) / step), has_start ? 1.0 : 0.0), start, step);
}

Tensor integer_range(const Operands& bounds) {
  const auto bound = [&](int i) {
    const Tensor& x = bounds[i].tensor();
    return x.dtype() == DType::uint64 ? Wide{x.item<std::uint64_t>()} : Wide{x.item<std::int64_t>()};
  };
  const Wide start = bound(0), step = bound(2);
  const Wide count = std::max<Wide>((bound(1) - start + step - (step > 0 ? 1 : -1)) / step, 0);
  const Wide last = start + std::max<Wide>(count - 1, 0) * step;
  const bool is_unsigned = std::max(start, last) > Interval().high;
  if (is_unsigned && std::min(start, last) < 0)
    fail(ErrorKind::overflow, "no integer dtype holds both its ends");
  Tensor bits = progression(static_cast<double>(count), static_cast<std::uint64_t>(start),
                            static_cast<std::uint64_t>(step));
  if (is_unsigned) return bits;
  return from_blob(bits.mutable_raw_data(), bits.shape(), DType::int64, [bits](void*) {});
}

Operands call_arange(Request& request) {
  require_numbers(request);
  const DType promoted = promote(request.operands);
  if (is_complex(promoted)) fail(ErrorKind::type, "complex numbers have no order");
  const Operand& step = request.operands[2];
  if (!step.is_traced() && step.tensor().item<double>() == 0)
    fail(ErrorKind::value, "the step cannot be zero");
  const bool is_real = std::ranges::any_of(request.operands, is_float, dtype_of_operand);
  const DType wide = is_real ? DType::float64 : DType::int64;
  if (request.is_traced()) {
    settle(request.operands, wide);
    return {request.compute(
        {{"wide", std::string(dtype_name(wide))}, {"dtype", std::string(dtype_name(request.dtype(wide)))}})};
  }
  const Tensor values = is_real ? real_range(request.operands) : integer_range(request.operands);
  check_ends_fit(request, values);
  return {request.delivered(values)};
}

expr::Tensor arange(Call& call) {
  const DType wide = dtype_from_name(call.text("wide")), dtype = dtype_from_name(call.text("dtype"));
  const Tensors bounds = inputs_as(call, wide);
  const expr::Tensor values = use_operator(call, "Range", bounds);
  if (is_integer(wide) && is_integer(dtype) && dtype != wide) {
    const int bits = std::min(bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0), 62);
    const Dim count = values.shape()[0], first = call.shape_env.value(bounds[0]()),
              last = first + (count - 1) * call.shape_env.value(bounds[2]());
    const Dim fits = is_less_equal(is_signed_integer(dtype) ? -(1LL << bits) : 0, min(first, last)) *
                     is_less_equal(max(first, last), (1LL << bits) - 1);
    call.shape_env.require(max(fits, is_equal(count, 0)),
                           fmt::format("the values do not fit in {}", dtype_name(dtype)));
  }
  return ops::cast_to(dtype, values);
}

Operands call_linspace(Request& request) {
  require_numbers(request);
  const std::span ends = std::span(request.operands).first(2);
  const DType wide = is_complex(promote(ends)) ? DType::complex128 : DType::float64,
              dtype = request.dtype(wide);
  if (is_complex(wide) && !is_complex(dtype))
    fail(ErrorKind::type, "the ends are complex, but dtype is {}", dtype_name(dtype));
  Operand values = request.on({cast(ends[0], wide), cast(ends[1], wide), request.operands[2]})
                       .compute({{"endpoint", request.flag("endpoint", true)}});
  if (is_integer(dtype)) values = invoke("floor", {values});
  if (!values.is_traced()) check_ends_fit(request, values.tensor().to(Device()));
  return {request.delivered(values)};
}

expr::Tensor linspace(Call& call) {
  const Dim count = ops::as_size(call, call.shape_env.value(integer_scalar(call, 2)), "num is negative");
  const Dim steps = max(call.flag("endpoint") ? count - 1 : count, 1);
  const auto element = [&](const expr::Indices& i) {
    const auto between = [&](const PrimExpr& start, const PrimExpr& stop) {
      // Halves, whose difference cannot overflow.
      const PrimExpr factor = select(lt(abs(stop - start), expr::highest_value(DType::float64)), 1.0, 2.0);
      const PrimExpr step = (stop / factor - start / factor) / expr::cast(DType::float64, steps);
      const PrimExpr inside = (start / factor + expr::cast(DType::float64, i[0]) * step) * factor;
      return select(expr::eq(i[0], 0), start, select(expr::eq(i[0], steps), stop, inside));
    };
    const PrimExpr start = call.scalar(0), stop = call.scalar(1);
    if (!is_complex(start.dtype())) return between(start, stop);
    return expr::make_complex(between(expr::real_part(start), expr::real_part(stop)),
                              between(expr::imag_part(start), expr::imag_part(stop)));
  };
  return expr::compute({count}, element, "linspace");
}

Operands call_eye(Request& request) {
  if (!request.operands[1].defined()) request.operands[1] = request.operands[0];
  return {request.delivered(
      request.compute({{"dtype", std::string(dtype_name(request.dtype(DType::float64)))}}))};
}

expr::Tensor eye(Call& call) {
  Shape shape;
  for (const int i : {0, 1})
    shape.push_back(
        ops::as_size(call, call.shape_env.value(integer_scalar(call, i)), call.label(i) + " is negative"));
  const PrimExpr k = diagonal_offset(call, 2);
  const DType dtype = dtype_from_name(call.text("dtype"));
  return expr::compute(shape, [&](const expr::Indices& i) { return cast(dtype, eq(i[1] - i[0], k)); }, "eye");
}

}  // namespace

void define_creation(FunctionTable& table) {
  table.add("arange", "start stop step", call_arange, "dtype wide", arange);
  table.add("eye", "n_rows n_cols? k", call_eye, "dtype", eye);
  for (const char* name : {"full", "ones", "zeros"}) table.add(name, "fill_value", full);
  table.add("linspace", "start stop num", call_linspace, "endpoint", linspace);
}

}  // namespace tensorkiln::array
