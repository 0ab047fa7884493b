#pragma once

#include "frontends/te/state.h"

namespace tensorkiln::te::detail {

/// Collects the guards and run-time symbols of a tensor or an axis that is being built.
class Requirements {
 public:
  Requirements();

  void add(const api::Needs& needs) { inherited_ |= needs; }
  /// An integer that uses no index. `what` names it in an error.
  Dim value_of(const PrimExpr& e, const std::string& what);
  /// The same for each size, which must not be negative.
  Shape shape_of(const Exprs& sizes, const std::string& owner);
  /// The tensor with this definition, with all its reads made safe.
  expr::Tensor checked_tensor(std::vector<Dim> axes, const expr::PrimExpr& body, const std::string& name);
  /// The same for a formula that is not yet a tensor's.
  expr::PrimExpr checked(std::span<const Dim> axes, const expr::PrimExpr& body, const std::string& owner);
  api::Needs finish();
  /// Handles for the tensors, which carry all that was gathered.
  Tensors finish(const graph::Tensors& tensors, const std::string& made_from = {});

  graph::ShapeEnv& sizes() { return sizes_; }

 private:
  expr::Function function_;
  graph::ShapeEnv sizes_;
  api::Needs inherited_;
};

}  // namespace tensorkiln::te::detail
