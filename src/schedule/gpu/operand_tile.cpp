#include "schedule/gpu/operand_tile.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule::gpu {

OperandTile::OperandTile(Builder& b, Side side, std::vector<Dim> depth, const ContractionTile& tile,
                         std::int64_t stages, const Dim& thread)
    : b_(b), side_(std::move(side)), depth_(tile.depth), threads_(tile.threads()), thread_(thread) {
  merge_axes(side_.axes, side_.values);
  merge_axes(depth, side_.values);
  const PrimExpr& operand = side_.values[0];
  is_along_depth_ = traffic_along(operand, depth.back()) < traffic_along(operand, side_.axes.back());
  if (!is_along_depth_ && has_room_for_whole_vectors()) {
    const Dim padded = make_variable("padded", ceildiv(extent_of(side_.axes[0]), quad) * quad);
    side_.values[0] = expr::substitute(operand, {{side_.axes[0], padded}});
    side_.axes = {padded};
  }
  const Dim& inner = is_along_depth_ ? depth.back() : side_.axes.back();
  const bool is_contiguous = std::ranges::any_of(
      expr::reads_of(side_.values[0]), [&](const PrimExpr& read) { return step_along(read, inner) == 1; });
  width_ = is_contiguous && mod(extent_of(inner), quad) == 0 ? quad : 1;
  across_ = {side_.axes, is_along_depth_ ? 1 : width_};
  terms_ = {std::move(depth), is_along_depth_ ? width_ : 1};

  const std::int64_t loads = ceildiv(side_.size * depth_ / width_, threads_).value();
  for (const PrimExpr& value : side_.values) {
    const bool widens = value.op() == Op::cast && has_element_type(value.arg(0).dtype()) &&
                        itemsize(value.arg(0).dtype()) < itemsize(value.dtype());
    loaded_.push_back(widens ? value.arg(0) : value);
    in_flight_.push_back(b.registers("loaded", loaded_.back().dtype(), loads, width_));
    fragments_.push_back(b.registers("fragment", value.dtype(), side_.in_thread, quad));
    // With one quad to spare, neighbouring rows start in neighbouring banks.
    shared_.push_back(b.scratch(
        "operand", value.dtype(),
        is_along_depth_ ? Shape{stages, side_.size, depth_ + quad} : Shape{stages, depth_, side_.size}));
  }
}

/// Panels are padded, so they can be read in vectors however many columns there are.
bool OperandTile::has_room_for_whole_vectors() const {
  const auto plain = as_plain_operand(side_.values[0]);
  if (side_.axes.size() != 1 || side_.values.size() != 1 || !plain || plain->guard.defined()) return false;
  const Dim& extent = extent_of(side_.axes[0]);
  if (!extent.is_constant() || extent.value() % quad == 0) return false;
  const Dim padded = make_variable("padded", ceildiv(extent, quad) * quad);
  const PrimExpr read = expr::substitute(plain->read, {{side_.axes[0], padded}});
  return read.op() == Op::read && expr::is_provably_inside(read);
}

void OperandTile::for_each_load(FunctionRef<void(const Dim&, const Dim&, const Dim&)> body) {
  const std::int64_t in_line = (is_along_depth_ ? depth_ : side_.size) / width_;
  const std::int64_t count = side_.size * depth_ / width_;
  b_.unrolled(ceildiv(count, threads_).value(), [&](const Dim& load) {
    const Dim vector = load * threads_ + thread_, line = floordiv(vector, in_line),
              within = mod(vector, in_line);
    b_.branch(expr::lt(vector, count),
              [&] { is_along_depth_ ? body(load, line, within) : body(load, within, line); });
  });
}

void OperandTile::fetch(const Dim& step) {
  const Dim lane = make_variable("lane", width_);
  for_each_load([&](const Dim& load, const Dim& across, const Dim& term) {
    const auto keep = [&](FunctionRef<PrimExpr(const PrimExpr&)> element) {
      for (std::size_t i = 0; i < loaded_.size(); ++i)
        store_lanes(b_, lane, in_flight_[i](load * width_ + lane), element(loaded_[i]));
    };
    const Dim outer = min(side_.tile * (side_.size / across_.width) + across, across_.count() - 1);
    const Dim inner = step * (depth_ / terms_.width) + term;
    const Substitution place = across_.locate(b_, outer, lane);
    const auto inside = [&] {
      const Substitution point = place + terms_.locate(b_, inner, lane);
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
  const Dim lane = make_variable("lane", width_);
  for_each_load([&](const Dim& load, const Dim& across, const Dim& term) {
    for (std::size_t i = 0; i < loaded_.size(); ++i) {
      const PrimExpr element = is_along_depth_ ? shared(i, stage, across, term * width_ + lane)
                                               : shared(i, stage, across * width_ + lane, term);
      store_lanes(b_, lane, element, expr::cast(element.dtype(), in_flight_[i](load * width_ + lane)));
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

}  // namespace tensorkiln::schedule::gpu
