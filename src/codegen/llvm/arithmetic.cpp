#include "codegen/llvm/arithmetic.h"

#include <cmath>

#include "base/error.h"

namespace tensorkiln::codegen {
namespace {

using expr::Op;

int bits_of(DType dtype) { return static_cast<int>(itemsize(dtype)) * 8; }

Value float_min_max(const Ir& ir, Op op, Value a, Value b) {
  // Compare and select is the one instruction that x86 has, and keeps a NaN in `a`.
  const auto is_number = [&](Value x) { return LLVMBuildFCmp(ir, LLVMRealORD, x, x, ""); };
  if (LLVMIsConstant(a) != 0 && LLVMIsConstant(b) == 0) {
    Value beaten = LLVMBuildFCmp(ir, op == Op::max ? LLVMRealUGT : LLVMRealULT, b, a, "");
    return ir.select(is_number(a), ir.select(beaten, b, a), a);
  }
  Value better = ir.select(LLVMBuildFCmp(ir, op == Op::max ? LLVMRealOGT : LLVMRealOLT, b, a, ""), b, a);
  return ir.select(is_number(b), better, b);
}

Value float_arithmetic(const Ir& ir, Op op, DType dtype, const std::vector<Value>& x) {
  Type type = LLVMTypeOf(x[0]);
  switch (op) {
    case Op::neg: return LLVMBuildFNeg(ir, x[0], "");
    case Op::abs: return ir.intrinsic("llvm.fabs", {type}, {x[0]});
    case Op::floor: return ir.intrinsic("llvm.floor", {type}, {x[0]});
    case Op::ceil: return ir.intrinsic("llvm.ceil", {type}, {x[0]});
    case Op::trunc: return ir.intrinsic("llvm.trunc", {type}, {x[0]});
    case Op::round: return ir.intrinsic("llvm.rint", {type}, {x[0]});
    case Op::sqrt: return ir.intrinsic("llvm.sqrt", {type}, {x[0]});
    case Op::add: return LLVMBuildFAdd(ir, x[0], x[1], "");
    case Op::sub: return LLVMBuildFSub(ir, x[0], x[1], "");
    case Op::mul: return LLVMBuildFMul(ir, x[0], x[1], "");
    case Op::div: return LLVMBuildFDiv(ir, x[0], x[1], "");
    case Op::fma: return ir.intrinsic("llvm.fmuladd", {type}, {x[0], x[1], x[2]});
    case Op::min:
    case Op::max: return float_min_max(ir, op, x[0], x[1]);
    case Op::eq: return LLVMBuildFCmp(ir, LLVMRealOEQ, x[0], x[1], "");
    case Op::ne: return LLVMBuildFCmp(ir, LLVMRealUNE, x[0], x[1], "");
    case Op::lt: return LLVMBuildFCmp(ir, LLVMRealOLT, x[0], x[1], "");
    case Op::le: return LLVMBuildFCmp(ir, LLVMRealOLE, x[0], x[1], "");
    default: TK_ASSERT(dtype == DType::float64); return ir.call_library(info(op).c_name, x);
  }
}

Value integer_division(const Ir& ir, Op op, bool is_signed, Value a, Value b) {
  // The hardware traps on x / 0 and on lowest / -1, so those divide by 1 and are put right afterwards.
  Value zero = LLVMConstNull(LLVMTypeOf(a));
  Value by_zero = LLVMBuildIsNull(ir, b, "");
  Value by_minus_one =
      is_signed ? LLVMBuildICmp(ir, LLVMIntEQ, b, LLVMConstAllOnes(LLVMTypeOf(b)), "") : by_zero;
  Value divisor = ir.select(LLVMBuildOr(ir, by_zero, by_minus_one, ""), ir.integer_like(b, 1), b);
  Value quotient = is_signed ? LLVMBuildSDiv(ir, a, divisor, "") : LLVMBuildUDiv(ir, a, divisor, "");
  Value remainder = LLVMBuildSub(ir, a, LLVMBuildMul(ir, quotient, divisor, ""), "");
  if (is_signed && (op == Op::floordiv || op == Op::floormod)) {
    Value signs_differ = LLVMBuildICmp(ir, LLVMIntSLT, LLVMBuildXor(ir, remainder, divisor, ""), zero, "");
    Value round_down = LLVMBuildAnd(ir, LLVMBuildIsNotNull(ir, remainder, ""), signs_differ, "");
    quotient = LLVMBuildAdd(ir, quotient, LLVMBuildSExt(ir, round_down, LLVMTypeOf(a), ""), "");
    remainder = LLVMBuildAdd(ir, remainder, ir.select(round_down, divisor, zero), "");
  }
  if (op == Op::rem || op == Op::floormod) return remainder;
  if (is_signed) quotient = ir.select(by_minus_one, LLVMBuildNeg(ir, a, ""), quotient);
  return ir.select(by_zero, zero, quotient);
}

Value integer_shift(const Ir& ir, Op op, DType dtype, Value a, Value count) {
  Value last = ir.integer_like(count, bits_of(dtype) - 1);
  Value in_range = LLVMBuildICmp(ir, LLVMIntULE, count, last, "");
  Value safe = ir.select(in_range, count, last);
  if (op == Op::shift_right && is_signed_integer(dtype)) return LLVMBuildAShr(ir, a, safe, "");
  Value shifted = op == Op::shift_left ? LLVMBuildShl(ir, a, safe, "") : LLVMBuildLShr(ir, a, safe, "");
  return ir.select(in_range, shifted, LLVMConstNull(LLVMTypeOf(a)));
}

Value integer_arithmetic(const Ir& ir, Op op, DType dtype, const std::vector<Value>& x) {
  const bool is_signed = is_signed_integer(dtype);
  const auto less = [&](Value a, Value b) {
    return LLVMBuildICmp(ir, is_signed ? LLVMIntSLT : LLVMIntULT, a, b, "");
  };
  switch (op) {
    case Op::neg: return LLVMBuildNeg(ir, x[0], "");
    case Op::abs:
      return ir.select(less(x[0], LLVMConstNull(LLVMTypeOf(x[0]))), LLVMBuildNeg(ir, x[0], ""), x[0]);
    case Op::bit_not: return LLVMBuildNot(ir, x[0], "");
    case Op::add: return LLVMBuildAdd(ir, x[0], x[1], "");
    case Op::sub: return LLVMBuildSub(ir, x[0], x[1], "");
    case Op::mul: return LLVMBuildMul(ir, x[0], x[1], "");
    case Op::fma: return LLVMBuildAdd(ir, LLVMBuildMul(ir, x[0], x[1], ""), x[2], "");
    case Op::min: return ir.select(less(x[1], x[0]), x[1], x[0]);
    case Op::max: return ir.select(less(x[0], x[1]), x[1], x[0]);
    case Op::bit_and: return LLVMBuildAnd(ir, x[0], x[1], "");
    case Op::bit_or: return LLVMBuildOr(ir, x[0], x[1], "");
    case Op::bit_xor: return LLVMBuildXor(ir, x[0], x[1], "");
    case Op::shift_left:
    case Op::shift_right: return integer_shift(ir, op, dtype, x[0], x[1]);
    case Op::eq: return LLVMBuildICmp(ir, LLVMIntEQ, x[0], x[1], "");
    case Op::ne: return LLVMBuildICmp(ir, LLVMIntNE, x[0], x[1], "");
    case Op::lt: return less(x[0], x[1]);
    case Op::le: return LLVMBuildICmp(ir, is_signed ? LLVMIntSLE : LLVMIntULE, x[0], x[1], "");
    default: TK_ASSERT(is_division(op)); return integer_division(ir, op, is_signed, x[0], x[1]);
  }
}

/// Truncates and saturates, and NaN gives 0. LLVM's own saturating intrinsic goes lane by lane on x86.
Value float_to_integer(const Ir& ir, DType to, Value x) {
  const bool is_signed = is_signed_integer(to);
  const int magnitude = bits_of(to) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1, magnitude);
  Value too_high = LLVMBuildFCmp(ir, LLVMRealOGE, x, ir.number_like(x, limit), "");
  Value lowest = ir.number_like(x, is_signed ? -limit : 0), zero = ir.number_like(x, 0);
  Value raised = ir.select(LLVMBuildFCmp(ir, LLVMRealOLT, x, lowest, ""), lowest, x);
  Value safe = ir.select(LLVMBuildFCmp(ir, LLVMRealOLT, x, ir.number_like(x, limit), ""), raised, zero);
  Type type = Ir::shaped(ir.type(to), x);
  Value converted = is_signed ? LLVMBuildFPToSI(ir, safe, type, "") : LLVMBuildFPToUI(ir, safe, type, "");
  return ir.select(too_high, ir.integer_like(converted, ~0ULL >> (64 - magnitude)), converted);
}

/// The intrinsics differ in the vector types through which they see the same bits.
Value call_dot(const Ir& ir, const Dot& dot, int lanes, std::vector<Value> operands) {
  const unsigned id = LLVMLookupIntrinsicID(dot.intrinsic.data(), dot.intrinsic.size());
  TK_ASSERT(id != 0);
  Type overloads[] = {LLVMVectorType(ir.integer_type(32), lanes),
                      LLVMVectorType(ir.type(dot.a), lanes * dot.terms())};
  Value function =
      LLVMGetIntrinsicDeclaration(ir.module(), id, overloads, LLVMIntrinsicIsOverloaded(id) != 0 ? 2 : 0);
  for (std::size_t i = 0; i < operands.size(); ++i)
    operands[i] = LLVMBuildBitCast(ir, operands[i], LLVMTypeOf(LLVMGetParam(function, i)), "");
  return LLVMBuildCall2(ir, LLVMGlobalGetValueType(function), function, operands.data(), operands.size(), "");
}

/// A vector through an empty `asm`, behind which LLVM cannot look. Volatile ones keep their order.
Value hidden(const Ir& ir, Value vector, std::string_view constraints, bool is_volatile) {
  Type type = LLVMTypeOf(vector), signature = LLVMFunctionType(type, &type, 1, 0);
  Value nothing = LLVMGetInlineAsm(signature, "", 0, constraints.data(), constraints.size(),
                                   static_cast<LLVMBool>(is_volatile), 0, LLVMInlineAsmDialectATT, 0);
  Value call = LLVMBuildCall2(ir, signature, nothing, &vector, 1, "");
  if (is_volatile) return call;
  // With no effects, equal ones are merged.
  for (const std::string_view name : {"memory", "nounwind", "willreturn"}) {
    const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
    LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex,
                             LLVMCreateEnumAttribute(ir.context(), kind, 0));
  }
  return call;
}

/// A splat that an Arm instruction takes as a lane of a register. LLVM would rather load it into every lane,
/// which takes a turn of the pipes that multiply.
Value as_lane(const Ir& ir, Value word, int lanes) {
  Value unset = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(word), lanes));
  Value first = hidden(ir, LLVMBuildInsertElement(ir, unset, word, ir.integer(0), ""), "=w,0", false);
  return LLVMBuildShuffleVector(ir, first, unset, ir.integers(std::vector<std::int64_t>(lanes), 32), "");
}

}  // namespace

const Dot* instruction_for(const Target& target, const expr::DotType& type) {
  const Dot* dot = target.find_dot(type.a, type.terms() == 2 ? DType::int16 : type.b, type.saturates);
  return dot != nullptr && !dot->intrinsic.empty() ? dot : nullptr;
}

Value emit_dot(const Ir& ir, const Target& target, const expr::DotType& type, std::vector<Value> operands) {
  const int lanes = target.lanes();
  for (Value& operand : operands) {
    const bool is_word = Ir::lanes_of(operand) == 0 && LLVMIsConstant(operand) == 0;
    operand = is_word && target.isa == Isa::aarch64 ? as_lane(ir, operand, lanes) : ir.splat(operand, lanes);
  }
  Value sum = operands[0], a = operands[1], b = operands[2];
  if (type.terms() == 2) {
    b = emit_cast(ir, type.b, DType::int16,
                  LLVMBuildBitCast(ir, b, LLVMVectorType(ir.type(type.b), 2 * lanes), ""));
  }
  const Dot& dot = *instruction_for(target, type);
  if (dot.a != type.a) std::swap(a, b);
  if (target.isa == Isa::aarch64) {
    // Only the last operand can be a lane. Left free, the products would sink below all the loads.
    if (LLVMIsAShuffleVectorInst(a) != nullptr) std::swap(a, b);
    return hidden(ir, call_dot(ir, dot, lanes, {sum, a, b}), "=w,0", true);
  }
  if (dot.accumulates) return call_dot(ir, dot, lanes, {sum, a, b});
  Value products = call_dot(ir, dot, lanes, {a, b});
  if (dot.saturates) {
    products = call_dot(ir, *target.find_dot(DType::int16, DType::int16), lanes,
                        {products, ir.integer_like(products, 1)});
  }
  // LLVM would otherwise regroup the steps of an unrolled loop, and spill what that keeps alive.
  return hidden(ir, LLVMBuildAdd(ir, sum, products, ""), "=v,0", true);
}

Value emit_arithmetic(const Ir& ir, Op op, DType dtype, std::vector<Value> operands) {
  TK_ASSERT(!is_narrow_float(dtype));
  ir.match_lanes(operands);
  return is_float(dtype) ? float_arithmetic(ir, op, dtype, operands)
                         : integer_arithmetic(ir, op, dtype, operands);
}

Value emit_cast(const Ir& ir, DType from, DType to, Value value) {
  TK_ASSERT(!is_narrow_float(from) && !is_narrow_float(to));
  if (to == DType::bool_) return emit_arithmetic(ir, Op::ne, from, {value, LLVMConstNull(LLVMTypeOf(value))});
  Type type = Ir::shaped(ir.type(to), value);
  if (is_float(from))
    return is_float(to) ? LLVMBuildFPCast(ir, value, type, "") : float_to_integer(ir, to, value);
  const bool is_signed = is_signed_integer(from);
  if (!is_float(to)) return LLVMBuildIntCast2(ir, value, type, static_cast<LLVMBool>(is_signed), "");
  return is_signed ? LLVMBuildSIToFP(ir, value, type, "") : LLVMBuildUIToFP(ir, value, type, "");
}

Value emit_half_conversion(const Ir& ir, DType to, Value value) {
  Type half = Ir::shaped(LLVMHalfTypeInContext(ir.context()), value), result = Ir::shaped(ir.type(to), value);
  if (to == DType::float32) return LLVMBuildFPExt(ir, LLVMBuildBitCast(ir, value, half, ""), result, "");
  return LLVMBuildBitCast(ir, LLVMBuildFPTrunc(ir, value, half, ""), result, "");
}

}  // namespace tensorkiln::codegen
