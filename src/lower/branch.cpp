// Lowering a branch: both sides are built, and their results are unified into the outputs of one operation.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "lower/control.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {
namespace {

/// A body may be built several times, so the work can grow exponentially with nesting.
constexpr int most_bodies_built = 20'000;

using Builder = FunctionRef<Tensors(bool, ShapeEnv&)>;

/// One side of the branch, or the error that building it gave.
struct Side {
  Side(ShapeEnv& outer, bool holds, Builder build) : body(outer) {
    try {
      values = build(holds, body.shape_env);
    } catch (const Error& error) {
      needs_value = std::exchange(outer.shared().body_needs_value, false);
      const ErrorKind kind = error.kind();
      const bool depends_on_sizes =
          kind == ErrorKind::value || kind == ErrorKind::index || kind == ErrorKind::overflow;
      if (!needs_value && !depends_on_sizes) throw;
      failure = std::current_exception();
      refusal = {0, {std::string(error.what())}, kind};
    }
  }

  Body body;
  Tensors values;
  bool needs_value = false;
  std::exception_ptr failure;
  Guard refusal;
};

/// The outputs of the branch, with a new symbol for each size in which the sides differ. Empty if they differ
/// in a rank.
std::optional<Tensors> join(ShapeEnv& shape_env, const Dim& condition, Side& yes, Side& no) {
  if (yes.values.size() != no.values.size())
    fail(ErrorKind::value, "one branch has {} outputs, and the other {}", yes.values.size(),
         no.values.size());
  std::vector<FlattenedType> types;
  for (std::size_t k = 0; k < yes.values.size(); ++k) {
    const auto type =
        yes.body.flattened_type_of(yes.values[k]).joined(no.body.flattened_type_of(no.values[k]));
    if (!type) return std::nullopt;
    types.push_back(*type);
  }
  for (Side* side : {&yes, &no}) {
    for (std::size_t k = 0; k < types.size(); ++k) {
      for (const expr::Tensor& part : types[k].pack(side->values[k], side->body.shape_env))
        side->body.add_output(part);
    }
  }

  expr::Operation operation;
  std::vector<std::pair<Dim, Dim>> choices;  // For each new symbol, its size on either side.
  for (std::size_t k = 0; k < yes.body.function.outputs.size(); ++k) {
    const expr::Tensor &a = yes.body.function.outputs[k].tensor, &b = no.body.function.outputs[k].tensor;
    Shape shape = a.shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::pair choice(a.shape()[axis], b.shape()[axis]);
      if (yes.body.is_outer(choice.first) && shape_env.known_equal(choice.first, choice.second)) continue;
      const auto position = std::ranges::find(choices, choice) - choices.begin();
      if (position == std::ssize(choices)) {
        choices.push_back(choice);
        operation.symbols.push_back(shape_env.new_size());
      }
      shape[axis] = operation.symbols[position];
    }
    operation.outputs.push_back({a.dtype(), std::move(shape)});
  }
  operation.action =
      expr::Branch{condition, yes.body.finish(operation.operands), no.body.finish(operation.operands)};

  const Tensors outputs = perform(std::move(operation), shape_env);
  std::span<const expr::Tensor> parts = outputs;
  Tensors values;
  for (const FlattenedType& type : types) values.push_back(type.unpack(parts));
  return values;
}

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

Tensors make_branch(ShapeEnv& shape_env, const Dim& given, Builder body) {
  const Dim condition = shape_env.simplify(given);
  if (condition.is_constant()) return body(condition != 0, shape_env);
  Side yes(shape_env, true, body), no(shape_env, false, body);
  if (!yes.needs_value && !no.needs_value) {
    if (yes.failure && no.failure) std::rethrow_exception(yes.failure);
    if (yes.failure || no.failure) {
      Guard guard = yes.failure ? yes.refusal : no.refusal;
      guard.condition = yes.failure ? is_equal(condition, 0) : condition;
      shape_env.require(std::move(guard));
      return body(!yes.failure, shape_env);
    }
    if (auto outputs = join(shape_env, condition, yes, no)) return *outputs;
  }
  // One operation cannot express this branch, so specialise on its condition. In a loop that means
  // unswitching, which needs a value that is provably 0 or 1.
  const Dim test = shape_env.shared().unswitchings.empty() ? condition : 1 - is_equal(condition, 0);
  return body(shape_env.specialise(test, "the condition") != 0, shape_env);
}

}  // namespace tensorkiln::graph
