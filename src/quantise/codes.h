// Rounding a matrix of weights to 8-bit codes.
#pragma once

#include <optional>

#include "tensorkiln/tensor.h"

namespace tensorkiln::quantise {

struct Coding {
  std::int64_t block;          ///< The terms in a block, which divide a row.
  bool scales_blocks = false;  ///< Whether each block has a scale, or only each row.
  bool rotates = false;        ///< Whether the codes are of the blocks' inverse Hadamard transforms.
  /// If not 0, the terms of each run of this many pair up, and no pair of codes sums to more than 128 in
  /// magnitude. AVX2's dot instruction for bytes then never saturates.
  std::int64_t paired_run = 0;
  Tensor smoothing{};  ///< If defined, a float32 for each term of a row. The codes are of the weights over
                       ///< these.
};

struct Codes {
  Tensor codes;   ///< int8 [rows, blocks, block].
  Tensor scales;  ///< float32 [rows, blocks or 1].
};

/// As in SmoothQuant, moves the size of a layer norm's few large channels from the activations to the
/// weights, with no data: a factor of at most 1 for each channel of the activations. Undefined if none stands
/// out.
Tensor smoothing_for(const Tensor& gain, const Tensor& bias);

/// Takes a contiguous float32 matrix. Gives nothing if an element is not finite.
std::optional<Codes> round_weights(const Tensor& matrix, const Coding& coding, int threads);

/// Rounds a matrix of floats, whose rows are multiples of 32, to GGUF's Q4_0: a row of bytes for each row.
/// Each block gets the best of a few scales. Undefined if an element is not finite, or too large for such a
/// scale.
Tensor round_to_q4_0(const Tensor& matrix, int threads);

}  // namespace tensorkiln::quantise
