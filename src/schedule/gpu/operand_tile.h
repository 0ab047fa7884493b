// One side of a contraction on its way from memory, through shared memory, into registers.
#pragma once

#include "schedule/gpu/contraction_tile.h"
#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {

/// The rows or the columns.
struct Side {
  std::vector<Dim> axes;
  /// The operand and, if there is one, whether each term counts. Their reads are flattened.
  Exprs values;
  std::int64_t size, in_thread;  ///< How many a workgroup has, and how many one thread has.
  Dim tile;                      ///< Which of the tiles this workgroup has.
  Dim place;                     ///< This thread's, among the `size / in_thread` that have different ones.
};

/// It lies in shared memory the way that it runs in memory, along the depth or across it. So both copies move
/// vectors, and neither has a bank conflict.
class OperandTile {
 public:
  /// Declares `stages` buffers in shared memory, and the registers that a load waits in.
  OperandTile(Builder& b, Side side, std::vector<Dim> depth, const ContractionTile& tile, std::int64_t stages,
              const Dim& thread);

  /// Starts this thread's loads for a step. Past the end of the depth the values are zero; past the end of
  /// the side they repeat the last, whose results are not stored.
  void fetch(const Dim& step);
  /// Puts them in shared memory.
  void put(const Dim& stage);
  /// Reads this thread's part of the four terms from `first` into registers.
  void read_fragment(const Dim& stage, const Dim& first);
  /// The values there, for the thread's `i`th row or column.
  Exprs at(const Dim& i, const Dim& term) const;

  /// Where in the tile the thread's `i`th row or column is.
  Dim position(const Dim& i) const;

 private:
  /// Runs the body on each of the thread's vectors: its number, and its place along the side and the depth.
  /// The one of those that the vectors run along is counted in vectors.
  void for_each_load(FunctionRef<void(const Dim& load, const Dim& across, const Dim& term)> body);
  PrimExpr shared(std::size_t value, const Dim& stage, const Dim& across, const Dim& term) const;
  bool has_room_for_whole_vectors() const;

  Builder& b_;
  Side side_;
  Vectors across_, terms_;
  bool is_along_depth_;
  int width_;
  std::int64_t depth_, threads_;
  Dim thread_;
  Exprs loaded_;  ///< The values, less any widening, which would make a thread wait for its loads.
  std::vector<expr::Tensor> in_flight_, shared_, fragments_;
};

}  // namespace tensorkiln::schedule::gpu
