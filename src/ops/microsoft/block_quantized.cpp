// Block-quantised weights of 2, 4 or 8 bits. They are dequantised only where they are used.
#include "ops/contraction.h"
#include "ops/microsoft/microsoft.h"

namespace tensorkiln::ops::microsoft {
namespace {

int bits_of(const Call& call) {
  const std::int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::unsupported, "bits is {}, expected 2, 4 or 8", bits);
  return static_cast<int>(bits);
}

enum Input : std::size_t { activations, codes, scales, zero_points, groups, bias };

/// The dequantised weights: [N, blocks, bytes of a block, codes of a byte].
expr::Tensor dequantized_weights(Call& call, const Shape& shape, const Dim& depth) {
  const int bits = bits_of(call);
  const DType wide = widen(call.input(activations).dtype());
  const Shape per_block = {shape[0], shape[1]};
  const expr::Tensor packed = reshape(call, call.input(codes), {shape[0], shape[1], shape[2]}),
                     scale = reshape(call, float_input(call, scales), per_block);
  expr::Tensor zero;
  if (call.has_input(zero_points) && is_float(call.input(zero_points).dtype())) {
    zero = reshape(call, call.input(zero_points), per_block);
  } else if (call.has_input(zero_points)) {
    const expr::Tensor bytes =
        reshape(call, call.input(zero_points), {shape[0], ceildiv(shape[1], shape[3])});
    const auto element = [&](const Indices& i) {
      return cast(DType::uint8, code_in(bytes(i[0], floordiv(i[1], shape[3])), bits, mod(i[1], shape[3])));
    };
    zero = expr::compute(per_block, element, "zero_points");
  }
  const auto element = [&](const Indices& i) {
    PrimExpr block = i[1];
    if (call.has_input(groups)) {
      call.shape_env.require_le(depth, input_of_rank(call, groups, 1).shape()[0], "g_idx is shorter than K");
      const Dim k = min(flatten_index(Dims(i).subspan(1), Dims(shape).subspan(1)), depth - 1);
      block = checked_index(call.input(groups)(k), shape[1], "the blocks of B");
    }
    const PrimExpr offset = zero.defined() ? cast(wide, zero(i[0], block)) : 1 << (bits - 1);
    return (cast(wide, code_in(packed(i[0], i[1], i[2]), bits, i[3])) - offset) *
           cast(wide, scale(i[0], block));
  };
  const expr::Tensor weights = expr::compute(shape, element, "dequantized");
  // Level 4 allows 8 bits, with a range for each block. The lower levels allow narrow floats, which gain
  // nothing.
  const bool has_integers = call.integer("accuracy_level", 0) == 4 && !call.has_input(groups) &&
                            !(zero.defined() && is_float(zero.dtype())) && weights->is_constant;
  return has_integers ? with_activation_ranges(weights, {expr::ActivationRanges::Kind::blocks}) : weights;
}

expr::Tensor matmul_nbits(Call& call) {
  if (call.flag("weight_prepacked"))
    fail(ErrorKind::unsupported, "weights that are packed for a GPU are not supported");
  const expr::Tensor& a = float_input(call, activations, 1);
  const int last = a.rank() - 1, per_byte = 8 / bits_of(call);
  const std::int64_t block = positive_attribute(call, "block_size");
  if (block % per_byte != 0)
    fail(ErrorKind::value, "block_size is {}, which does not fill whole bytes", block);
  const Dim depth = positive_attribute(call, "K"), columns = positive_attribute(call, "N");
  call.shape_env.require_equal(a.shape()[last], depth, "the last axis of A is not K");

  const Shape along_k = {ceildiv(depth, block), block / per_byte, per_byte},
              shape = with(a.shape(), last, columns);
  // An empty B stands for a projection that is left out.
  expr::Tensor sums = filled(shape, expr::make_constant(widen(a.dtype()), 0));
  if (product(call.input(codes).shape()) != 0) {
    const expr::Tensor weights = dequantized_weights(call, joined(Shape{columns}, along_k), depth);
    const expr::Tensor padded = embed(a, with(a.shape(), last, product(along_k)), Shape(a.rank()), 0);
    const auto element = [&](const Indices& i) {
      const std::vector<Dim> k = reduce_axes(along_k);
      return sum_of_products(padded(with(i, last, flatten_index(k, along_k))),
                             weights(joined(Dims(i).last(1), k)), k);
    };
    sums = expr::compute(shape, element, "product");
  }
  return cast_to(a.dtype(), call.has_input(bias)
                                ? wide_sum(call, {sums, input_of_shape(call, bias, Shape{columns})})
                                : sums);
}

expr::Tensor gather_block_quantized(Call& call) {
  const expr::Tensor &data = input_of_least_rank(call, 0, 1), &indices = integer_input(call, 1),
                     &scale = float_input(call, 2);
  const int last = data.rank() - 1, axis = to_axis(call.integer("gather_axis", 0), data.rank()),
            blocked = to_axis(call.integer("quantize_axis", 1), data.rank());
  // Bytes hold several codes along the last axis, and so do their zero points.
  const bool in_bytes = data.dtype() == DType::uint8;
  const int bits = in_bytes ? bits_of(call) : 8, per_byte = 8 / bits;
  if (per_byte > 1 && axis == last) fail(ErrorKind::value, "gather_axis cannot be the axis that is packed");
  const Shape shape = with(data.shape(), last, data.shape()[last] * per_byte);
  const Dim block = call.integer("block_size", 128) == 0 ? max(shape[blocked], 1)
                                                         : positive_attribute(call, "block_size", 128);
  const Shape blocks = with(shape, blocked, ceildiv(shape[blocked], block));
  input_broadcast_to(call, 2, blocks);
  input_of_rank(call, 2, data.rank());
  if (call.has_input(3)) input_of_shape(call, 3, with(blocks, last, ceildiv(blocks[last], per_byte)));

  const DType wide = widen(scale.dtype());
  const auto number_at = [&](const expr::Tensor& x, Exprs at) {
    if (per_byte == 1) return cast(wide, x(at));
    const Dim position = at[last]->index;
    at[last] = floordiv(position, per_byte);
    return cast(wide, code_in(x(at), bits, mod(position, per_byte)));
  };
  const auto element = [&](const Indices& all) {
    const Dims i = all;
    const PrimExpr index = cast(DType::int64, indices(i.subspan(axis, indices.rank())));
    const auto value = [&] {
      const Exprs at = with_index(joined(i.first(axis), Shape{0}, i.subspan(axis + indices.rank())), axis,
                                  wrapped_index(index, shape[axis], "data"));
      Exprs of_block = at;
      of_block[blocked] = apply(Op::floordiv, {at[blocked], block});
      const PrimExpr zero = call.has_input(3) ? number_at(call.input(3), of_block)
                            : in_bytes        ? 1 << (bits - 1)
                                              : 0;
      for (int k = 0; k <= last; ++k) {
        if (scale.shape()[k] != blocks[k]) of_block[k] = apply(Op::min, {of_block[k], scale.shape()[k] - 1});
      }
      return cast(scale.dtype(), (number_at(data, at) - zero) * widen(scale(of_block)));
    };
    // Unlike Gather, it gives zeros for an index that is out of range.
    return only_where(in_range(index, -shape[axis], shape[axis]), value,
                      expr::make_constant(scale.dtype(), 0));
  };
  return expr::compute(joined(Dims(shape).first(axis), indices.shape(), Dims(shape).subspan(axis + 1)),
                       element, "gathered");
}

}  // namespace

PrimExpr code_in(const PrimExpr& byte, int bits, const Dim& position) {
  if (byte.dtype() != DType::uint8) fail(ErrorKind::type, "packed weights and zero points must be uint8");
  const PrimExpr whole = cast(DType::int32, byte);
  return bits == 8 ? whole : (whole >> expr::cast(DType::int32, position * bits)) & ((1 << bits) - 1);
}

void define_block_quantized(Table& table) {
  table.add(row("MatMulNBits", "A B scales zero_points? g_idx? bias? -> Y",
                "K N accuracy_level bits block_size weight_prepacked", "No prepacked weights"),
            matmul_nbits);
  table.add(row("GatherBlockQuantized", "data indices scales zero_points? -> output",
                "bits block_size gather_axis quantize_axis"),
            gather_block_quantized);
}

}  // namespace tensorkiln::ops::microsoft
