// The steps that the templates share: merging axes, cutting them into tiles, and tiles into vectors.
#pragma once

#include "ir/axes.h"
#include "schedule/builder.h"

namespace tensorkiln::schedule {

/// What a template implements: for each value of the axes, `element = body`.
struct Nest : Definition {
  PrimExpr element;
  /// Elements, which need not exist, that a template with arithmetic to hide it behind may prefetch.
  Exprs wanted_next{};
};

/// The stage in terms of the kernel's arguments. Its element is undefined unless it is one of them.
Nest nest_of(const Stage& stage, const Storage& arguments);

/// Joins each run of neighbouring axes that the expressions only ever use as one row-major index.
void merge_axes(std::vector<Dim>& axes, Exprs& expressions);

/// The nest in the generic form and over buffers, with as few axes as possible, none of extent 1.
Nest collapse(const Builder& b, const Nest& nest);

/// The indices [start, start + count) of an axis that has `extent` of them.
struct Span {
  Dim start, count, extent;
};

/// Cuts each extent into tiles of its size, the last perhaps shorter, and runs the body on all of them in
/// parallel.
void for_each_tile(Builder& b, std::span<const Dim> extents, std::span<const Dim> sizes,
                   FunctionRef<void(const std::vector<Span>&)> body);

/// The tile size that covers `extent` in as few tiles as `limit` would, but evenly.
Dim even_tile(const Dim& extent, const Dim& limit);

/// Runs `whole(first)` on each full step of the span, and `rest(remainder)` on what is left, if anything is.
/// Only the last tile of an axis may have a count that `step` does not divide.
void for_each_step(Builder& b, const Span& span, std::int64_t step, Builder::IndexedBody whole,
                   FunctionRef<void(const Span&)> rest);

/// Covers the span with vectors, the last perhaps partly active. The body gets the index and the lane.
void for_each_vector(Builder& b, const Span& span, int width,
                     FunctionRef<void(const Dim& index, const Dim& lane)> body);

/// Pairs each axis with the start of its tile.
Substitution tile_origin(std::span<const Dim> axes, std::span<const Span> tile);

}  // namespace tensorkiln::schedule
