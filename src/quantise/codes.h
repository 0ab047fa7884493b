// Rounding a matrix of weights to 8-bit codes.
#pragma once

#include <optional>

#include "tensorkiln/tensor.h"

namespace tensorkiln::quantise {

struct Coding {
  std::int64_t block;            ///< The terms in a block, which divide a row.
  bool scales_blocks = false;    ///< Whether each block has a scale, or only each row.
  bool rotates = false;          ///< Whether the codes are of the blocks' inverse Hadamard transforms.
  /// If not 0, the terms of each run of this many pair up, and no pair of codes sums to more than 128 in
  /// magnitude. AVX2's dot instruction for bytes then never saturates.
  std::int64_t paired_run = 0;
};

struct Codes {
  Tensor codes;   ///< int8 [rows, blocks, block].
  Tensor scales;  ///< float32 [rows, blocks or 1].
};

/// Takes a contiguous float32 matrix. Gives nothing if an element is not finite.
std::optional<Codes> round_weights(const Tensor& matrix, const Coding& coding, int threads);

}  // namespace tensorkiln::quantise
