#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "base/unaligned.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "passes/passes.h"
#include "passes/winograd_transform.h"
#include "tensor/deferred.h"

namespace tensorkiln::passes {
namespace {

/// A constant index for each slide.
using Point = std::vector<Dim>;

// The rounding error of a tile's results is up to about 2.5e-7 of the size of its products. So it is below
// 1e-5 of a result that is `least_in_tile` of that size, and about 1e-4 of one that is `least_at_place`. In
// random layers and in trained ResNets, the largest of eight filters' results has at least 1.3 and 2.8 times
// these.
constexpr double least_in_tile = 0.03, least_at_place = 0.002;
// Terms of one sign add up to far more than their norm, and the errors follow. A result above `most_ordinary`
// shows that, and each place must then reach `least_beside_coherent`.
constexpr double most_ordinary = 0.25, least_beside_coherent = 0.012;
// One filter's result may be far smaller, by chance. Below `least_clear`, as about one result in 500 is, it
// is the root of the sum of its own squared products that must reach `least_support`. A few of them usually
// do.
constexpr double least_clear = 1e-4, least_support = 0.001;

/// An axis of the result along which the row operand is read at `place + tap`.
struct Slide {
  Dim place, tap;
  Dim position;  ///< Stands for that sum.
  WinogradTransform transform{2};

  Dim tiles() const { return ceildiv(extent_of(place), transform.outputs()); }
};

struct Convolution {
  Contraction form;

  std::vector<Slide> slides;
  PrimExpr image;  ///< The row operand, in terms of the positions.
  Axes channels;   ///< The reduction's other axes.
};

/// The epilogue is also applied where the tiles overhang, to sums that mean nothing, so it must not be able
/// to fail.
bool checks_indices(const PrimExpr& body) {
  bool checks = false;
  expr::visit(body, [&](const PrimExpr& e) {
    checks = checks || expr::is_check(e.op());
    return !checks;
  });
  return checks;
}

std::optional<Convolution> match_convolution(const Stage& stage) {
  if (stage.is_foldable() || stage.axes.size() + 2 > expr::max_rank) return std::nullopt;
  const Contraction* form = stage.contraction();
  if (form == nullptr || checks_indices(stage.body)) return std::nullopt;
  const PrimExpr &rows = form->a.value, &columns = form->b.value;
  const auto is_float32 = [](const PrimExpr& e) { return e.dtype() == DType::float32; };
  if (!is_float32(form->reduce) || !is_float32(rows) || !is_float32(columns)) return std::nullopt;
  const expr::Reduction reduction(form->reduce);

  const auto plain = as_plain_operand(rows);
  const PrimExpr product = form->unguarded_term(rows, columns);
  if (!reduction.is_fold(Op::add) || expr::as_constant(reduction.identities[0])->bits != 0 ||
      !(product.same_as(rows * columns) || product.same_as(columns * rows)) || !form->b.packing ||
      columns.op() != Op::read || !columns->tensor->is_constant || !plain || !plain->guarded.same_as(rows) ||
      stage.axes.back() != form->columns.back()) {
    return std::nullopt;
  }

  Convolution convolution{*form, {}, rows, form->reduce->axes};
  for (const Dim& place : form->rows) {
    for (const Dim& tap : convolution.channels) {
      if (extent_of(tap) != WinogradTransform::taps || !expr::uses(rows, tap) || !expr::uses(columns, tap))
        continue;
      const Dim position = make_variable("position", extent_of(place) + extent_of(tap) - 1);
      const PrimExpr image = expr::substitute(convolution.image, {{place, position}, {tap, 0}});
      if (!expr::substitute(image, {{position, place + tap}}).same_as(convolution.image)) continue;
      convolution.slides.push_back({place, tap, position});
      convolution.image = image;
      std::erase(convolution.channels, convolution.slides.back().tap);
      break;
    }
  }
  // If the channels lie side by side, the transformed input is not much larger than the input.
  Dim stride = 1;
  for (const Dim& channel : std::views::reverse(convolution.channels)) {
    if (stride_along(plain->read, channel) != stride) return std::nullopt;
    stride = stride * extent_of(channel);
  }
  if (convolution.slides.empty() || convolution.slides.size() > 2 || convolution.channels.empty())
    return std::nullopt;
  return convolution;
}

/// Chooses the transforms that take least time, and says whether that beats the definition clearly.
bool choose_transforms(Convolution& convolution, const Target& target) {
  const auto size = [](const Dim& x) { return static_cast<double>(size_hint(x)); };
  const double inputs = size(volume(convolution.channels)), outputs = size(volume(convolution.form.columns));
  // Other rows whose number is unknown count as one: a batch of one must not wait for weights made for many.
  double images = 1;
  for (const Dim& axis : convolution.form.rows) {
    if (std::ranges::count(convolution.slides, axis, &Slide::place) == 0 && extent_of(axis).is_constant())
      images *= size(extent_of(axis));
  }
  // Cycles, fitted to ResNet's and U-Net's layers on Zen 3. Weights come from memory on every run.
  const double lanes = target.lanes();
  const auto cycles = [&](double rows, double points, double for_each_vector) {
    constexpr double for_each_weight = 0.4;
    const double vectors = std::ceil(inputs / lanes) + std::ceil(outputs / lanes);
    return points *
           (inputs * outputs * (rows / (2 * lanes) + for_each_weight) + rows * vectors * for_each_vector);
  };
  double rows = images, taps = 1;
  for (const Slide& slide : convolution.slides) {
    rows *= size(extent_of(slide.place));
    taps *= WinogradTransform::taps;
  }
  constexpr double worthwhile = 0.8, least_cycles = 1e5;
  double least = worthwhile * cycles(rows, taps, 0);
  if (least < least_cycles) return false;
  std::vector<Slide> best, slides = convolution.slides;
  for (unsigned choice = 0; choice < 1U << slides.size(); ++choice) {
    double tiles = images, points = 1;
    for (std::size_t i = 0; i < slides.size(); ++i) {
      slides[i].transform = WinogradTransform((choice >> i & 1U) != 0 ? 4 : 2);
      tiles *= size(slides[i].tiles());
      points *= slides[i].transform.points();
    }
    constexpr double for_each_vector = 5;
    if (const double time = cycles(tiles, points, for_each_vector); time < least)
      std::tie(least, best) = std::pair(time, slides);
  }
  convolution.slides = best;
  return !best.empty();
}

/// Whether some filter has only a few weights that are not zero. After a ReLU all its products are often
/// zero, and a result of exactly zero has to be computed again. `weight` reads the weights as the model has
/// them.
bool has_sparse_filter(const Contraction& form, const PrimExpr& weight) {
  constexpr int enough = 16;
  if (weight.op() != Op::read || !weight->tensor->is_data() || !expr::are_plain(weight->args)) return false;
  // The offset of each point of some axes, from that of the first.
  const auto offsets = [&](const Axes& axes) {
    std::vector<std::int64_t> all = {0};
    for (const Dim& axis : axes) {
      const std::optional<Dim> stride = stride_along(weight, axis);
      if (!stride) return std::vector<std::int64_t>();
      const std::int64_t step = stride->value(), count = std::ssize(all);
      for (std::int64_t i = count; i < count * extent_of(axis).value(); ++i)
        all.push_back(all[i - count] + step);
    }
    return all;
  };
  const std::vector<std::int64_t> terms = offsets(form.reduce->axes);
  const Tensor data = materialised(weight->tensor->data());
  const void* const elements = data.raw_data();
  const std::int64_t first = constant_term(expr::offset_of(weight)->index);
  return std::ranges::any_of(offsets(form.batch + form.columns), [&](std::int64_t filter) {
    int count = 0;
    for (auto term = terms.begin(); term != terms.end() && count < enough; ++term)
      count += load_element<float>(elements, first + filter + *term) != 0 ? 1 : 0;
    return count > 0 && count < enough;
  });
}

/// Writes the stages that replace one convolution.
class Rewriter {
 public:
  Rewriter(const Stage& stage, const Convolution& convolution, std::vector<Stage>& stages)
      : stage_(stage), convolution_(convolution), slides_(convolution.slides), stages_(stages) {
    for (const Slide& slide : slides_) {
      tiles_.push_back(make_variable("tile", slide.tiles()));
      points_.push_back(make_variable("point", slide.transform.points()));
      offsets_.push_back(make_variable("offset", slide.transform.outputs()));
    }
    for (const Dim& extent : convolution.form.b.value->tensor.shape())
      packed_axes_.push_back(make_variable("i", extent));
  }

  /// Returns the stage's element, as a read of the last.
  PrimExpr rewrite() {
    const Contraction& form = convolution_.form;
    const PrimExpr weights = transformed_weights(), scales = filter_scales(), filter_scale = in_place(scales);
    const PrimExpr inputs = add_padded("tiles", convolution_.channels, transformed_inputs(), points_);
    const PrimExpr tile_scale = tile_scales(inputs, largest_weights(weights, scales));
    const PrimExpr products = add_products(inputs, weights);
    const PrimExpr sum =
        along_each_slide([&](const Point& at) { return expr::substitute(products, assign(points_, at)); },
                         [&](std::size_t i, WinogradTransform::Values values) {
                           return slides_[i].transform.of_products(values, offsets_[i]);
                         });
    // A tile of zeros must give zeros. If it does not, its numbers were too small to square.
    const PrimExpr is_empty = expr::lt(tile_scale, 0), is_alive = expr::lt(0, filter_scale);
    const PrimExpr scale = expr::minimum(filter_scale * tile_scale, 0x1p110);
    const PrimExpr share =
        expr::fma(expr::abs(sum), expr::select(is_empty, -std::numeric_limits<float>::max(), scale),
                  expr::cast(DType::float32, is_empty & is_alive));

    // The tiles may overhang. There the epilogue is applied as at the last place, to a result that nobody
    // reads.
    Axes axes = stage_.axes;
    Substitution in_tiles, in_places;
    PrimExpr exists = expr::make_constant(DType::bool_, true);
    for (std::size_t i = 0; i < slides_.size(); ++i) {
      const Dim& place = slides_[i].place;
      const int size = slides_[i].transform.outputs();
      const auto position = std::ranges::find(axes, place);
      *position = offsets_[i];
      axes.insert(position, tiles_[i]);
      exists = exists & expr::lt(tiles_[i] * size + offsets_[i], extent_of(place));
      in_tiles.emplace_back(place, min(tiles_[i] * size + offsets_[i], extent_of(place) - 1));
      in_places.insert(in_places.end(),
                       {{tiles_[i], floordiv(place, size)}, {offsets_[i], mod(place, size)}});
    }
    const PrimExpr term = expr::Reduction(form.reduce).sources[0] * (scale / least_support);
    const Estimate estimate{.value = sum,
                            .exact = form.reduce,
                            .suits_point = ~exists | expr::lt(least_at_place, share),
                            .suits_block = exists & expr::lt(least_in_tile, share),
                            .is_ordinary = expr::lt(share, most_ordinary),
                            .suits_point_strictly = ~exists | expr::lt(least_beside_coherent, share),
                            .is_clear = ~(exists & is_alive) | expr::lt(least_clear, share),
                            .has_support = expr::le(1, expr::sum(term * term, form.reduce->axes))};
    const PrimExpr body = expr::replace(stage_.body, form.reduce, estimate.formula());
    return expr::substitute(add("tiled", axes, expr::substitute(body, in_tiles), offsets_), in_places);
  }

 private:
  /// Applies a transform along the last slide, and then along any before it.
  PrimExpr along_each_slide(FunctionRef<PrimExpr(const Point&)> element,
                            FunctionRef<PrimExpr(std::size_t, WinogradTransform::Values)> transform,
                            const Point& fixed = {}) const {
    if (fixed.size() == slides_.size()) return element(fixed);
    return transform(fixed.size(), [&](int index) {
      Point longer = fixed;
      longer.emplace_back(index);
      return along_each_slide(element, transform, longer);
    });
  }

  /// The points follow the first axis of tiles, so that a band of tiles is a row of all three stages.
  Axes by_points(const Axes& innermost) const {
    Axes axes = convolution_.form.rows;
    for (std::size_t i = 0; i < slides_.size(); ++i) std::ranges::replace(axes, slides_[i].place, tiles_[i]);
    axes.insert(std::ranges::find(axes, tiles_[0]) + 1, points_.begin(), points_.end());
    for (const Axes* part : {&convolution_.form.batch, &innermost})
      axes.insert(axes.end(), part->begin(), part->end());
    return axes;
  }

  PrimExpr add(const std::string& suffix, const Axes& axes, const PrimExpr& body, Axes unrolled) {
    Substitution units;
    for (const Dim& axis : stage_.axes) {
      if (extent_of(axis) == 1 && std::ranges::count(axes, axis) == 0) units.emplace_back(axis, 0);
    }
    Stage& stage = stages_.emplace_back(
        derive_stage(stage_, stage_.tensor->name + "." + suffix, axes, expr::substitute(body, units)));
    if (!unrolled.empty()) stage.form = Unrolled{std::move(unrolled)};
    stage.why_stored = stage_.why_stored;
    return stage.tensor(axes);
  }

  /// A transform touches all of a tile's points together. An odd number of cache lines from one to the next
  /// keeps them from falling into the same few sets.
  PrimExpr add_padded(const std::string& suffix, const Axes& innermost, const PrimExpr& body, Axes unrolled) {
    const Axes axes = by_points(innermost);
    expr::TensorNode padded = *add(suffix, axes, body, std::move(unrolled))->tensor.get();
    const auto first = std::ranges::find(axes, points_.back()) + 1 - axes.begin();
    // Several innermost axes are to be merged into one, so they stay as they are.
    const auto count = std::ssize(axes) - first - (innermost.size() > 1 ? std::ssize(innermost) : 0);
    for (Dim& extent : std::span(padded.shape).subspan(first, count)) {
      const std::int64_t unit =
          &extent == &padded.shape.back() ? cache_line_bytes / itemsize(padded.dtype) : 1;
      if (extent.is_constant()) extent = (ceildiv(extent, unit).value() | 1) * unit;
    }
    stages_.back().tensor = expr::make_tensor(std::move(padded));
    return stages_.back().tensor(axes);
  }

  /// A batch of matrix products, one for each point.
  PrimExpr add_products(const PrimExpr& inputs, const PrimExpr& weights) {
    const Contraction& direct = convolution_.form;
    const PrimExpr b = in_place(weights);
    PrimExpr products =
        add_padded("products", direct.columns, expr::sum(inputs * b, convolution_.channels), {});
    Stage& stage = stages_.back();
    Contraction form = contraction_of(stage.axes, stage.body, inputs, b);
    form.b.packing = direct.b.packing;
    form.b.packing->element = expr::substitute(weights, packed_axes_, direct.b.packing->element->args);
    stage.set_form(std::move(form));
    return products;
  }

  PrimExpr transformed_inputs() const {
    const auto element = [&](const Point& at) {
      Substitution positions;
      PrimExpr exists = expr::make_constant(DType::bool_, true);
      for (std::size_t i = 0; i < slides_.size(); ++i) {
        positions.emplace_back(slides_[i].position, tiles_[i] * slides_[i].transform.outputs() + at[i]);
        exists = exists & expr::lt(positions.back().second, extent_of(slides_[i].position));
      }
      const auto plain = as_plain_operand(convolution_.image).value();
      if (plain.guard.defined()) exists = exists & expr::substitute(plain.guard, positions);
      return expr::if_then_else(exists, expr::substitute(plain.read, positions), 0);
    };
    return along_each_slide(element, [&](std::size_t i, WinogradTransform::Values values) {
      return slides_[i].transform.of_inputs(values, points_[i]);
    });
  }

  /// Stores a constant over some of the variables that it uses, and gives a read of it.
  PrimExpr add_constant(const std::string& suffix, const Axes& axes, const PrimExpr& body) {
    PrimExpr stored = add(suffix, axes, body, {});
    stages_.back().origins.clear();
    stages_.back().is_packing = true;
    return stored;
  }

  /// A formula in the axes of the packed weights, at the place where the convolution reads those.
  PrimExpr in_place(const PrimExpr& e) const {
    return expr::substitute(e, packed_axes_, convolution_.form.b.value->args);
  }

  /// The axes of the packed weights whose indices use some of these variables, or else those that use none.
  Axes packed_axes(const Axes& variables, bool uses = true) const {
    Axes found;
    for (std::size_t i = 0; i < packed_axes_.size(); ++i) {
      if (axes_used(convolution_.form.b.value.arg(i), variables).empty() != uses)
        found.push_back(packed_axes_[i]);
    }
    return found;
  }

  PrimExpr packed_weight() const { return convolution_.form.b.value->tensor(packed_axes_); }

  /// Panels like the weights' own, with the points in front in place of the taps.
  PrimExpr transformed_weights() {
    Axes taps, packed_taps;
    for (const Slide& slide : slides_) {
      taps.push_back(slide.tap);
      packed_taps.push_back(packed_axes({slide.tap})[0]);
    }
    const PrimExpr element = along_each_slide(
        [&](const Point& at) { return expr::substitute(packed_weight(), assign(packed_taps, at)); },
        [&](std::size_t i, WinogradTransform::Values values) {
          return slides_[i].transform.of_taps(values, points_[i]);
        });
    return add_constant("weights", points_ + packed_axes(taps, false), element);
  }

  /// One over each filter's norm, which makes their results comparable. It is 0 for a norm below 1e-30, and
  /// never so small that the products could overflow unless a tile's size does.
  PrimExpr filter_scales() {
    const Axes& depth = convolution_.form.reduce->axes;
    const PrimExpr weight = expr::cast(DType::float64, packed_weight());
    const PrimExpr norm =
        expr::cast(DType::float32, expr::sqrt(expr::sum(weight * weight, packed_axes(depth))));
    return add_constant("scales", packed_axes(depth, false),
                        expr::select(expr::lt(norm, 1e-30), 0, expr::maximum(1 / norm, 0x1p-30)));
  }

  /// The most that a transformed input can add to a scaled result.
  PrimExpr largest_weights(const PrimExpr& weights, const PrimExpr& filter_scale) {
    const PrimExpr scaled = expr::abs(weights * filter_scale);
    const Axes filters = {packed_axes_[convolution_.form.batch.size()], packed_axes_.back()};
    PrimExpr largest = expr::reduce_max(scaled, filters);
    for (std::size_t i = 0; i < slides_.size(); ++i)
      largest = largest * slides_[i].transform.gain(points_[i]);
    Axes axes = expr::free_variables(weights);
    std::erase_if(axes, [&](const Dim& axis) { return std::ranges::count(filters, axis) > 0; });
    return add_constant("largest", axes, largest);
  }

  /// One over the size of a tile's products, to which its rounding errors are in proportion. It is -1 for a
  /// tile of zeros.
  PrimExpr tile_scales(const PrimExpr& inputs, const PrimExpr& largest_weight) {
    const PrimExpr product = inputs * in_place(largest_weight);
    const PrimExpr square = expr::sum(product * product, points_ + convolution_.channels);
    Axes axes = by_points({});
    std::erase_if(axes, [&](const Dim& axis) { return std::ranges::count(points_, axis) > 0; });
    PrimExpr scale =
        add("sizes", axes, expr::select(expr::lt(square, 0x1p-110), -1, 1 / expr::sqrt(square)), {});
    stages_.back().fits_any_rows = true;
    return scale;
  }

  const Stage& stage_;
  const Convolution& convolution_;
  const std::vector<Slide>& slides_;
  std::vector<Stage>& stages_;
  Axes tiles_, points_, offsets_, packed_axes_;
};

}  // namespace

void use_winograd(Module& module, const Target& target) {
  std::vector<Stage> stages;
  TensorSet views;
  expr::TensorMap<std::size_t> positions;
  const auto is_sparse = [&](const Contraction& form) {
    return has_sparse_filter(form, unpack(stages[positions.at(form.b.value->tensor.get())], form.b.value));
  };
  for (Stage& stage : module.stages) {
    auto convolution = match_convolution(stage);
    if (convolution && choose_transforms(*convolution, target) && !is_sparse(convolution->form)) {
      stage.body = Rewriter(stage, *convolution, stages).rewrite();
      stage.form = Generic();
      stage.origins.clear();
      views.insert(stage.tensor.get());
    }
    positions[stage.tensor.get()] = stages.size();
    stages.push_back(std::move(stage));
  }
  module.stages = std::move(stages);
  if (!views.empty()) fuse_views(module, views);
}

}  // namespace tensorkiln::passes
