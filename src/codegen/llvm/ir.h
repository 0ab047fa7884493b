// A thin layer over LLVM's C interface: one module, its builder, and values that are scalars or vectors.
#pragma once

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "expr/scalar.h"
#include "target/target.h"

namespace tensorkiln::codegen {

using Value = LLVMValueRef;
using Type = LLVMTypeRef;

/// Owns an LLVM object.
template <typename Ref>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, void (*)(Ref)>;

Owned<LLVMTargetMachineRef> make_machine(const Target& target,
                                         LLVMCodeGenOptLevel level = LLVMCodeGenLevelDefault);

class Ir {
 public:
  Ir();

  LLVMContextRef context() const { return context_.get(); }
  LLVMModuleRef module() const { return module_.get(); }
  /// So that it can be passed to the LLVMBuild functions.
  operator LLVMBuilderRef() const { return builder_.get(); }

  // A bool is an i1, and a narrow float is its bits.
  Type type(DType dtype) const;
  /// As it is in memory, where a bool is a byte.
  Type stored_type(DType dtype) const;
  Type integer_type(int bits) const { return LLVMIntTypeInContext(context(), bits); }
  Type pointer_type() const { return LLVMPointerTypeInContext(context(), 0); }

  /// 0 for a scalar.
  static int lanes_of(Value value);
  /// The element type with as many lanes as `like` has.
  static Type shaped(Type element, Value like);

  Value constant(expr::Scalar value) const;
  Value integer(std::int64_t value, int bits = 64) const;
  /// A number of the same type as `like`, in every lane.
  Value number_like(Value like, double value) const;
  Value integer_like(Value like, std::uint64_t value) const;
  Value integers(std::span<const std::int64_t> values, int bits) const;
  /// The address of read-only memory that holds `value`.
  Value constant_data(Value value);

  /// A scalar repeated; a vector, or with no lanes a scalar, as it is.
  Value splat(Value value, int lanes) const;
  /// Makes all of them vectors, if any is.
  void match_lanes(std::span<Value> values) const;
  Value select(Value condition, Value a, Value b) const;
  /// Whether any lane of a vector of bools is true.
  Value any(Value mask) const;
  Value element_address(Type element, Value base, Value offset) const;

  Value intrinsic(std::string_view name, std::initializer_list<Type> overloads,
                  std::initializer_list<Value> args) const;
  /// Calls a C library function whose result has the type of its arguments, once for each lane.
  Value call_library(const std::string& name, std::span<const Value> args) const;

  LLVMBasicBlockRef current_block() const { return LLVMGetInsertBlock(*this); }
  LLVMBasicBlockRef new_block(const char* name) const;
  void continue_in(LLVMBasicBlockRef block) const { LLVMPositionBuilderAtEnd(*this, block); }
  /// Space in the frame of the current function.
  Value local(Type type) const;
  void add_attribute(Value function, const std::string& key, const std::string& value = "") const;

 private:
  Owned<LLVMContextRef> context_;
  Owned<LLVMModuleRef> module_;
  Owned<LLVMBuilderRef> builder_;
  std::vector<std::pair<Value, Value>> constant_data_;
};

}  // namespace tensorkiln::codegen
