#include "expr/build.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/narrow_float.h"
#include "expr/complex.h"
#include "expr/compute.h"
#include "expr/simplify.h"

namespace tensorkiln::expr {
namespace {

bool is_plain_number(const PrimExpr& e) {
  return (e.dtype() == DType::int64 || e.dtype() == DType::float64) && as_constant(e);
}

/// Gives plain numbers the dtype of the other operands, and checks that all then agree.
DType unify(std::string_view name, std::span<PrimExpr> operands) {
  const auto authority = [](const PrimExpr& e) {
    return !is_plain_number(e) ? 2 : e.dtype() == DType::float64 ? 1 : 0;
  };
  const DType dtype = std::ranges::max_element(operands, {}, authority)->dtype();
  for (PrimExpr& operand : operands) {
    if (operand.dtype() == dtype) continue;
    if (is_plain_number(operand) && is_complex(dtype)) {
      operand = cast(dtype, operand);
      continue;
    }
    if (is_plain_number(operand)) {
      const Scalar number = *as_constant(operand), converted = number.cast(dtype);
      if (is_float(dtype) || converted.cast(number.dtype) == number) {
        operand = make_constant(converted);
        continue;
      }
      fail(ErrorKind::type, "{}: {} is not a value of {}", name, number.str(), dtype_name(dtype));
    }
    fail(ErrorKind::type, "{}: the operands are {} and {}; cast one of them", name, dtype_name(dtype),
         dtype_name(operand.dtype()));
  }
  return dtype;
}

bool accepts(Op op, DType dtype) {
  switch (info(op).operands) {
    case OpInfo::Operands::any: return true;
    case OpInfo::Operands::numbers: return dtype != DType::bool_;
    case OpInfo::Operands::integers: return is_integer(dtype);
    case OpInfo::Operands::bits: return !is_float(dtype);
    default: return is_float(dtype);
  }
}

PrimExpr make_choice(Op op, const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b) {
  if (condition.dtype() != DType::bool_) {
    fail(ErrorKind::type, "{}: the condition is {}, expected bool", op_name(op),
         dtype_name(condition.dtype()));
  }
  Exprs args = {condition, a, b};
  const DType dtype = unify(op_name(op), std::span(args).subspan(1));
  if (const auto known = as_constant(condition)) return args[known->bits != 0 ? 1 : 2];
  if (args[1].same_as(args[2])) return args[1];
  if (is_complex(dtype)) {
    return make_complex(make_choice(op, condition, real_part(args[1]), real_part(args[2])),
                        make_choice(op, condition, imag_part(args[1]), imag_part(args[2])));
  }
  return intern({.op = op, .dtype = dtype, .args = std::move(args)});
}

PrimExpr make_index_check(Op op, const PrimExpr& index, const Dim& extent, std::string label) {
  if (!is_integer(index.dtype())) {
    fail(ErrorKind::type, "the index into {} is {}, expected an integer", label, dtype_name(index.dtype()));
  }
  // The top half of uint64 must not come out negative, and so count from the end.
  PrimExpr wide =
      cast(DType::int64, index.dtype() == DType::uint64 ? minimum(index, Interval().high) : index);
  if (const Dim* known = as_index(wide)) {
    if (provably_le(0, *known) && provably_lt(*known, extent)) return wide;
    if (op == Op::wrapped_index && provably_lt(*known, 0) && provably_le(-extent, *known))
      return *known + extent;
  }
  return intern({.op = op, .dtype = DType::int64, .args = {wide, extent}, .label = std::move(label)});
}

PrimExpr make_divisor_check(const PrimExpr& divisor, std::string label) {
  const DType dtype = divisor.dtype();
  if (!is_integer(dtype)) fail(ErrorKind::type, "{} is {}, expected an integer", label, dtype_name(dtype));
  if (is_narrow(dtype))
    return cast(dtype, make_divisor_check(cast(arithmetic_type(dtype), divisor), std::move(label)));
  if (const auto is_set = as_constant(ne(divisor, 0)); is_set && is_set->bits != 0) return divisor;
  return intern({.op = Op::checked_divisor, .dtype = dtype, .args = {divisor}, .label = std::move(label)});
}

std::string with_origin(std::string_view what) {
  const std::string& origin = OriginScope::current();
  return origin.empty() ? std::string(what) : fmt::format("{} (node '{}')", what, origin);
}

PrimExpr extreme_value(DType dtype, double sign) {
  if (is_complex(dtype))
    fail(ErrorKind::type, "{} has no order, and so no least or greatest value", dtype_name(dtype));
  // A cast to an integer saturates, so infinity serves there too.
  if (dtype == DType::bool_) return make_constant(dtype, sign > 0);
  if (!is_narrow_float(dtype) || narrow_encoding(dtype).has_infinity())
    return make_constant(dtype, sign * std::numeric_limits<double>::infinity());
  const NarrowEncoding encoding = narrow_encoding(dtype);
  if (sign > 0) return make_constant(Scalar{dtype, encoding.largest});
  return make_constant(Scalar{dtype, encoding.is_exponent_only() ? 0 : encoding.sign | encoding.largest});
}

}  // namespace

PrimExpr make_constant(Scalar value) {
  if (value.dtype == DType::int64) return Dim(value.to_int());
  return intern({.op = Op::constant, .dtype = value.dtype, .bits = value.bits});
}

PrimExpr make_constant(DType dtype, double value) {
  return cast(dtype, make_constant(Scalar::from_double(part_dtype(dtype), value)));
}
PrimExpr lowest_value(DType dtype) { return extreme_value(dtype, -1); }
PrimExpr highest_value(DType dtype) { return extreme_value(dtype, 1); }

PrimExpr apply(Op op, Exprs operands) {
  TK_ASSERT(is_arithmetic(op) && std::ssize(operands) == info(op).arity);
  const DType dtype = unify(op_name(op), operands);
  if (is_complex(dtype)) return apply_to_complex(op, operands);
  if (!accepts(op, dtype)) fail(ErrorKind::type, "{} is not defined for {}", op_name(op), dtype_name(dtype));
  if (is_narrow(dtype)) {
    for (PrimExpr& operand : operands) operand = cast(arithmetic_type(dtype), operand);
    const PrimExpr wide = apply(op, std::move(operands));
    return is_comparison(op) ? wide : cast(dtype, wide);
  }
  if (PrimExpr simpler = simplify(op, operands); simpler.defined()) return simpler;
  return intern({.op = op, .dtype = is_comparison(op) ? DType::bool_ : dtype, .args = std::move(operands)});
}

DType widen(DType dtype) { return is_narrow_float(dtype) ? DType::float32 : dtype; }
PrimExpr widen(const PrimExpr& x) { return cast(widen(x.dtype()), x); }

PrimExpr cast(DType dtype, const PrimExpr& x) {
  if (x.dtype() == dtype) return x;
  if (is_complex(dtype))
    return make_complex(cast(part_dtype(dtype), real_part(x)),
                        cast(part_dtype(dtype), is_complex(x.dtype()) ? imag_part(x) : 0));
  if (is_complex(x.dtype())) return cast(dtype, real_part(x));
  if (const auto value = as_constant(x)) return make_constant(value->cast(dtype));
  if (x.op() == Op::cast) {
    // Through a float, an integer would saturate where on its own it wraps.
    const DType first = x.arg(0).dtype();
    const bool changes_rule = is_integer(first) && is_float(x.dtype()) && is_integer(dtype) && dtype != first;
    if (is_lossless_cast(first, x.dtype()) && !changes_rule) return cast(dtype, x.arg(0));
  }
  return intern({.op = Op::cast, .dtype = dtype, .args = {x}});
}

PrimExpr bitcast(DType dtype, const PrimExpr& x) {
  if (x.dtype() == dtype) return x;
  if (itemsize(dtype) != itemsize(x.dtype()) || is_complex(dtype) || is_complex(x.dtype()) ||
      dtype == DType::bool_ || x.dtype() == DType::bool_) {
    fail(ErrorKind::type, "bitcast: cannot read the bits of {} as {}", dtype_name(x.dtype()),
         dtype_name(dtype));
  }
  if (const auto value = as_constant(x)) return make_constant(Scalar{dtype, value->bits});
  if (x.op() == Op::bitcast) return bitcast(dtype, x.arg(0));
  return intern({.op = Op::bitcast, .dtype = dtype, .args = {x}});
}

PrimExpr select(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b) {
  return make_choice(Op::select, condition, a, b);
}

PrimExpr if_then_else(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b) {
  return make_choice(Op::if_then_else, condition, a, b);
}

PrimExpr checked_index(const PrimExpr& index, const Dim& extent, std::string_view what) {
  return make_index_check(Op::checked_index, index, extent, with_origin(what));
}

PrimExpr wrapped_index(const PrimExpr& index, const Dim& extent, std::string_view what) {
  return make_index_check(Op::wrapped_index, index, extent, with_origin(what));
}

PrimExpr checked_divisor(const PrimExpr& divisor, std::string_view what) {
  return make_divisor_check(divisor, with_origin(what));
}

PrimExpr with_args(const PrimExpr& e, Exprs args) {
  if (std::ranges::equal(args, e->args, {}, &PrimExpr::get, &PrimExpr::get)) return e;
  switch (e.op()) {
    case Op::read: return make_read(e->tensor, std::move(args));
    case Op::reduce:
      return intern(
          {.op = Op::reduce, .dtype = e.dtype(), .args = std::move(args), .bits = e->bits, .axes = e->axes});
    case Op::checked_index:
    case Op::wrapped_index: return make_index_check(e.op(), args[0], *as_index(args[1]), e->label);
    case Op::checked_divisor: return make_divisor_check(args[0], e->label);
    case Op::select:
    case Op::if_then_else: return make_choice(e.op(), args[0], args[1], args[2]);
    case Op::make_complex: return make_complex(args[0], args[1]);
    case Op::real: return real_part(args[0]);
    case Op::imag: return imag_part(args[0]);
    case Op::dot:
      return intern({.op = Op::dot, .dtype = e.dtype(), .args = std::move(args), .bits = e->bits});
    case Op::cast: return cast(e.dtype(), args[0]);
    case Op::bitcast: return bitcast(e.dtype(), args[0]);
    default: return apply(e.op(), std::move(args));
  }
}

}  // namespace tensorkiln::expr
