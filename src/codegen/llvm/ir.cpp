#include "codegen/llvm/ir.h"

#include <llvm-c/Support.h>
#include <llvm-c/Target.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/error.h"

namespace tensorkiln::codegen {
namespace {

Type element_type(Value value) {
  return Ir::lanes_of(value) == 0 ? LLVMTypeOf(value) : LLVMGetElementType(LLVMTypeOf(value));
}

void initialise_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
#ifdef TENSORKILN_STATIC_LLVM
    // Strength reduction takes a third of LLVM's time, and since indices are hoisted already, gains under 1%.
    // Options are global, so an LLVM that others may share is left as it is.
    const std::array options = {"tensorkiln", "-disable-lsr", "-disable-x86-domain-reassignment"};
    LLVMParseCommandLineOptions(options.size(), options.data(), "");
#endif
  });
}

}  // namespace

Owned<LLVMTargetMachineRef> make_machine(const Target& target, LLVMCodeGenOptLevel level) {
  initialise_llvm();
  const auto [triple, cpu, features] = target.llvm;
  LLVMTargetRef backend = nullptr;
  TK_ASSERT(LLVMGetTargetFromTriple(triple, &backend, nullptr) == 0);
  return {LLVMCreateTargetMachine(backend, triple, cpu, features, level, LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

Ir::Ir()
    : context_(LLVMContextCreate(), LLVMContextDispose),
      module_(LLVMModuleCreateWithNameInContext("kernel", context()), LLVMDisposeModule),
      builder_(LLVMCreateBuilderInContext(context()), LLVMDisposeBuilder) {}

Value Ir::local(Type type) const {
  LLVMBasicBlockRef here = current_block(), entry = LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(here));
  LLVMPositionBuilder(*this, entry, LLVMGetFirstInstruction(entry));
  Value address = LLVMBuildAlloca(*this, type, "");
  continue_in(here);
  return address;
}

Type Ir::type(DType dtype) const { return dtype == DType::bool_ ? integer_type(1) : stored_type(dtype); }

Type Ir::stored_type(DType dtype) const {
  if (dtype == DType::float32) return LLVMFloatTypeInContext(context());
  if (dtype == DType::float64) return LLVMDoubleTypeInContext(context());
  return integer_type(static_cast<int>(itemsize(dtype)) * 8);
}

int Ir::lanes_of(Value value) {
  Type type = LLVMTypeOf(value);
  return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? static_cast<int>(LLVMGetVectorSize(type)) : 0;
}

Type Ir::shaped(Type element, Value like) {
  return lanes_of(like) == 0 ? element : LLVMVectorType(element, lanes_of(like));
}

Value Ir::constant(expr::Scalar value) const {
  const int bits = value.dtype == DType::bool_ ? 1 : static_cast<int>(itemsize(value.dtype)) * 8;
  return LLVMConstBitCast(LLVMConstInt(integer_type(bits), value.bits, 0), type(value.dtype));
}

Value Ir::integer(std::int64_t value, int bits) const { return LLVMConstInt(integer_type(bits), value, 1); }

Value Ir::number_like(Value like, double value) const {
  return splat(LLVMConstReal(element_type(like), value), lanes_of(like));
}

Value Ir::integer_like(Value like, std::uint64_t value) const {
  Type type = element_type(like);
  return splat(LLVMConstInt(type, value & (~0ULL >> (64 - LLVMGetIntTypeWidth(type))), 0), lanes_of(like));
}

Value Ir::integers(std::span<const std::int64_t> values, int bits) const {
  std::vector<Value> elements;
  for (const std::int64_t value : values) elements.push_back(integer(value, bits));
  return LLVMConstVector(elements.data(), elements.size());
}

Value Ir::constant_data(Value value) {
  for (const auto& [held, global] : constant_data_) {
    if (held == value) return global;
  }
  Value global = LLVMAddGlobal(module(), LLVMTypeOf(value), "");
  LLVMSetInitializer(global, value);
  LLVMSetGlobalConstant(global, 1);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  LLVMSetAlignment(global, 64);
  constant_data_.emplace_back(value, global);
  return global;
}

Value Ir::splat(Value value, int lanes) const {
  if (lanes == 0 || lanes_of(value) != 0) return value;
  Value unset = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(value), lanes));
  Value first = LLVMBuildInsertElement(*this, unset, value, integer(0), "");
  return LLVMBuildShuffleVector(*this, first, unset, LLVMConstNull(LLVMVectorType(integer_type(32), lanes)),
                                "");
}

void Ir::match_lanes(std::span<Value> values) const {
  int lanes = 0;
  for (Value value : values) lanes = std::max(lanes, lanes_of(value));
  for (Value& value : values) value = splat(value, lanes);
}

Value Ir::select(Value condition, Value a, Value b) const {
  const int lanes = std::max({lanes_of(condition), lanes_of(a), lanes_of(b)});
  return LLVMBuildSelect(*this, condition, splat(a, lanes), splat(b, lanes), "");
}

Value Ir::any(Value mask) const {
  if (lanes_of(mask) == 0) return mask;
  return LLVMBuildIsNotNull(*this, LLVMBuildBitCast(*this, mask, integer_type(lanes_of(mask)), ""), "");
}

Value Ir::element_address(Type element, Value base, Value offset) const {
  // Not `inbounds`: part of an offset, or a prefetch, may point outside the buffer.
  return LLVMBuildGEP2(*this, element, base, &offset, 1, "");
}

Value Ir::intrinsic(std::string_view name, std::initializer_list<Type> overloads,
                    std::initializer_list<Value> args) const {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  TK_ASSERT(id != 0);
  std::vector<Type> types = overloads;
  std::vector<Value> operands = args;
  Value function = LLVMGetIntrinsicDeclaration(module(), id, types.data(), types.size());
  return LLVMBuildCall2(*this, LLVMGlobalGetValueType(function), function, operands.data(), operands.size(),
                        "");
}

Value Ir::call_library(const std::string& name, std::span<const Value> args) const {
  std::vector<Type> types(args.size(), element_type(args[0]));
  Type signature = LLVMFunctionType(types[0], types.data(), types.size(), 0);
  Value function = LLVMGetNamedFunction(module(), name.c_str());
  if (function == nullptr) {
    function = LLVMAddFunction(module(), name.c_str(), signature);
    add_attribute(function, "nounwind");
    // Or LLVM may swap it for a relative, such as sincos, that the loader does not have.
    add_attribute(function, "nobuiltin");
  }
  std::vector<Value> operands(args.begin(), args.end());
  const auto call = [&] {
    return LLVMBuildCall2(*this, signature, function, operands.data(), operands.size(), "");
  };
  if (lanes_of(args[0]) == 0) return call();
  Value result = LLVMGetPoison(LLVMTypeOf(args[0]));
  for (int lane = 0; lane < lanes_of(result); ++lane) {
    for (std::size_t i = 0; i < args.size(); ++i)
      operands[i] = LLVMBuildExtractElement(*this, args[i], integer(lane), "");
    result = LLVMBuildInsertElement(*this, result, call(), integer(lane), "");
  }
  return result;
}

LLVMBasicBlockRef Ir::new_block(const char* name) const {
  return LLVMAppendBasicBlockInContext(context(), LLVMGetBasicBlockParent(current_block()), name);
}

void Ir::add_attribute(Value function, const std::string& key, const std::string& value) const {
  LLVMAttributeRef attribute =
      value.empty()
          ? LLVMCreateEnumAttribute(context(), LLVMGetEnumAttributeKindForName(key.data(), key.size()), 0)
          : LLVMCreateStringAttribute(context(), key.data(), key.size(), value.data(), value.size());
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, attribute);
}

}  // namespace tensorkiln::codegen
