// Applying a contraction's consumer to a tile of sums, and storing what comes of it.
#pragma once

#include "ir/contraction.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// `element = value` for the row `m` and the column `n`, where `total` in the value stands for their sum.
struct Consumer {
  Dim m, n;
  PrimExpr element, value, total;

  /// Whether it is so little code that it may be written out for every register of a tile.
  bool is_small() const;
};

/// The results of one register tile.
class TileResults {
 public:
  using Sum = FunctionRef<PrimExpr(const Dim& row, const Dim& column)>;

  /// `origin` gives the batch indices. `rows` are the tile's real rows, and `panel` counts its columns.
  TileResults(Builder& b, const Consumer& consumer, const RegisterTile& shape, Substitution origin,
              Dim first_row, Dim rows, Dim panel);

  /// Whether the product has all the tile's columns.
  PrimExpr is_whole() const;
  /// Fetches what the tile will write, and what the consumer reads beside it, where that is too large for L2.
  void prefetch() const;

  /// Inside `Lanes`: one vector of a whole tile.
  void store_vector(const Dim& row, const Dim& column, const PrimExpr& sum) const;
  // Outside `Lanes`: every row.
  void store_whole(Sum sum) const;
  void store_partial(Sum sum) const;

 private:
  PrimExpr at(const PrimExpr& e, const Dim& row, const Dim& column) const;
  PrimExpr value_at(const Dim& row, const Dim& column, const PrimExpr& sum) const;

  Builder& b_;
  const Consumer& consumer_;
  RegisterTile shape_;
  Substitution origin_;
  Dim first_row_, rows_, panel_;
};

}  // namespace tensorkiln::schedule
