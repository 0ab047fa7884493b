// Carrying NaNs past activations with fixed ranges.
//
// No byte stands for a NaN, so one would be lost. Instead the places where one can arise are searched, once,
// and the outcome for each sample is added to the result of every later product.
#pragma once

#include "passes/stage_list.h"

namespace tensorkiln::passes {

class NanSources {
 public:
  explicit NanSources(const Module& module);

  /// What to add to the product, one of whose operands is that read: 0, or NaN if that has lost one.
  PrimExpr flag(StageList& stages, const Stage& product, const PrimExpr& read) const;

 private:
  struct Source {
    expr::Tensor tensor;
    bool counts_infinities;  ///< A product makes NaNs of them.
    bool keeps_samples;      ///< Whether its first axis is also that of the tensor that it reaches.

    bool operator==(const Source&) const = default;
  };
  using Sources = std::vector<Source>;

  Sources reaching(const Stage& reader, const PrimExpr& read, bool is_product) const;

  /// For the products with weights, and what is computed from those by steps that make no NaN of their own.
  expr::TensorMap<Sources> sources_;
};

}  // namespace tensorkiln::passes
