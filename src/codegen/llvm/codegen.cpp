#include "codegen/llvm/codegen.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <memory>
#include <utility>

#include "base/error.h"
#include "codegen/llvm/statements.h"
#include "os/cancellation.h"
#include "os/exit.h"
#include "os/library.h"

namespace tensorkiln::codegen {
namespace {

using Message = Owned<char*>;

// The templates have vectorised and unrolled, and indices are hoisted as they are emitted. What is left is to
// put the accumulators in registers, share equal values, and lift broadcasts and invariant loads out of
// loops.
constexpr const char* pass_list = "function(mem2reg,early-cse,loop-mssa(licm))";

// LLVM cannot be stopped, and takes a few tenths of a second over this many.
constexpr std::int64_t many_instructions = 10'000;

#ifdef TENSORKILN_STATIC_LLVM
constexpr auto llvm_statics = CompilerCall::Statics::kept;  // By cmake/bundled/llvm.cpp.
#else
constexpr auto llvm_statics = CompilerCall::Statics::destroyed_at_exit;
#endif

[[noreturn]] void fail_in_llvm(const char* step, const Message& message) {
  fail(ErrorKind::internal, "this is a bug in Tensorkiln, please report it: LLVM could not {}: {}", step,
       message.get());
}

void verify(const Ir& ir) {
  char* text = nullptr;
  const bool broken = LLVMVerifyModule(ir.module(), LLVMReturnStatusAction, &text) != 0;
  const Message message(text, LLVMDisposeMessage);
  if (broken) fail_in_llvm("verify a kernel", message);
}

std::int64_t count_instructions(Value function) {
  std::int64_t count = 0;
  for (auto* block = LLVMGetFirstBasicBlock(function); block != nullptr;
       block = LLVMGetNextBasicBlock(block)) {
    for (Value next = LLVMGetFirstInstruction(block); next != nullptr; next = LLVMGetNextInstruction(next))
      ++count;
  }
  return count;
}

/// A kernel in LLVM's IR. It is made, used and destroyed within a `CompilerCall`.
struct Unit {
  Unit(const schedule::LoopNest& kernel, const Target& target, Effort effort)
      : machine(
            make_machine(target, effort == Effort::quick ? LLVMCodeGenLevelNone : LLVMCodeGenLevelDefault)) {
    LLVMSetTarget(ir.module(), Message(LLVMGetTargetMachineTriple(machine.get()), LLVMDisposeMessage).get());
    LLVMSetModuleDataLayout(
        ir.module(),
        Owned<LLVMTargetDataRef>(LLVMCreateTargetDataLayout(machine.get()), LLVMDisposeTargetData).get());
    function = emit_kernel(ir, kernel, target);
    // Without these, x86 splits 512-bit vectors in two.
    ir.add_attribute(function, "prefer-vector-width", std::to_string(target.vector_bytes * 8));
    ir.add_attribute(function, "min-legal-vector-width", std::to_string(target.vector_bytes * 8));
    // LLVM aborts on bad IR, so it is checked in every build.
    verify(ir);
  }

  Owned<LLVMTargetMachineRef> machine;
  Ir ir;
  Value function = nullptr;
};

/// All of LLVM's part: its passes, and the code in that form.
std::string finish(const Unit& unit, Form form) {
  const Ir& ir = unit.ir;
  LLVMTargetMachineRef machine = unit.machine.get();
  const Owned<LLVMPassBuilderOptionsRef> options(LLVMCreatePassBuilderOptions(),
                                                 LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPasses(ir.module(), pass_list, machine, options.get())) {
    fail_in_llvm("optimise a kernel", Message(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage));
  }
  if (form == Form::llvm_ir) return Message(LLVMPrintModuleToString(ir.module()), LLVMDisposeMessage).get();

  char* error = nullptr;
  LLVMMemoryBufferRef bytes = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, ir.module(),
                                          form == Form::object ? LLVMObjectFile : LLVMAssemblyFile, &error,
                                          &bytes) != 0) {
    fail_in_llvm("emit a kernel", Message(error, LLVMDisposeMessage));
  }
  const Owned<LLVMMemoryBufferRef> owner(bytes, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(bytes), LLVMGetBufferSize(bytes)};
}

/// Loading LLVM runs initialisers all over it, most of them for what is never used.
[[gnu::constructor]] void release_after_loading() { release_memory(); }

}  // namespace

void release_memory() { release_library_pages(reinterpret_cast<const void*>(&LLVMGetVersion)); }

std::string llvm_version() {
  unsigned major = 0, minor = 0, patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  return fmt::format("{}.{}.{}", major, minor, patch);
}

std::string generate(const schedule::LoopNest& kernel, const Target& target, Form form, Effort effort) {
  std::shared_ptr<Unit> large;
  {
    const CompilerCall call(llvm_statics);
    auto unit = std::make_shared<Unit>(kernel, target, effort);
    if (count_instructions(unit->function) < many_instructions) return finish(*unit, form);
    large = std::move(unit);
  }
  const auto code = std::make_shared<std::string>();
  run_or_abandon([code, large = std::move(large), form]() mutable {
    const CompilerCall call(llvm_statics);
    *code = finish(*std::exchange(large, nullptr), form);
  });
  return std::move(*code);
}

}  // namespace tensorkiln::codegen
