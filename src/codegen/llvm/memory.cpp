#include "codegen/llvm/memory.h"

#include <llvm/Config/llvm-config.h>

#include <bit>
#include <numeric>
#include <optional>
#include <set>

#include "base/error.h"

namespace tensorkiln::codegen {
namespace {

/// The masked intrinsics took an alignment before the mask until LLVM 22.
Value masked(const Ir& ir, std::string_view name, Type type, Value data, Value address, Value mask) {
  const bool loads = data == nullptr;
  Value last = loads ? LLVMConstNull(type) : mask;
  const std::initializer_list<Type> types = {type, LLVMTypeOf(address)};
  if constexpr (LLVM_VERSION_MAJOR >= 22) {
    return loads ? ir.intrinsic(name, types, {address, mask, last})
                 : ir.intrinsic(name, types, {data, address, last});
  }
  Value alignment = ir.integer(1, 32);
  return loads ? ir.intrinsic(name, types, {address, alignment, mask, last})
               : ir.intrinsic(name, types, {data, address, alignment, last});
}

/// The number of lanes that are on, for a constant mask that has them first.
std::optional<int> leading_lanes(Value mask) {
  if (LLVMIsConstant(mask) == 0) return std::nullopt;
  int count = 0;
  for (int lane = 0; lane < Ir::lanes_of(mask); ++lane) {
    if (LLVMIsNull(LLVMGetAggregateElement(mask, lane)) != 0) continue;
    if (count++ != lane) return std::nullopt;
  }
  return count;
}

Value all_lanes(const Ir& ir, int lanes) {
  return LLVMConstAllOnes(LLVMVectorType(ir.integer_type(1), lanes));
}

}  // namespace

std::vector<std::int64_t> lane_offsets(const Dim& offset, int lanes) {
  std::vector<std::int64_t> offsets(lanes);
  for (int lane = 0; lane < lanes; ++lane)
    offsets[lane] = evaluate(offset, [&](const Atom&) { return lane; });
  return offsets;
}

Value pick_lanes(const Ir& ir, std::span<const std::int64_t> elements,
                 FunctionRef<Value(std::int64_t)> vector) {
  const std::int64_t lanes = std::ssize(elements);
  std::set<std::int64_t> sources;
  for (const std::int64_t element : elements) sources.insert(element / lanes);
  Value result = vector(sources.extract(sources.begin()).value());
  std::vector<std::int64_t> in_order(lanes), picks(lanes);
  std::iota(in_order.begin(), in_order.end(), 0);
  std::ranges::transform(elements, picks.begin(), [&](std::int64_t element) { return element % lanes; });
  if (sources.empty() && picks != in_order)
    return LLVMBuildShuffleVector(ir, result, result, ir.integers(picks, 32), "");
  for (const std::int64_t source : sources) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      if (elements[lane] / lanes == source) picks[lane] = lanes + elements[lane] % lanes;
    }
    result = LLVMBuildShuffleVector(ir, result, vector(source), ir.integers(picks, 32), "");
    picks = in_order;
  }
  return result;
}

Value emit_load(const Ir& ir, const Access& access) {
  Type element = ir.stored_type(access.dtype);
  Type type = access.lanes == 0 ? element : LLVMVectorType(element, access.lanes);
  Value value = nullptr;
  if (Ir::lanes_of(access.address) != 0) {
    value = masked(ir, "llvm.masked.gather", type, nullptr, access.address,
                   access.mask != nullptr ? access.mask : all_lanes(ir, access.lanes));
  } else if (access.lanes != 0 && access.mask != nullptr) {
    value = masked(ir, "llvm.masked.load", type, nullptr, access.address, access.mask);
  } else {
    value = LLVMBuildLoad2(ir, type, access.address, "");
    LLVMSetAlignment(value, 1);
    LLVMSetVolatile(value, access.is_volatile ? 1 : 0);
    if (access.constant) {
      constexpr std::string_view kind = "invariant.load";
      LLVMSetMetadata(value, LLVMGetMDKindIDInContext(ir.context(), kind.data(), kind.size()),
                      LLVMMetadataAsValue(ir.context(), LLVMMDNodeInContext2(ir.context(), nullptr, 0)));
    }
  }
  return access.dtype == DType::bool_ ? LLVMBuildIsNotNull(ir, value, "") : value;
}

void emit_store(const Ir& ir, const Access& access, Value value) {
  Type element = ir.stored_type(access.dtype);
  value = ir.splat(value, access.lanes);
  if (access.dtype == DType::bool_) value = LLVMBuildZExt(ir, value, Ir::shaped(element, value), "");
  const auto store = [&](Value part, Value address) {
    LLVMSetAlignment(LLVMBuildStore(ir, part, address), 1);
  };

  if (Ir::lanes_of(access.address) != 0) {
    masked(ir, "llvm.masked.scatter", LLVMTypeOf(value), value, access.address,
           access.mask != nullptr ? access.mask : all_lanes(ir, access.lanes));
  } else if (access.lanes == 0 || access.mask == nullptr) {
    store(value, access.address);
  } else if (const auto count = leading_lanes(access.mask)) {
    // A masked store takes dozens of cycles on AMD cores; two or three plain ones do not.
    for (int done = 0; done < *count;) {
      std::vector<std::int64_t> picks(std::bit_floor(static_cast<unsigned>(*count - done)));
      std::iota(picks.begin(), picks.end(), done);
      store(LLVMBuildShuffleVector(ir, value, value, ir.integers(picks, 32), ""),
            ir.element_address(element, access.address, ir.integer(done)));
      done += static_cast<int>(picks.size());
    }
  } else {
    masked(ir, "llvm.masked.store", LLVMTypeOf(value), value, access.address, access.mask);
  }
}

void RegisterFile::declare(const schedule::Registers& declaration) {
  Type type = LLVMVectorType(ir_.type(declaration.buffer.dtype()), declaration.lanes);
  Buffer& buffer = buffers_[declaration.buffer.get()] = {declaration.lanes, {}};
  for (std::int64_t i = 0; i < declaration.buffer.shape()[0].value(); i += buffer.lanes) {
    buffer.slots.push_back(ir_.local(type));
  }
  // Lanes that are never active still flow into masks, where an undefined value would spread.
  for (Value slot : buffer.slots) LLVMBuildStore(ir_, LLVMConstNull(type), slot);
}

Value RegisterFile::read(const expr::Tensor& tensor, const Dim& offset) const {
  const auto& [lanes, slots] = buffers_.at(tensor.get());
  if (offset.is_constant()) {
    return LLVMBuildExtractElement(ir_, load(slots.at(offset.value() / lanes)),
                                   ir_.integer(offset.value() % lanes), "");
  }
  return pick_lanes(ir_, lane_offsets(offset, lanes),
                    [&](std::int64_t slot) { return load(slots.at(slot)); });
}

void RegisterFile::write(const expr::Tensor& tensor, const Dim& offset, Value value, Value mask) const {
  const auto& [lanes, slots] = buffers_.at(tensor.get());
  const std::int64_t start = constant_term(offset);
  TK_ASSERT(start % lanes == 0 && as_atom(offset - start) != nullptr && extent_of(offset - start) == lanes);
  Value slot = slots.at(start / lanes);
  LLVMBuildStore(ir_, mask == nullptr ? ir_.splat(value, lanes) : ir_.select(mask, value, load(slot)), slot);
}

}  // namespace tensorkiln::codegen
