// What running a float model on typical inputs shows: its activations' ranges, and which layers suffer most
// from 8 bits.
#pragma once

#include "compiler/compiler.h"
#include "quantise/layers.h"
#include "tensorkiln/program.h"

namespace tensorkiln::quantise {

/// It includes 0, and is NaN if an activation was.
struct Range {
  float low = 0, high = 0;
};

struct Observations {
  std::vector<Range> ranges;  ///< For each layer.
  /// Copies of the first few runs' inputs, in port order.
  std::vector<std::vector<Tensor>> samples;
};

/// Goes through the inputs once, holding one run's at a time. It measures the layers that are `wanted`.
Observations observe(const expr::Function& function, std::span<const Layer> layers,
                     const std::vector<bool>& wanted, Calibration inputs, const compiler::Settings& settings);

/// For each layer, whether it causes so much of the outputs' error, for the time and memory that it takes,
/// that it should stay in float. `quantised` has what would replace its weight, or an undefined tensor.
std::vector<bool> find_sensitive(const expr::Function& function, std::span<const Layer> layers,
                                 std::span<const expr::Tensor> quantised, const Observations& observations,
                                 compiler::Settings settings);

}  // namespace tensorkiln::quantise
