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

  /// Whether the model may mask a NaN of this product's, so that it must not spread to the rest of its
  /// sample.
  bool must_stay_in_place(const Stage& product) const { return masked_.contains(product.tensor.get()); }
  /// What to add to the product: 0, or NaN for a sample that has lost one. Undefined if it must search its
  /// own operand.
  PrimExpr flag(StageList& stages, const Stage& product) const;

 private:
  void find_masked(const Module& module);

  TensorSet masked_;
  /// For the convolutions, and what is computed from those by steps that make no NaN of their own: the
  /// tensors to search. The first axis of each counts the samples.
  expr::TensorMap<expr::Tensors> sources_;
};

}  // namespace tensorkiln::passes
