// Rewriting a module's stages in order, for passes that look through definitions and add stages.
#pragma once

#include <deque>

#include "passes/passes.h"

namespace tensorkiln::passes {

class StageList {
 public:
  /// Calls `rewrite` on each stage. What that adds comes before the stage, and what is then dead is dropped.
  static void rewrite_all(Module& module, FunctionRef<void(StageList&, Stage&)> rewrite);

  /// The earlier stage that a plain read names, unless that is in another body. Null for anything else.
  const Stage* producer(const PrimExpr& e) const;
  /// The stage's body, at the indices of a read of it.
  static PrimExpr definition_at(const Stage& stage, const PrimExpr& read);
  /// `e` with the definitions of views and of casts between floats in their place, as deep as they go. It
  /// stops at weights that have `ActivationRanges`.
  PrimExpr through_views(PrimExpr e) const { return through(std::move(e), false); }
  /// The factors of a float32 sum of products that a run computes. A constant one is second, through its
  /// views.
  std::optional<std::pair<PrimExpr, PrimExpr>> activations_and_weights(const Stage& stage) const;
  /// The same, but only for views that put whole axes in another order.
  PrimExpr through_transposes(PrimExpr e) const { return through(std::move(e), true); }

  /// A read, at `axes`, of a stage with that definition. Equal definitions share one stage.
  PrimExpr add(const std::string& suffix, const Axes& axes, const PrimExpr& body, bool is_packing = false);

 private:
  PrimExpr through(PrimExpr e, bool only_transposes) const;
  PrimExpr in_standard_variables(const Axes& axes, const PrimExpr& body);

  const Stage* owner_ = nullptr;
  std::deque<Stage> stages_;
  expr::TensorMap<const Stage*> producers_;
  std::unordered_map<Dim, Axes, DimHash> standard_variables_;  ///< By extent.
  std::unordered_multimap<const expr::ExprNode*, std::pair<PrimExpr, const Stage*>> added_;
};

/// The two factors of a body that is just a sum of products.
std::optional<std::pair<PrimExpr, PrimExpr>> factors_of(const PrimExpr& body);

/// Whether it is zero where a test of its indices fails.
bool is_zero_padded(const PrimExpr& body);

}  // namespace tensorkiln::passes
