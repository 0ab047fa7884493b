// GridSample and AffineGrid.
#include "ops/interpolation.h"

namespace tensorkiln::ops {
namespace {

/// Mirrors `at` into [low, high].
PrimExpr reflect(const PrimExpr& at, const PrimExpr& low, const PrimExpr& high) {
  const PrimExpr period = (high - low) * 2, phase = at - low - floor((at - low) / period) * period;
  return select(le(period, 0), low,
                select(le(low, at) & le(at, high), at, low + minimum(phase, period - phase)));
}

Taps grid_taps(const Call& call, const PrimExpr& coordinate, const Dim& size) {
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = call.flag("align_corners"), cubic = mode.ends_with("cubic");
  const PrimExpr extent = expr::cast(coordinate.dtype(), size), last = extent - 1;
  const auto folded = [&](PrimExpr at) {
    if (padding == "zeros") return at;
    if (padding == "reflection")
      at = reflect(at, expr::make_constant(at.dtype(), corners ? 0 : -0.5), corners ? last : last + 0.5);
    return minimum(maximum(at, 0), last);
  };
  PrimExpr at = corners ? (coordinate + 1) / 2 * last : ((coordinate + 1) * extent - 1) / 2;
  // Rounding comes first, which decides where a tie outside the image goes.
  if (!cubic) at = folded(mode == "nearest" ? round(at) : at);
  const auto tap = [&](const PrimExpr& place, const PrimExpr& weight) {
    const PrimExpr inside = cubic ? folded(place) : place;
    return Tap{clamped_index(inside, size), weight, ~(lt(inside, 0) | gt(inside, last))};
  };
  if (mode == "nearest") return {tap(round(at), 1.0)};
  Taps taps;
  for (int offset = cubic ? -1 : 0; offset <= (cubic ? 2 : 1); ++offset) {
    const PrimExpr place = floor(at) + offset;
    taps.push_back(tap(place, cubic ? cubic_weight(at - place, -0.75) : linear_weight(at - place)));
  }
  return taps;
}

expr::Tensor grid_sample(Call& call) {
  const expr::Tensor &given = input_of_least_rank(call, 0, 3), &grid = float_input(call, 1);
  const int rank = given.rank() - 2;
  check_image(call, Dims(given.shape()).subspan(2));
  const Dims places = Dims(input_of_rank(call, 1, given.rank()).shape()).subspan(1, rank);
  input_of_shape(call, 1, joined(Shape{given.shape()[0]}, places, Shape{rank}));
  const bool blends = !call.has("mode") || call.text("mode") != "nearest";
  const bool needs_floats = given.dtype() == DType::bool_ || (is_integer(given.dtype()) && blends);
  const expr::Tensor x = needs_floats ? cast_to(DType::float64, given) : given;
  const auto element = [&](const Indices& i) {
    std::vector<Taps> taps;
    for (int k = 0; k < rank; ++k) {
      // The grid lists the last axis first.
      const PrimExpr coordinate =
          widen(grid(joined(Indices{i[0]}, Dims(i).subspan(2), Indices{rank - 1 - k})));
      taps.push_back(grid_taps(call, coordinate, x.shape()[k + 2]));
    }
    return cast(given.dtype(), blend(x, {i[0], i[1]}, taps));
  };
  return expr::compute(joined(Dims(x.shape()).first(2), places), element, "sampled");
}

expr::Tensor affine_grid(Call& call) {
  const Shape size = as_shape(call, call.values(1), "size has a negative value");
  if (size.size() != 4 && size.size() != 5) fail(ErrorKind::value, "size must have 4 or 5 values");
  const int rank = static_cast<int>(size.size()) - 2;
  const expr::Tensor& theta = input_of_shape(call, 0, Shape{size[0], rank, rank + 1});
  const DType wide = widen(float_input(call, 0).dtype());
  const auto element = [&](const Indices& i) {
    PrimExpr total = widen(theta(i[0], i.back(), rank));
    for (int k = 0; k < rank; ++k) {
      const PrimExpr index = expr::cast(wide, i[rank - k]), extent = expr::cast(wide, size[rank + 1 - k]);
      // A single sample is at both corners. ONNX Runtime takes the last.
      const PrimExpr at = call.flag("align_corners") ? select(gt(extent, 1), index * 2 / (extent - 1) - 1, 1)
                                                     : (index * 2 + 1) / extent - 1;
      total = total + at * widen(theta(i[0], i.back(), k));
    }
    return cast(theta.dtype(), total);
  };
  return expr::compute(joined(Shape{theta.shape()[0]}, Dims(size).subspan(2), Shape{rank}), element, "grid");
}

}  // namespace

void define_samplers(Table& table) {
  table.add({"GridSample", 16, "X grid -> Y", "align_corners mode padding_mode", "At most 4 spatial axes"},
            grid_sample);
  table.add({"AffineGrid", 20, "theta size -> grid", "align_corners"}, affine_grid);
}

}  // namespace tensorkiln::ops
