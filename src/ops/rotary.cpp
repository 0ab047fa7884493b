// Rotary position embeddings.
#include "ops/common.h"
#include "ops/heads.h"

namespace tensorkiln::ops {
namespace {

expr::Tensor rotary_embedding(Call& call) {
  const DType dtype = shared_dtype(call, 0, 3);
  const expr::Tensor x = input_by_heads(call, 0, "num_heads");
  const Shape& s = x.shape();
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim rotated = given == 0 ? s[3] : as_size(call, given, "rotary_embedding_dim is negative");
  call.shape_env.require_le(rotated, s[3], "rotary_embedding_dim is larger than a head");
  const Dim half = divide_evenly(call, rotated, 2, "an odd number of elements cannot be rotated in pairs");
  const Shape tokens = {s[0], s[2]}, angles = {s[0], s[2], half};

  const auto table = [&](std::size_t input) {
    const expr::Tensor& cache = input_of_rank(call, input, call.has_input(3) ? 2 : 3);
    call.shape_env.require_equal(cache.shape().back(), half,
                                 call.label(input) + " must have one angle for each pair");
    const auto element = [&](const Indices& i) {
      if (!call.has_input(3)) return read_broadcast(call, input_broadcast_to(call, input, angles), angles, i);
      const PrimExpr position =
          read_broadcast(call, input_broadcast_to(call, 3, tokens), tokens, Dims(i).first(2));
      return cache(checked_index(position, cache.shape()[0], "axis 0 of " + call.label(input)), i[2]);
    };
    return expr::compute(angles, element, "angles");
  };
  const expr::Tensor cosines = table(1), sines = table(2);
  const bool interleaved = call.flag("interleaved");
  // The first or the second member of each pair, rotated.
  const auto member = [&](bool second) {
    const auto element = [&](const Indices& i) {
      const Dim first = interleaved ? i[3] * 2 : i[3];
      const PrimExpr a = widen(x(with(i, 3, first))),
                     b = widen(x(with(i, 3, first + (interleaved ? 1 : half))));
      const PrimExpr cosine = widen(cosines(i[0], i[2], i[3])), sine = widen(sines(i[0], i[2], i[3]));
      return cast(dtype, second ? a * sine + b * cosine : a * cosine - b * sine);
    };
    const expr::Tensor result = expr::compute(with(s, 3, half), element, "rotated");
    return interleaved ? unsqueeze(call, result, 4) : result;
  };
  const expr::Tensor pairs =
      reshape(call, concat(call, {member(false), member(true)}, interleaved ? 4 : 3), with(s, 3, rotated));
  return like_first_input(call, concat(call, {pairs, slice_axis(x, 3, rotated, s[3] - rotated)}, 3));
}

}  // namespace

void define_rotary(Table& table) {
  table.add({"RotaryEmbedding", 23, "X cos_cache sin_cache position_ids? -> Y",
             "interleaved num_heads rotary_embedding_dim"},
            rotary_embedding);
}

}  // namespace tensorkiln::ops
