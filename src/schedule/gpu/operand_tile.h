// One side of a product on its way from memory, through shared memory, into registers.
#pragma once

#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {

/// The rows or the columns.
struct Side {
  std::vector<Dim> axes;
  /// The operand and, if there is one, whether each term counts. Their reads are flattened.
  Exprs values;
  std::int64_t size, in_thread;  ///< How many a workgroup has, and how many one thread has.
  Dim place;                     ///< This thread's, among the `size / in_thread` that have different ones.
};

/// How a workgroup brings an operand's terms into shared memory.
struct Staging {
  std::int64_t depth;   ///< The terms of one step.
  std::int64_t stages;  ///< The steps that there is room for.
  std::int64_t threads;
  Dim thread;
  /// For tensor cores, which read 16-bit floats as they are, in lines of eight.
  bool is_for_matrices = false;
};

/// It lies in shared memory the way that it runs in memory, along the depth or across it. So both copies move
/// vectors, and neither has a bank conflict.
class OperandTile {
 public:
  /// Declares the buffers in shared memory, and the registers that a load waits in.
  OperandTile(Builder& b, Side side, std::vector<Dim> depth, Staging staging);

  /// Starts this thread's loads for a step of one of the side's tiles. Past the end of the depth the values
  /// are zero; past the end of the side they repeat the last, whose results are not stored.
  void fetch(const Dim& tile, const Dim& step);
  /// Puts them in shared memory.
  void put(const Dim& stage);

  /// Reads this thread's part of the four terms from `first` into registers.
  void read_fragment(const Dim& stage, const Dim& first);
  /// The values there, for the thread's `i`th row or column.
  Exprs at(const Dim& i, const Dim& term) const;
  /// Where in the tile the thread's `i`th row or column is.
  Dim position(const Dim& i) const;

  /// For tensor cores: reads this thread's fragment of the 16 x 16 matrix that starts there.
  void read_matrix(const PrimExpr& fragment, const Dim& stage, const Dim& across, const Dim& first);

 private:
  /// Runs the body on each of the thread's vectors: its number, and its place along the side and the depth.
  /// The one of those that the vectors run along is counted in vectors.
  void for_each_load(FunctionRef<void(const Dim& load, const Dim& across, const Dim& term)> body);
  PrimExpr shared(std::size_t value, const Dim& stage, const Dim& across, const Dim& term) const;
  bool has_room_for_whole_vectors(std::int64_t width) const;
  /// The word that starts at an element, if elements move in pairs, and otherwise that element.
  PrimExpr moved(const PrimExpr& element) const;

  Builder& b_;
  Side side_;
  Staging staging_;
  Vectors across_, terms_;
  bool is_along_depth_;
  int width_;
  /// The elements in a register. Apart, 16-bit ones would have to be waited for, and split.
  int in_register_ = 1;
  Exprs loaded_;  ///< The values, less any widening, which would make a thread wait for its loads.
  std::vector<expr::Tensor> in_flight_, shared_, fragments_;
};

/// Runs the body on the first of each four of that many terms.
void for_each_quad(Builder& b, std::int64_t terms, Builder::IndexedBody body);

}  // namespace tensorkiln::schedule::gpu
