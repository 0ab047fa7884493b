#include "codegen/llvm/register_file.h"

#include "base/error.h"

namespace tensorkiln::codegen {
namespace {

std::int64_t at_lane(const Dim& offset, int lane) {
  return evaluate(offset, [&](const Atom&) { return lane; });
}

}  // namespace

void RegisterFile::declare(const schedule::Registers& declaration) {
  Type type = LLVMVectorType(ir_.type(declaration.buffer.dtype()), declaration.lanes);
  Buffer& buffer = buffers_[declaration.buffer.get()] = {declaration.lanes, {}};
  LLVMBasicBlockRef here = ir_.current_block();
  LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(here));
  LLVMPositionBuilder(ir_, entry, LLVMGetFirstInstruction(entry));
  for (std::int64_t i = 0; i < declaration.buffer.shape()[0].value(); i += buffer.lanes) {
    buffer.slots.push_back(LLVMBuildAlloca(ir_, type, ""));
  }
  ir_.continue_in(here);
  // Lanes that are never active still flow into masks, where an undefined value would spread.
  for (Value slot : buffer.slots) LLVMBuildStore(ir_, LLVMConstNull(type), slot);
}

Value RegisterFile::read(const expr::Tensor& tensor, const Dim& offset) const {
  const auto& [lanes, slots] = buffers_.at(tensor.get());
  const std::int64_t first = at_lane(offset, 0) / lanes;
  if (offset.is_constant())
    return LLVMBuildExtractElement(ir_, load(slots.at(first)), ir_.integer(offset.value() % lanes), "");

  std::int64_t second = first;
  std::vector<std::int64_t> picks;
  bool in_order = true;
  for (int lane = 0; lane < lanes; ++lane) {
    const std::int64_t element = at_lane(offset, lane), source = element / lanes;
    if (second == first) second = source;
    TK_ASSERT(source == first || source == second);
    picks.push_back(element % lanes + (source == first ? 0 : lanes));
    in_order = in_order && picks.back() == lane;
  }
  Value vector = load(slots.at(first));
  return in_order ? vector
                  : LLVMBuildShuffleVector(ir_, vector, load(slots.at(second)), ir_.integers(picks, 32), "");
}

void RegisterFile::write(const expr::Tensor& tensor, const Dim& offset, Value value, Value mask) const {
  const auto& [lanes, slots] = buffers_.at(tensor.get());
  const std::int64_t start = constant_term(offset);
  TK_ASSERT(start % lanes == 0 && as_atom(offset - start) != nullptr && extent_of(offset - start) == lanes);
  Value slot = slots.at(start / lanes);
  LLVMBuildStore(ir_, mask == nullptr ? ir_.splat(value, lanes) : ir_.select(mask, value, load(slot)), slot);
}

}  // namespace tensorkiln::codegen
