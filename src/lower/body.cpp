#include "lower/body.h"

#include "base/error.h"
#include "lower/shape_env_shared.h"

namespace tensorkiln::graph {
namespace {

/// A body may be built several times, so the work can grow exponentially with nesting.
constexpr int most_bodies_built = 20'000;

}  // namespace

Body::Body(ShapeEnv& outer) : shape_env(function, outer), time_(ShapeEnv::Shared::now()) {
  ShapeEnv::Shared& shared = shape_env.shared();
  if (shared.open_bodies == 0) shared.bodies_built = 0;
  if (++shared.bodies_built > most_bodies_built) {
    fail(ErrorKind::unsupported,
         "its loops and branches are nested too deeply: their shapes do not settle in {} attempts",
         most_bodies_built);
  }
  ++shared.open_bodies;
}

Body::~Body() { --shape_env.shared().open_bodies; }

bool Body::is_outer(const Dim& size) const { return !shape_env.shared().has_symbol_since(size, time_); }

FlattenedType Body::flattened_type_of(const expr::Tensor& value) const {
  FlattenedType type(value);
  for (Shape& shape : type.shapes) {
    for (Dim& size : shape) size = is_outer(size) && range_of(size).low >= 0 ? size : Dim(0);
  }
  return type;
}

expr::Function Body::finish(Tensors& operands) {
  start_.capture(function, operands);
  return std::move(function);
}

Tensors perform(expr::Operation operation, ShapeEnv& shape_env) {
  if (operation.outputs.empty()) return {};
  Tensors outputs = expr::make_operation(std::move(operation));
  shape_env.add_symbols_of(outputs[0]);
  return outputs;
}

}  // namespace tensorkiln::graph
