#include "expr/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "base/zero_divisor.h"
#include "expr/complex.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

using Integers = std::vector<std::int64_t>;

class Evaluator {
 public:
  explicit Evaluator(const Environment& environment) : environment_(environment) {}

  std::int64_t value_of(const Dim& dim) const {
    return tensorkiln::evaluate(dim, [&](const Atom& leaf) {
      if (leaf.kind != AtomKind::variable) return environment_.symbols.at(leaf.name);
      const auto binding = std::find_if(variables_.rbegin(), variables_.rend(),
                                        [&](const auto& entry) { return entry.first == leaf.id; });
      TK_ASSERT(binding != variables_.rend());
      return binding->second;
    });
  }

  /// Calls `visit` at each value of the axes, in row-major order.
  void for_each_point(std::span<const Dim> axes, FunctionRef<void()> visit) {
    if (axes.empty()) return visit();
    const std::size_t slot = variables_.size();
    const std::int64_t extent = value_of(extent_of(axes[0]));
    variables_.emplace_back(as_atom(axes[0])->id, 0);
    for (; variables_[slot].second < extent; ++variables_[slot].second)
      for_each_point(axes.subspan(1), visit);
    variables_.pop_back();
  }

  /// Evaluates expressions at the current point. A shared subexpression is computed once.
  std::vector<Scalar> evaluate_all(std::span<const PrimExpr> expressions,
                                   std::span<const Scalar> parameters = {}) {
    Frame frame{parameters, {}};
    std::vector<Scalar> values;
    for (const PrimExpr& e : expressions) values.push_back(evaluate(e, frame));
    return values;
  }

 private:
  struct Frame {
    std::span<const Scalar> parameters;
    std::unordered_map<const ExprNode*, Scalar> values;
  };

  Scalar evaluate(const PrimExpr& e, Frame& frame) {
    if (e.op() == Op::constant) return {e.dtype(), e->bits};
    if (e.op() == Op::index) return {DType::int64, static_cast<std::uint64_t>(value_of(e->index))};
    if (e.op() == Op::parameter) return frame.parameters[e->bits];
    if (e.op() == Op::read) return read(e, 0, frame);
    if (e.op() == Op::real || e.op() == Op::imag) return read(e.arg(0), e.op() == Op::imag ? 1 : 0, frame);
    if (const auto found = frame.values.find(e.get()); found != frame.values.end()) return found->second;
    const Scalar value = operate(e, frame);
    return frame.values[e.get()] = value;
  }

  Scalar operate(const PrimExpr& e, Frame& frame) {
    if (e.op() == Op::reduce) return reduce(e);
    if (e.op() == Op::if_then_else)
      return evaluate(e.arg(evaluate(e.arg(0), frame).bits != 0 ? 1 : 2), frame);
    Scalar operands[3];
    for (std::size_t i = 0; i < e->args.size(); ++i) operands[i] = evaluate(e.arg(i), frame);
    if (e.op() == Op::select) return operands[operands[0].bits != 0 ? 1 : 2];
    if (e.op() == Op::checked_divisor) {
      if (operands[0].bits == 0) fail(ErrorKind::value, "{}", zero_divisor_message(e->label));
      return operands[0];
    }
    if (!is_index_check(e.op()))
      return expr::evaluate(e.op(), e.dtype(), std::span(operands, e->args.size()));

    const std::int64_t index = operands[0].to_int(), extent = operands[1].to_int();
    if (index >= extent || index < (e.op() == Op::wrapped_index ? -extent : 0)) {
      fail(ErrorKind::index, "index {} is out of range for {}, whose size is {}", index, e->label, extent);
    }
    return Scalar::from_int(DType::int64, index < 0 ? index + extent : index);
  }

  /// `part` is 1 for the imaginary part of a complex element.
  Scalar read(const PrimExpr& e, int part, Frame& frame) {
    const tensorkiln::Tensor& data =
        e->tensor->data.defined() ? e->tensor->data : environment_.tensors.at(e->tensor.get());
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < e->args.size(); ++axis) {
      const std::int64_t index = evaluate(e.arg(axis), frame).to_int(), extent = data.shape()[axis];
      if (index < 0 || index >= extent) {
        fail(ErrorKind::index, "'{}' is read at {} on axis {}, whose size is {}", e->tensor->name, index,
             axis, extent);
      }
      position = position * extent + index;
    }
    const DType dtype = part_dtype(e.dtype());
    return Scalar::load(dtype, static_cast<const std::byte*>(data.raw_data()) +
                                   position * itemsize(e.dtype()) + part * itemsize(dtype));
  }

  Scalar reduce(const PrimExpr& e) {
    const Reduction reduction(e);
    std::vector<Scalar> so_far = evaluate_all(reduction.identities);
    for_each_point(reduction.axes, [&] {
      std::vector<Scalar> parameters = so_far;
      for (const Scalar& next : evaluate_all(reduction.sources)) parameters.push_back(next);
      so_far = evaluate_all(reduction.combined, parameters);
    });
    return so_far[e->bits];
  }

  const Environment& environment_;
  std::vector<std::pair<std::uint64_t, std::int64_t>> variables_;
};

}  // namespace

tensorkiln::Tensor interpret(std::span<const Dim> axes, const PrimExpr& body,
                             const Environment& environment) {
  Evaluator evaluator(environment);
  Integers shape;
  for (const Dim& axis : axes) shape.push_back(evaluator.value_of(extent_of(axis)));
  tensorkiln::Tensor result = empty(shape, body.dtype());
  if (result.numel() == 0) return result;
  auto* next = static_cast<std::byte*>(result.mutable_raw_data());
  const Exprs parts = is_complex(body.dtype()) ? Exprs{real_part(body), imag_part(body)} : Exprs{body};
  evaluator.for_each_point(axes, [&] {
    for (const Scalar& part : evaluator.evaluate_all(parts)) {
      part.store(next);
      next += itemsize(part.dtype);
    }
  });
  return result;
}

std::int64_t interpret(const Dim& dim, const Environment& environment) {
  return Evaluator(environment).value_of(dim);
}

}  // namespace tensorkiln::expr
