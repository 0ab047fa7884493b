// The way back from a packed constant to the weight, which lets a program hold only the packed one.
#pragma once

#include "ir/module.h"
#include "runtime/saved_program.h"

namespace tensorkiln::compiler {

/// Unpacking a smaller weight would cost more than keeping a copy of it does.
inline constexpr std::int64_t least_bytes_to_unpack = std::int64_t{16} << 10;

/// A stage that only moves elements of one weight, and perhaps widens them.
struct Rearrangement {
  expr::Tensor weight;
  /// A read of the stage's tensor, and the offset in the weight of the element that it gives. That is linear
  /// in their variables.
  expr::PrimExpr read;
  Dim offset;
  /// The same as strides. Its weight and its constant are left to the caller.
  runtime::PackedPart part;
};

/// For each weight whose every element those of the `folded` stages that are `stored` hold between them,
/// those stages.
std::vector<Rearrangement> find_rearrangements(const ir::Module& folded, const ir::TensorSet& stored);

/// Has each gather from such a weight read its packed form instead, so that an embedding which is tied to an
/// output layer is held once.
void gather_from_packed(std::span<const Rearrangement> rearrangements, ir::Module& code);

/// Copies the part's elements from `packed`, which is on the CPU, to their places in the weight.
void unpack(const runtime::PackedPart& part, const Tensor& packed, std::byte* weight);

}  // namespace tensorkiln::compiler
