#include "codegen/llvm/expressions.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/zero_divisor.h"
#include "codegen/lanes.h"
#include "codegen/llvm/arithmetic.h"
#include "expr/build.h"
#include "expr/expand.h"
#include "expr/expand_casts.h"

namespace tensorkiln::codegen {

using expr::Op;
using expr::PrimExpr;

Expressions::Expressions(Ir& ir, Scopes& scopes, const schedule::LoopNest& kernel, Value context,
                         const Target& target)
    : ir_(ir), scopes_(scopes), kernel_(kernel), context_(context), target_(target), registers_(ir) {}

Value Expressions::value(const PrimExpr& e) {
  transient_.clear();
  return emit(e);
}

Value Expressions::address(const PrimExpr& read) {
  transient_.clear();
  const Access access = locate(read);
  TK_ASSERT(access.lanes == 0);
  return access.address;
}

Value Expressions::in_any_lane(const PrimExpr& condition) {
  Value holds = value(condition);
  return ir_.any(mask_ != nullptr && Ir::lanes_of(holds) != 0 ? LLVMBuildAnd(ir_, holds, mask_, "") : holds);
}

void Expressions::store(const PrimExpr& element, const PrimExpr& stored) { write(element, value(stored)); }

void Expressions::store_together(const expr::Exprs& elements, const expr::Exprs& values) {
  transient_.clear();
  emit_in_step(values);
  std::vector<Value> results;
  for (const PrimExpr& e : values) results.push_back(emit(e));
  for (std::size_t i = 0; i < elements.size(); ++i) write(elements[i], results[i]);
}

/// As far as the expressions have one shape, emits each operation for all of them before the next. A core
/// overlaps long chains of dependent steps only if they are interleaved like this.
void Expressions::emit_in_step(const expr::Exprs& values) {
  const PrimExpr& first = values[0];
  if (first->args.empty() || scopes_.recall(first) != nullptr || transient_.contains(first.get())) return;
  const auto in_step = [&](FunctionRef<PrimExpr(const PrimExpr&)> part) {
    expr::Exprs parts;
    for (const PrimExpr& e : values) parts.push_back(part(e));
    emit_in_step(parts);
  };
  const auto is_alike = [&](const PrimExpr& e) { return e.op() == first.op(); };
  if ((is_arithmetic(first.op()) || is_conversion(first.op()) || first.op() == Op::select) &&
      std::ranges::all_of(values, is_alike)) {
    if (first.op() != Op::cast && expr::expand(first)) {
      in_step([](const PrimExpr& e) { return expr::expand(e).value_or(e); });
    } else {
      for (std::size_t i = 0; i < first->args.size(); ++i)
        in_step([&](const PrimExpr& e) { return e.arg(i); });
    }
  }
  for (const PrimExpr& e : values) emit(e);
}

void Expressions::write(const PrimExpr& element, Value result) {
  if (registers_.holds(element->tensor))
    return registers_.write(element->tensor, element.arg(0)->index, result, mask_);
  const Access access = locate(element);
  // The element is the same in every lane only where a single lane is on.
  if (access.lanes == 0 && Ir::lanes_of(result) != 0)
    result = LLVMBuildExtractElement(ir_, result, ir_.integer(0), "");
  emit_store(ir_, access, result);
}

void Expressions::in_lanes(const Dim& lane, const Dim& active, FunctionRef<void()> body) {
  TK_ASSERT(lanes_ == 0);
  std::vector<std::int64_t> numbers(extent_of(lane).value());
  std::iota(numbers.begin(), numbers.end(), 0);
  lane_ = lane;
  lanes_ = static_cast<int>(numbers.size());
  if (active != lanes_) {
    Value count = emit_cast(ir_, DType::int64, DType::int32, scopes_.index(active));
    mask_ = emit_arithmetic(ir_, Op::lt, DType::int32, {ir_.integers(numbers, 32), count});
  }
  scopes_.nested([&] {
    scopes_.bind(lane, ir_.integers(numbers, 64));
    body();
  });
  lanes_ = 0;
  mask_ = nullptr;
}

void Expressions::scoped(FunctionRef<void()> body) {
  auto outer = transient_;
  scopes_.nested(body);
  transient_ = std::move(outer);
}

Value Expressions::branch(Value condition, FunctionRef<Value()> if_true, FunctionRef<Value()> if_false) {
  LLVMBasicBlockRef arms[2] = {ir_.new_block("then"), ir_.new_block("else")}, join = ir_.new_block("join");
  LLVMBuildCondBr(ir_, condition, arms[0], arms[1]);
  Value results[2] = {};
  for (int i = 0; i < 2; ++i) {
    ir_.continue_in(arms[i]);
    scoped([&] { results[i] = i == 0 ? if_true() : if_false(); });
    arms[i] = ir_.current_block();
  }
  for (int i = 0; i < 2; ++i) {
    ir_.continue_in(arms[i]);
    if (results[i] != nullptr) results[i] = ir_.splat(results[i], Ir::lanes_of(results[1 - i]));
    LLVMBuildBr(ir_, join);
  }
  LLVMMoveBasicBlockAfter(join, arms[1]);
  ir_.continue_in(join);
  if (results[0] == nullptr) return nullptr;
  Value merged = LLVMBuildPhi(ir_, LLVMTypeOf(results[0]), "");
  LLVMAddIncoming(merged, results, arms, 2);
  return merged;
}

Value Expressions::emit(const PrimExpr& e) {
  if (e.op() == Op::constant) return ir_.constant({e.dtype(), e->bits});
  if (e.op() == Op::index) return scopes_.index(e->index);
  if (Value known = scopes_.recall(e)) return known;
  if (const auto found = transient_.find(e.get()); found != transient_.end()) {
    read_writable_ = true;
    return found->second.second;
  }
  const bool outer = std::exchange(read_writable_, false);
  Value result = compute(e);
  if (read_writable_) {
    transient_[e.get()] = {e, result};
  } else {
    scopes_.remember(e, result);
  }
  read_writable_ = read_writable_ || outer;
  return result;
}

Value Expressions::compute(const PrimExpr& e) {
  if (e.op() == Op::read) return load(e);
  if (e.op() == Op::if_then_else) return choose(e);
  if (expr::is_index_check(e.op())) return check_index(e);
  if (e.op() == Op::checked_divisor) return check_divisor(e);
  if (e.op() == Op::cast && (target_.features & feature::float16_casts) != 0 &&
      is_half_conversion(e.arg(0).dtype(), e.dtype())) {
    return emit_half_conversion(ir_, e.dtype(), emit(e.arg(0)));
  }
  if (e.op() == Op::dot && lanes_ == target_.lanes() && instruction_for(target_, dot_type(e)) != nullptr)
    return emit_dot(ir_, target_, dot_type(e), {emit(e.arg(0)), emit(e.arg(1)), emit(e.arg(2))});
  // An index that rises by one from lane to lane is narrowed once, and not in each lane.
  if (e.op() == Op::cast && e.dtype() == DType::int32 && lanes_ != 0 && e.arg(0).op() == Op::index &&
      e.arg(0)->index != lane_ && stride_of(e.arg(0)->index, lane_) == 1) {
    return emit_arithmetic(
        ir_, Op::add, DType::int32,
        {emit(expr::cast(DType::int32, e.arg(0)->index - lane_)), emit(expr::cast(DType::int32, lane_))});
  }
  // For Arm, LLVM converts a vector of 64-bit integers by way of float64, and would round twice.
  if (e.op() == Op::cast && e.dtype() == DType::float32 && target_.isa == Isa::aarch64 && lanes_ != 0 &&
      is_integer(e.arg(0).dtype()) && itemsize(e.arg(0).dtype()) == 8)
    return emit_cast(ir_, DType::float64, DType::float32, emit(expr::round_integer_to_odd(e.arg(0))));
  if (const auto expanded = expr::expand(e)) return emit(*expanded);
  if (Value uniform = compare_indices(e)) return uniform;

  std::vector<Value> x;
  for (const PrimExpr& arg : e->args) x.push_back(emit(arg));
  if (e.op() == Op::select) return ir_.select(x[0], x[1], x[2]);
  if (e.op() == Op::cast) return emit_cast(ir_, e.arg(0).dtype(), e.dtype(), x[0]);
  if (e.op() == Op::bitcast) return LLVMBuildBitCast(ir_, x[0], Ir::shaped(ir_.type(e.dtype()), x[0]), "");
  TK_ASSERT(expr::is_arithmetic(e.op()));
  return emit_arithmetic(ir_, e.op(), e.arg(0).dtype(), std::move(x));
}

Value Expressions::compare_indices(const PrimExpr& e) {
  const PrimExpr uniform = lanes_ == 0 ? PrimExpr() : same_in_all_lanes(e, lane_);
  return uniform.defined() ? emit(uniform) : nullptr;
}

Value Expressions::check_index(const PrimExpr& e) {
  Value index = emit(e.arg(0)), extent = emit(e.arg(1)), position = index;
  if (e.op() == Op::wrapped_index) {
    Value negative = emit_arithmetic(ir_, Op::lt, DType::int64, {index, ir_.integer(0)});
    position = ir_.select(negative, emit_arithmetic(ir_, Op::add, DType::int64, {index, extent}), index);
  }
  fail_where(emit_arithmetic(ir_, Op::le, DType::uint64, {extent, position}), e, index, extent);
  return position;
}

Value Expressions::check_divisor(const PrimExpr& e) {
  Value divisor = emit(e.arg(0));
  Value is_zero = emit_arithmetic(ir_, Op::eq, e.dtype(), {divisor, ir_.constant({e.dtype(), 0})});
  fail_where(is_zero, e, ir_.integer(0), ir_.integer(zero_divisor));
  return divisor;
}

/// Returns from the kernel with the status of the check `e`, if `bad` holds in an active lane.
void Expressions::fail_where(Value bad, const PrimExpr& e, Value index, Value extent) {
  if (mask_ != nullptr && Ir::lanes_of(bad) != 0) bad = LLVMBuildAnd(ir_, bad, mask_, "");

  LLVMBasicBlockRef failed = ir_.new_block("failed"), passed = ir_.new_block("passed");
  LLVMBuildCondBr(ir_, ir_.any(bad), failed, passed);
  ir_.continue_in(failed);
  if (Ir::lanes_of(index) != 0) {
    Type bits = ir_.integer_type(lanes_);
    Value first = ir_.intrinsic("llvm.cttz", {bits},
                                {LLVMBuildBitCast(ir_, bad, bits, ""), LLVMConstNull(ir_.integer_type(1))});
    index = LLVMBuildExtractElement(ir_, index, first, "");
  }
  // The fields of runtime::KernelContext.
  LLVMBuildStore(ir_, index, context_);
  LLVMBuildStore(ir_, extent, ir_.element_address(LLVMTypeOf(extent), context_, ir_.integer(1)));
  const auto check = std::ranges::find(kernel_.checks, e->label);
  TK_ASSERT(check != kernel_.checks.end());
  LLVMBuildRet(ir_, ir_.integer(check - kernel_.checks.begin() + 1, 32));
  ir_.continue_in(passed);
}

Value Expressions::choose(const PrimExpr& e) {
  const PrimExpr &taken = e.arg(1), &otherwise = e.arg(2);
  Value condition = emit(e.arg(0));
  if (Ir::lanes_of(condition) != 0) {
    Value a = under_mask(taken, condition);
    return ir_.select(condition, a, under_mask(otherwise, LLVMBuildNot(ir_, condition, "")));
  }
  // Padding needs no branch: the address is either the element's or the constant's.
  const auto padding = expr::as_constant(otherwise);
  if (padding && taken.op() == Op::read && taken.arg(0).op() == Op::index &&
      !registers_.holds(taken->tensor) && (lane_stride(taken) == 0 || lane_stride(taken) == 1)) {
    Access access = locate(taken);
    Value stored = LLVMConstBitCast(
        LLVMConstInt(ir_.integer_type(static_cast<int>(itemsize(e.dtype())) * 8), padding->bits, 0),
        ir_.stored_type(e.dtype()));
    access.address =
        ir_.select(condition, access.address, ir_.constant_data(ir_.splat(stored, access.lanes)));
    return emit_load(ir_, access);
  }
  return branch(condition, [&] { return emit(taken); }, [&] { return emit(otherwise); });
}

/// The value of `e` in the active lanes where the condition holds. It touches no memory for the others.
Value Expressions::under_mask(const PrimExpr& e, Value condition) {
  if (e->args.empty()) return emit(e);
  Value outer = mask_;
  mask_ = outer == nullptr ? condition : LLVMBuildAnd(ir_, outer, condition, "");
  Value result = nullptr;
  if (e.op() == Op::read && e.arg(0).op() == Op::index && lane_stride(e) == 1) {
    scoped([&] { result = emit(e); });
  } else {
    // Scalar parts ignore the mask, so they must not run when no lane is on.
    result =
        branch(ir_.any(mask_), [&] { return emit(e); }, [&] { return LLVMConstNull(ir_.type(e.dtype())); });
  }
  mask_ = outer;
  return result;
}

std::optional<Dim> Expressions::lane_stride(const PrimExpr& read) const {
  return lanes_ == 0 ? Dim(0) : stride_of(read.arg(0)->index, lane_);
}

Value Expressions::load(const PrimExpr& read) {
  if (registers_.holds(read->tensor)) {
    read_writable_ = true;
    return registers_.read(read->tensor, read.arg(0)->index);
  }
  // An axis that may or may not be broadcast has a stride of 0 or 1.
  const auto stride = read.arg(0).op() == Op::index ? lane_stride(read) : std::nullopt;
  if (stride && !stride->is_constant() && range_of(*stride).low == 0 && range_of(*stride).high == 1) {
    const Dim first = substitute(read.arg(0)->index, {{lane_, 0}});
    return branch(
        emit(expr::eq(*stride, 1)), [&] { return emit(read->tensor(first + lane_)); },
        [&] { return emit(read->tensor(first)); });
  }
  // Whole vectors and shuffles beat a gather. The last overlaps, so that nothing past the elements is read.
  constexpr std::int64_t widest_stride = 4;
  if (stride && stride->is_constant() && mask_ == nullptr && stride != 0 && stride != 1 &&
      stride->value() >= -widest_stride && stride->value() <= widest_stride) {
    const std::int64_t step = stride->value(), reach = std::abs(step) * (lanes_ - 1);
    const Dim moving = step * lane_ + (step < 0 ? reach : 0), lowest = read.arg(0)->index - moving;
    const std::int64_t last = reach / lanes_, last_start = reach + 1 - lanes_;
    std::vector<std::int64_t> elements = lane_offsets(moving, lanes_);
    for (std::int64_t& element : elements)
      element += element / lanes_ == last ? last * lanes_ - last_start : 0;
    return pick_lanes(ir_, elements, [&](std::int64_t vector) {
      return emit(read->tensor(lowest + std::min(vector * lanes_, last_start) + lane_));
    });
  }
  // So does a short load whose elements are repeated, as in upsampling.
  if (!stride && read.arg(0).op() == Op::index && mask_ == nullptr) {
    const Dim &index = read.arg(0)->index, first = substitute(index, {{lane_, 0}});
    for (int times = 2; times < lanes_; times *= 2) {
      if (lanes_ % times != 0 || index != first + floordiv(lane_, times)) continue;
      Access access = locate(read->tensor(first + lane_));
      access.lanes /= times;
      Value few = emit_load(ir_, access);
      return LLVMBuildShuffleVector(ir_, few, few,
                                    ir_.integers(lane_offsets(floordiv(lane_, times), lanes_), 32), "");
    }
  }
  return emit_load(ir_, locate(read));
}

/// Whether the index is a sum whose last term goes up by one from lane to lane.
bool Expressions::is_run(const PrimExpr& index) const {
  if (lanes_ == 0 || index.op() != Op::add) return false;
  const Dim* const last = expr::as_index(index.arg(1));
  return last != nullptr && std::abs(constant_term(*last) / 2) < (1LL << 40) && stride_of(*last, lane_) == 1;
}

Access Expressions::locate(const PrimExpr& read) {
  const expr::Tensor& buffer = read->tensor;
  Access access{
      buffer.dtype(), nullptr, lanes_, mask_, is_constant(buffer), volatile_buffers_.contains(buffer.get())};
  read_writable_ = read_writable_ || !access.constant;

  // An offset is some terms that depend on data, and a Dim. One that has passed its check is the same sum, so
  // a run of elements from a start that is data is still one load.
  std::vector<Value> steps;
  Dim affine = 0;
  const auto add_term = [&](const PrimExpr& term) {
    Value whole = emit(term);
    if (term.op() != Op::checked_index || !is_run(term.arg(0))) return steps.push_back(whole);
    steps.push_back(emit(term.arg(0).arg(0)));
    affine = affine + term.arg(0).arg(1)->index;
  };
  PrimExpr offset = read.arg(0);
  for (; offset.op() == Op::add; offset = PrimExpr(offset.arg(1))) add_term(offset.arg(0));
  if (offset.op() == Op::index) {
    affine = affine + offset->index;
  } else {
    add_term(offset);
  }
  const bool scattered = std::ranges::any_of(steps, [](Value step) { return Ir::lanes_of(step) != 0; });
  const auto stride = varies(affine) ? stride_of(affine, lane_) : Dim(0);

  if (!scattered && stride == 0) access.lanes = 0;
  Dim start = affine;
  if (stride != 0) {
    start = stride ? substitute(affine, {{lane_, 0}}) : 0;
    if (scattered || stride != 1) steps.push_back(scopes_.index(affine - start));
  }
  access.address = scopes_.address(buffer, start);
  for (Value step : steps)
    access.address = ir_.element_address(ir_.stored_type(buffer.dtype()), access.address, step);
  return access;
}

}  // namespace tensorkiln::codegen
