// The table's dot instructions, against LLVM and against this CPU.
#include <gmock/gmock.h>
#include <llvm-c/TargetMachine.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/unaligned.h"
#include "codegen/linker.h"
#include "codegen/llvm/ir.h"
#include "runtime/loader.h"

namespace tensorkiln::codegen {
namespace {

/// A `runtime::Kernel` whose buffers are the sums, and the two operands.
std::string emit_dot(const Target& target, const Dot& dot, LLVMCodeGenFileType form) {
  const Ir ir;
  Type pointer = ir.pointer_type(), sums = LLVMVectorType(ir.integer_type(32), target.lanes());
  std::array parameters = {pointer, pointer};
  Value kernel =
      LLVMAddFunction(ir.module(), "kernel", LLVMFunctionType(ir.integer_type(32), parameters.data(), 2, 0));
  ir.add_attribute(kernel, "nounwind");
  ir.add_attribute(kernel, "min-legal-vector-width", std::to_string(8 * target.vector_bytes));
  ir.continue_in(LLVMAppendBasicBlockInContext(ir.context(), kernel, "entry"));
  const auto buffer = [&](int i) {
    return LLVMBuildLoad2(ir, pointer, ir.element_address(pointer, LLVMGetParam(kernel, 1), ir.integer(i)),
                          "");
  };

  const unsigned id = LLVMLookupIntrinsicID(dot.intrinsic.data(), dot.intrinsic.size());
  if (id == 0) return "LLVM has no such intrinsic";
  std::array overloads = {sums, LLVMVectorType(ir.type(dot.a), target.lanes() * dot.terms())};
  Value intrinsic = LLVMGetIntrinsicDeclaration(ir.module(), id, overloads.data(),
                                                LLVMIntrinsicIsOverloaded(id) != 0 ? 2 : 0);
  std::vector<Value> operands;
  for (int i = dot.accumulates ? 0 : 1; i < 3; ++i)
    operands.push_back(
        LLVMBuildLoad2(ir, LLVMTypeOf(LLVMGetParam(intrinsic, operands.size())), buffer(i), ""));
  EXPECT_EQ(operands.size(), LLVMCountParams(intrinsic));
  Value result =
      LLVMBuildCall2(ir, LLVMGlobalGetValueType(intrinsic), intrinsic, operands.data(), operands.size(), "");
  EXPECT_EQ(LLVMTypeOf(result),
            dot.saturates ? LLVMVectorType(ir.integer_type(16), 2 * target.lanes()) : sums);
  LLVMBuildStore(ir, result, buffer(0));
  LLVMBuildRet(ir, ir.integer(0, 32));

  LLVMMemoryBufferRef bytes = nullptr;
  char* error = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(make_machine(target).get(), ir.module(), form, &error, &bytes) != 0)
    return Owned<char*>(error, LLVMDisposeMessage).get();
  const Owned<LLVMMemoryBufferRef> owner(bytes, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(bytes), LLVMGetBufferSize(bytes)};
}

std::int64_t element(const void* vector, DType dtype, int i) {
  if (dtype == DType::int16) return load_element<std::int16_t>(vector, i);
  return dtype == DType::int8 ? load_element<std::int8_t>(vector, i) : load_element<std::uint8_t>(vector, i);
}

TEST(Dots, LlvmSelectsEachWithItsTargetsFeatures) {
  for (const Target& target : all_targets()) {
    for (const Dot& dot : target.dots) {
      EXPECT_THAT(emit_dot(target, dot, LLVMAssemblyFile),
                  ::testing::HasSubstr("\t" + std::string(dot.mnemonic) + "\t"))
          << target.name;
    }
  }
}

TEST(Dots, ThoseThatRunHereComputeWhatTheTableSays) {
  std::mt19937 random(1);
  for (const Target& target : all_targets()) {
    for (const Dot& dot : host_runs(target.name) ? target.dots : std::vector<Dot>()) {
      Image image = link(std::array{emit_dot(target, dot, LLVMObjectFile)});
      const runtime::LoadedCode code({target.name, std::move(image.bytes), std::move(image.entries), {}});
      alignas(64) std::array<std::uint32_t, 16> sums{}, a{}, b{};
      for (auto* vector : {&sums, &a, &b}) std::ranges::generate(*vector, std::ref(random));

      auto expected = sums;
      for (int lane = 0; lane < target.lanes(); ++lane) {
        if (!dot.accumulates) expected[lane] = 0;
        const auto product = [&](int i) {
          const int at = lane * dot.terms() + i;
          return element(a.data(), dot.a, at) * element(b.data(), dot.b, at);
        };
        for (int i = 0; i < dot.terms(); i += 2) {
          const std::int64_t pair = product(i) + product(i + 1);
          const auto saturated =
              static_cast<std::uint16_t>(std::clamp<std::int64_t>(pair, INT16_MIN, INT16_MAX));
          expected[lane] += dot.saturates ? std::uint32_t{saturated} << (8 * i) : pair;
        }
      }
      const std::array<void*, 3> buffers = {sums.data(), a.data(), b.data()};
      code.kernel(0)(nullptr, buffers.data(), nullptr, 0, 1, nullptr);
      EXPECT_EQ(sums, expected) << target.name << " " << dot.mnemonic;
    }
  }
}

}  // namespace
}  // namespace tensorkiln::codegen
