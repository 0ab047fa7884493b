#include "schedule/gpu/operand_tile.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule::gpu {

namespace {

/// Whether each two neighbours along an axis are one aligned word of memory, or one of padding.
bool comes_in_pairs(const PrimExpr& operand, const Dim& axis) {
  const auto plain = as_plain_operand(operand);
  if (!plain || !plain->guarded.same_as(operand) ||
      (plain->guard.defined() && expr::uses(plain->guard, axis)))
    return false;
  const Dim first = 2 * make_variable("pair", floordiv(extent_of(axis), 2)),
            &offset = plain->read.arg(0)->index;
  const Dim even = substitute(offset, {{axis, first}});
  return mod(even, 2) == 0 && substitute(offset, {{axis, first + 1}}) == even + 1;
}

}  // namespace

OperandTile::OperandTile(Builder& b, Side side, std::vector<Dim> depth, Staging staging)
    : b_(b), side_(std::move(side)), staging_(std::move(staging)) {
  merge_axes(side_.axes, side_.values);
  merge_axes(depth, side_.values);
  const PrimExpr& operand = side_.values[0];
  const std::int64_t line = staging_.is_for_matrices ? matrix_side / 2 : quad;
  is_along_depth_ = side_.in_thread % quad != 0 ||
                    traffic_along(operand, depth.back()) < traffic_along(operand, side_.axes.back());
  if (!is_along_depth_ && has_room_for_whole_vectors(line)) {
    const Dim padded = make_variable("padded", ceildiv(extent_of(side_.axes[0]), line) * line);
    side_.values[0] = expr::substitute(operand, {{side_.axes[0], padded}});
    side_.axes = {padded};
  }
  const Dim& inner = is_along_depth_ ? depth.back() : side_.axes.back();
  const bool is_contiguous = std::ranges::any_of(
      expr::reads_of(side_.values[0]), [&](const PrimExpr& read) { return step_along(read, inner) == 1; });
  width_ = is_contiguous ? static_cast<int>(line) : 1;
  while (mod(extent_of(inner), width_) != 0) width_ /= 2;
  if (staging_.is_for_matrices && width_ > 1 && comes_in_pairs(side_.values[0], inner)) in_register_ = 2;
  across_ = {side_.axes, is_along_depth_ ? 1 : width_};
  terms_ = {std::move(depth), is_along_depth_ ? width_ : 1};

  const std::int64_t loads = ceildiv(side_.size * staging_.depth / width_, staging_.threads).value();
  for (const PrimExpr& value : side_.values) {
    const bool widens = !staging_.is_for_matrices && value.op() == Op::cast &&
                        has_element_type(value.arg(0).dtype()) &&
                        itemsize(value.arg(0).dtype()) < itemsize(value.dtype());
    loaded_.push_back(widens ? value.arg(0) : value);
    in_flight_.push_back(b.registers("loaded", in_register_ == 1 ? loaded_.back().dtype() : DType::uint32,
                                     loads, width_ / in_register_));
    if (!staging_.is_for_matrices)
      fragments_.push_back(b.registers("fragment", value.dtype(), side_.in_thread, quad));
    // With one line to spare, neighbouring rows start in neighbouring banks.
    shared_.push_back(b.scratch("operand", value.dtype(),
                                is_along_depth_ ? Shape{staging_.stages, side_.size, staging_.depth + line}
                                                : Shape{staging_.stages, staging_.depth,
                                                        side_.size + (staging_.is_for_matrices ? line : 0)}));
  }
}

/// Panels are padded, so they can be read in vectors however many columns there are.
bool OperandTile::has_room_for_whole_vectors(std::int64_t width) const {
  const auto plain = as_plain_operand(side_.values[0]);
  if (side_.axes.size() != 1 || side_.values.size() != 1 || !plain || plain->guard.defined()) return false;
  const Dim& extent = extent_of(side_.axes[0]);
  if (!extent.is_constant() || extent.value() % width == 0) return false;
  const Dim padded = make_variable("padded", ceildiv(extent, width) * width);
  const PrimExpr read = expr::substitute(plain->read, {{side_.axes[0], padded}});
  return read.op() == Op::read && expr::is_provably_inside(read);
}

PrimExpr OperandTile::moved(const PrimExpr& element) const {
  if (in_register_ == 1) return element;
  if (element.op() == Op::read) return b_.word_at(b_.flatten(element), DType::uint32);
  if (expr::is_choice(element.op()))
    return expr::if_then_else(element.arg(0), moved(element.arg(1)), moved(element.arg(2)));
  TK_ASSERT(is_zero(element));
  return expr::make_constant(DType::uint32, 0);
}

void OperandTile::for_each_load(FunctionRef<void(const Dim&, const Dim&, const Dim&)> body) {
  const std::int64_t in_line = (is_along_depth_ ? staging_.depth : side_.size) / width_;
  const std::int64_t count = side_.size * staging_.depth / width_;
  b_.unrolled(ceildiv(count, staging_.threads).value(), [&](const Dim& load) {
    const Dim vector = load * staging_.threads + staging_.thread, line = floordiv(vector, in_line),
              within = mod(vector, in_line);
    b_.branch(expr::lt(vector, count),
              [&] { is_along_depth_ ? body(load, line, within) : body(load, within, line); });
  });
}

void OperandTile::fetch(const Dim& tile, const Dim& step) {
  const Dim lane = make_variable("lane", width_ / in_register_);
  for_each_load([&](const Dim& load, const Dim& across, const Dim& term) {
    const auto keep = [&](FunctionRef<PrimExpr(const PrimExpr&)> element) {
      for (std::size_t i = 0; i < loaded_.size(); ++i)
        store_lanes(b_, lane, in_flight_[i](load * extent_of(lane) + lane), moved(element(loaded_[i])));
    };
    const Dim outer = min(tile * (side_.size / across_.width) + across, across_.count() - 1);
    const Dim inner = step * (staging_.depth / terms_.width) + term;
    const Substitution place = across_.locate(b_, outer, lane * in_register_);
    const auto inside = [&] {
      const Substitution point = place + terms_.locate(b_, inner, lane * in_register_);
      keep([&](const PrimExpr& value) { return expr::substitute(value, point); });
    };
    const auto outside = [&] {
      keep([](const PrimExpr& value) { return expr::make_constant(value.dtype(), 0); });
    };
    b_.branch(expr::lt(inner, terms_.count()), inside, outside);
  });
}

PrimExpr OperandTile::shared(std::size_t value, const Dim& stage, const Dim& across, const Dim& term) const {
  return is_along_depth_ ? shared_[value](stage, across, term) : shared_[value](stage, term, across);
}

void OperandTile::put(const Dim& stage) {
  const Dim lane = make_variable("lane", width_ / in_register_), first = lane * in_register_;
  for_each_load([&](const Dim& load, const Dim& across, const Dim& term) {
    for (std::size_t i = 0; i < loaded_.size(); ++i) {
      const PrimExpr element = moved(is_along_depth_ ? shared(i, stage, across, term * width_ + first)
                                                     : shared(i, stage, across * width_ + first, term));
      store_lanes(b_, lane, element,
                  expr::cast(element.dtype(), in_flight_[i](load * extent_of(lane) + lane)));
    }
  });
}

Dim OperandTile::position(const Dim& i) const {
  const std::int64_t places = side_.size / side_.in_thread;
  return is_along_depth_ ? i * places + side_.place
                         : (floordiv(i, quad) * places + side_.place) * quad + mod(i, quad);
}

void OperandTile::read_fragment(const Dim& stage, const Dim& first) {
  const Dim lane = make_variable("lane", quad);
  const auto read = [&](const Dim& i, const Dim& term) {
    const Exprs elements = at(i, term);
    for (std::size_t value = 0; value < elements.size(); ++value)
      store_lanes(b_, lane, elements[value], shared(value, stage, position(i), first + term));
  };
  if (is_along_depth_) return b_.unrolled(side_.in_thread, [&](const Dim& i) { read(i, lane); });
  b_.unrolled(quad, [&](const Dim& term) {
    b_.unrolled(side_.in_thread / quad, [&](const Dim& vector) { read(vector * quad + lane, term); });
  });
}

Exprs OperandTile::at(const Dim& i, const Dim& term) const {
  Exprs elements;
  for (const expr::Tensor& fragment : fragments_) elements.push_back(fragment(i * quad + term));
  return elements;
}

void OperandTile::read_matrix(const PrimExpr& fragment, const Dim& stage, const Dim& across,
                              const Dim& first) {
  // Eight threads give the lines of each quarter.
  constexpr std::int64_t half = matrix_side / 2;
  const Dim line = mod(staging_.thread, half), quarter = mod(floordiv(staging_.thread, half), 4);
  const Dim outer = across + mod(quarter, 2) * half, term = first + floordiv(quarter, 2) * half;
  if (is_along_depth_)
    return b_.warp_matrix(WarpMatrix::Kind::load, {fragment, shared(0, stage, outer + line, term)});
  b_.warp_matrix(WarpMatrix::Kind::load_transposed, {fragment, shared(0, stage, outer, term + line)});
}

void for_each_quad(Builder& b, std::int64_t terms, Builder::IndexedBody body) {
  // Written out, one's reads of shared memory overlap with another's arithmetic. A CPU only compiles slower.
  std::int64_t together = device_of(b).is_gpu ? 8 : 1;
  while (terms / quad % together != 0) --together;
  b.loop("quads", terms / quad / together, [&](const Dim& outer) {
    b.unrolled(together, [&](const Dim& inner) { body((outer * together + inner) * quad); });
  });
}

}  // namespace tensorkiln::schedule::gpu
