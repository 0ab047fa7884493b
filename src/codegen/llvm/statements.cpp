#include "codegen/llvm/statements.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "codegen/llvm/expressions.h"

namespace tensorkiln::codegen {
namespace {

namespace s = schedule;

enum Parameter { context, buffers, dims, first_chunk, last_chunk, scratch };

/// Innermost iterations that may pass before a kernel looks whether it has been cancelled.
constexpr double most_unwatched_steps = 1 << 22;

/// About as many as one call takes at most.
constexpr double steps_in_routine = 1 << 12;

Value declare_kernel(Ir& ir, const char* name) {
  Type pointer = ir.pointer_type(), size = ir.integer_type(64);
  Type parameters[] = {pointer, pointer, pointer, size, size, pointer};
  Value function = LLVMAddFunction(
      ir.module(), name, LLVMFunctionType(ir.integer_type(32), parameters, std::size(parameters), 0));
  ir.add_attribute(function, "nounwind");
  return function;
}

class Statements {
 public:
  Statements(Ir& ir, const s::LoopNest& kernel, const Target& target, Value function)
      : ir_(ir),
        function_(function),
        scopes_(ir),
        expressions_(ir, scopes_, kernel, parameter(context), target) {
    const auto entry = [&](Parameter array, std::size_t position, Type type) {
      return LLVMBuildLoad2(
          ir, type,
          ir.element_address(type, parameter(array), ir.integer(static_cast<std::int64_t>(position))), "");
    };
    for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
      scopes_.bind(kernel.buffers[i], entry(buffers, i, ir.pointer_type()));
      if (i + kernel.output_count < kernel.buffers.size()) expressions_.mark_constant(kernel.buffers[i]);
    }
    for (std::size_t i = 0; i < kernel.symbols.size(); ++i)
      scopes_.bind(kernel.symbols[i], entry(dims, i, ir.integer_type(64)));
  }

  void emit(const s::Block& block) {
    for (const s::Stmt& stmt : block) std::visit(*this, static_cast<const s::Stmt::variant&>(stmt));
  }

  void operator()(const s::Loop& loop) {
    const bool chunks = loop.binding == s::Loop::Binding::threads;
    Value begin = chunks ? parameter(first_chunk) : ir_.integer(0);
    Value end = chunks ? parameter(last_chunk) : scopes_.index(extent_of(loop.variable));
    LLVMBasicBlockRef preheader = ir_.current_block(), body = ir_.new_block("loop"),
                      done = ir_.new_block("done");
    LLVMBuildCondBr(ir_, LLVMBuildICmp(ir_, LLVMIntSLT, begin, end, ""), body, done);

    ir_.continue_in(body);
    Value variable = LLVMBuildPhi(ir_, LLVMTypeOf(begin), "");
    const double steps_before = std::exchange(unwatched_steps_, 0);
    scopes_.nested(
        [&] {
          scopes_.bind(loop.variable, variable);
          emit(loop.body);
        },
        preheader);
    // The runtime polls between chunks, and an innermost loop is too hot for a test.
    const bool is_innermost = unwatched_steps_ == 0;
    const auto iterations = static_cast<double>(range_of(extent_of(loop.variable)).high);
    const double steps = std::max(unwatched_steps_, 1.0) * iterations;
    const bool watches = !chunks && !is_innermost && steps > most_unwatched_steps;
    if (watches) return_if_cancelled();
    unwatched_steps_ = steps_before + (watches ? 1 : steps);

    Value values[2] = {begin, LLVMBuildNSWAdd(ir_, variable, ir_.integer(1), "")};
    LLVMBasicBlockRef sources[2] = {preheader, ir_.current_block()};
    LLVMAddIncoming(variable, values, sources, 2);
    LLVMBuildCondBr(ir_, LLVMBuildICmp(ir_, LLVMIntNE, values[1], end, ""), body, done);
    LLVMMoveBasicBlockAfter(done, sources[1]);
    ir_.continue_in(done);
  }

  void operator()(const s::Lanes& lanes) {
    expressions_.in_lanes(lanes.variable, lanes.active, [&] { emit(lanes.body); });
  }

  void operator()(const s::Branch& branch) {
    Value condition = expressions_.in_any_lane(branch.condition);
    const auto arm = [&](const s::Block& block) -> Value {
      emit(block);
      return nullptr;
    };
    expressions_.branch(condition, [&] { return arm(branch.if_true); }, [&] { return arm(branch.if_false); });
  }

  void operator()(const s::Let& let) { scopes_.bind(let.variable, expressions_.value(let.value)); }

  void operator()(const s::Scratch& space) {
    scopes_.bind(space.buffer, ir_.element_address(ir_.integer_type(8), parameter(scratch),
                                                   scopes_.index(space.byte_offset)));
    if (space.is_volatile) expressions_.mark_volatile(space.buffer);
  }

  void operator()(const s::Registers& registers) { expressions_.registers().declare(registers); }

  void operator()(const s::Window& window) {
    Value other = window.other.defined()
                      ? expressions_.address(window.other)
                      : ir_.constant_data(LLVMConstNull(LLVMArrayType2(ir_.stored_type(window.buffer.dtype()),
                                                                       window.buffer.shape()[0].value())));
    Value inside = expressions_.value(window.condition);
    scopes_.bind(window.buffer, ir_.select(inside, expressions_.address(window.first), other));
    if (expressions_.is_constant(window.first->tensor) &&
        (!window.other.defined() || expressions_.is_constant(window.other->tensor))) {
      expressions_.mark_constant(window.buffer);
    }
  }

  void operator()(const s::Store& store) { expressions_.store(store.element, store.value); }

  void operator()(const s::Stores& stores) { expressions_.store_together(stores.elements, stores.values); }

  void operator()(const s::Prefetch& prefetch) {
    // A read, of data, to be kept in L2.
    ir_.intrinsic(
        "llvm.prefetch", {ir_.pointer_type()},
        {expressions_.address(prefetch.element), ir_.integer(0, 32), ir_.integer(2, 32), ir_.integer(1, 32)});
  }

  /// A routine is called as a kernel is.
  void operator()(const s::Call& call) {
    std::vector<Value> addresses, integers;
    for (const expr::PrimExpr& element : call.elements) addresses.push_back(expressions_.address(element));
    for (const Dim& integer : call.integers) integers.push_back(scopes_.index(integer));
    Value routine = LLVMGetNamedFunction(ir_.module(), call.routine.c_str());
    if (routine == nullptr) routine = declare_kernel(ir_, call.routine.c_str());
    Value none = LLVMConstNull(ir_.pointer_type()), unused = LLVMGetPoison(ir_.integer_type(64));
    std::array arguments = {none, on_stack(addresses), on_stack(integers), unused, unused, none};
    LLVMBuildCall2(ir_, LLVMGlobalGetValueType(routine), routine, arguments.data(), arguments.size(), "");
    unwatched_steps_ += steps_in_routine;
  }

  /// A chunk has one thread.
  void operator()(const s::Barrier&) {}

 private:
  Value parameter(Parameter which) const { return LLVMGetParam(function_, which); }

  Value on_stack(std::span<const Value> values) {
    Type type = LLVMTypeOf(values[0]);
    Value array = ir_.local(LLVMArrayType2(type, values.size()));
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      LLVMBuildStore(ir_, values[i], ir_.element_address(type, array, ir_.integer(i)));
    return array;
  }

  void return_if_cancelled() {
    // The third field of runtime::KernelContext. It is fetched each time, so that it takes up no register.
    Value field = ir_.element_address(ir_.pointer_type(), parameter(context), ir_.integer(2));
    Value address = LLVMBuildLoad2(ir_, ir_.pointer_type(), field, "");
    Value flag = LLVMBuildLoad2(ir_, ir_.integer_type(8), address, "");
    for (Value load : {address, flag}) LLVMSetVolatile(load, 1);
    LLVMBasicBlockRef cancelled = ir_.new_block("cancelled"), goes_on = ir_.new_block("goes_on");
    LLVMBuildCondBr(ir_, LLVMBuildIsNotNull(ir_, flag, ""), cancelled, goes_on);
    ir_.continue_in(cancelled);
    LLVMBuildRet(ir_, ir_.integer(-1, 32));
    ir_.continue_in(goes_on);
  }

  Ir& ir_;
  Value function_;
  Scopes scopes_;
  Expressions expressions_;
  double unwatched_steps_ = 0;  ///< At most, in the loops so far of the body that is being emitted.
};

}  // namespace

Value emit_kernel(Ir& ir, const s::LoopNest& kernel, const Target& target) {
  Value function = declare_kernel(ir, "kernel");
  ir.continue_in(LLVMAppendBasicBlockInContext(ir.context(), function, "entry"));
  Statements(ir, kernel, target, function).emit(kernel.body);
  LLVMBuildRet(ir, ir.integer(0, 32));
  return function;
}

}  // namespace tensorkiln::codegen
