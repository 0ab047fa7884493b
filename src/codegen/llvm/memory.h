// Loads and stores, scalar or vector, of buffers in memory and in registers. None touches an element of an
// inactive lane.
#pragma once

#include <unordered_map>

#include "codegen/llvm/ir.h"
#include "schedule/loop_ir.h"

namespace tensorkiln::codegen {

/// Where a vector's elements are.
struct Access {
  DType dtype;
  Value address;  ///< Of the first of consecutive elements; or a vector, with one address for each lane.
  int lanes = 0;  ///< 0 for a single element.
  Value mask = nullptr;   ///< Null if every lane is active.
  bool constant = false;  ///< Whether the memory stays the same throughout the kernel.
  bool is_volatile = false;
};

/// Inactive lanes read as zero. No alignment is assumed.
/// The value of `offset`, whose only variable is the lane, in each lane.
std::vector<std::int64_t> lane_offsets(const Dim& offset, int lanes);
/// The vector of those elements of some vectors that are laid end to end. `vector` gives one by its number.
Value pick_lanes(const Ir& ir, std::span<const std::int64_t> elements,
                 FunctionRef<Value(std::int64_t)> vector);

Value emit_load(const Ir& ir, const Access& access);
void emit_store(const Ir& ir, const Access& access, Value value);

/// Buffers that live in vector registers. Each register is a stack slot that is only ever loaded and stored
/// whole, which `mem2reg` turns into values.
class RegisterFile {
 public:
  explicit RegisterFile(Ir& ir) : ir_(ir) {}

  void declare(const schedule::Registers& declaration);
  bool holds(const expr::Tensor& buffer) const { return buffers_.contains(buffer.get()); }

  /// `offset` is a constant, or a function of the lane alone.
  Value read(const expr::Tensor& buffer, const Dim& offset) const;
  /// Writes the lanes of one register that are on in `mask`, or all if that is null.
  void write(const expr::Tensor& buffer, const Dim& offset, Value value, Value mask) const;

 private:
  struct Buffer {
    int lanes;
    std::vector<Value> slots;
  };

  Value load(Value slot) const { return LLVMBuildLoad2(ir_, LLVMGetAllocatedType(slot), slot, ""); }

  Ir& ir_;
  std::unordered_map<const expr::TensorNode*, Buffer> buffers_;
};

}  // namespace tensorkiln::codegen
