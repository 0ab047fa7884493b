// The template for running sums and their like.
#include <algorithm>
#include <cmath>

#include "expr/build.h"
#include "expr/traverse.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// A longer running sum of float32 is carried in float64, or its small terms would be lost.
constexpr std::int64_t longest_in_float32 = 1024;

/// A reduction of the terms from the start of a run to the element itself.
struct Running {
  PrimExpr reduce;
  std::size_t axis;
  Dim period;  ///< The length of a run: a constant, or the whole axis.
  /// The term, at this position of this run.
  PrimExpr term;
  Dim run, position;
  bool is_exclusive;
};

std::optional<Running> find_running(const Nest& nest, const PrimExpr& reduce, std::size_t axis) {
  const Dim &k = reduce->axes[0], &extent = extent_of(nest.axes[axis]);
  const std::int64_t longest = range_of(extent_of(k)).high;
  const bool is_whole = provably_le(extent, extent_of(k));
  if (!is_whole && (longest < 1 || extent_of(k) != min(extent, longest))) return std::nullopt;
  const Dim period = is_whole ? extent : Dim(longest);
  const Dim run = is_whole ? Dim(0) : make_variable("run", ceildiv(extent, period)),
            position = make_variable("position", period);

  const expr::Reduction reduction(reduce);
  const PrimExpr source =
      expr::substitute(reduction.sources[0], {{nest.axes[axis], run * period + position}});
  if (!is_choice(source.op()) || !source.arg(2).same_as(reduction.identities[0])) return std::nullopt;
  const PrimExpr &test = source.arg(0), &term = source.arg(1);
  if ((test.op() != Op::lt && test.op() != Op::le) || test.arg(0).op() != Op::index ||
      test.arg(1).op() != Op::index || term->has_reduce || expr::uses(term, position))
    return std::nullopt;
  // The test is `k < position + own`.
  const Dim own = test.arg(1)->index - test.arg(0)->index + (test.op() == Op::le ? 1 : 0) + k - position;
  if (own != 0 && own != 1) return std::nullopt;
  return Running{reduce, axis, period, expr::substitute(term, {{k, position}}), run, position, own == 0};
}

class RunningNest {
 public:
  RunningNest(Builder& b, const Nest& nest, Running form)
      : b_(b), nest_(nest), form_(std::move(form)), reduction_(form_.reduce), width_(b.target().lanes()) {
    const bool widens = is_sum() && form_.reduce.dtype() == DType::float32 &&
                        range_of(form_.period).high > longest_in_float32;
    identity_ = expr::cast(widens ? DType::float64 : form_.reduce.dtype(), reduction_.identities[0]);
  }

  /// The run lies along the innermost axis. Each vector is summed in log-many shifts. That combines terms
  /// that are no prefix, so a tile in which those might leave the range is done again, one term at a time.
  void schedule_along() {
    std::vector<Dim> sizes = whole_runs();
    constexpr std::int64_t elements_in_chunk = 4096;
    if (form_.run != 0) sizes.back() = form_.period * ceildiv(elements_in_chunk, form_.period);
    for_each_tile(b_, extents_of(nest_.axes), sizes, [&](const std::vector<Span>& tile) {
      const bool is_checked = is_float(identity_.dtype()) && (is_sum() || reduction_.is_fold(Op::mul));
      const expr::Tensor risks = is_checked ? b_.scratch("risks", DType::int32, {width_}) : expr::Tensor();
      if (is_checked) b_.lanes(width_, width_, [&](const Dim& lane) { b_.store(risks(lane), no_risk()); });
      for_each_run(tile, [&](Point point, const Dim& count) {
        const expr::Tensor carry = b_.registers("carry", identity_.dtype(), 1, width_);
        b_.lanes(width_, width_, [&](const Dim& lane) { b_.store(carry(lane), identity_); });
        for_each_vector(b_, {0, count, count}, width_, [&](const Dim& position, const Dim& lane) {
          point.position = position;
          scan_vector(point, carry, risks, lane);
        });
      });
      if (!is_checked) return;
      PrimExpr any = risks(0);
      for (int lane = 1; lane < width_; ++lane) any = any | risks(lane);
      b_.branch(ne(any, 0), [&] { scan_in_order(tile); });
    });
  }

  /// The run lies along another axis. A row of totals stays in scratch.
  void schedule_across() {
    constexpr std::int64_t columns = 1024;
    std::vector<Dim> sizes = whole_runs();
    sizes.back() = columns;
    for_each_tile(b_, extents_of(nest_.axes), sizes, [&](const std::vector<Span>& tile) {
      const Span row = {0, tile.back().count, tile.back().extent};
      const expr::Tensor totals = b_.scratch("totals", identity_.dtype(), {columns});
      for_each_vector(b_, row, width_, [&](const Dim& c, const Dim&) { b_.store(totals(c), identity_); });
      b_.loop("position", tile[form_.axis].count, [&](const Dim& position) {
        for_each_vector(b_, row, width_, [&](const Dim& c, const Dim&) {
          Point point{tile_origin(nest_.axes, tile),
                      form_.run == 0 ? 0 : floordiv(tile[form_.axis].start, form_.period), position};
          point.axes.back().second = tile.back().start + c;
          advance(point, totals(c));
        });
      });
    });
  }

 private:
  struct Point {
    Substitution axes;
    Dim run, position;
  };

  std::vector<Dim> whole_runs() const {
    std::vector<Dim> sizes(nest_.axes.size(), 1);
    sizes[form_.axis] = form_.period;
    return sizes;
  }

  void for_each_run(const std::vector<Span>& tile, FunctionRef<void(Point start, const Dim& count)> body) {
    const Dim& extent = extent_of(nest_.axes.back());
    if (form_.run == 0) return body({tile_origin(nest_.axes, tile), 0, 0}, extent);
    b_.loop("run", ceildiv(tile.back().count, form_.period), [&](const Dim& own) {
      const Dim run = floordiv(tile.back().start, form_.period) + own;
      body({tile_origin(nest_.axes, tile), run, 0},
           b_.let("count", min(form_.period, extent - run * form_.period), form_.period + 1));
    });
  }

  bool is_sum() const { return reduction_.is_fold(Op::add); }
  static PrimExpr no_risk() { return expr::make_constant(DType::int32, 0); }

  /// Whether a vector of such terms could overflow, or underflow.
  PrimExpr is_risky(const PrimExpr& term) const {
    const int octaves = term.dtype() == DType::float64 ? 1022 : 126;
    const double most = is_sum() ? std::ldexp(1, octaves) / width_ : std::ldexp(1, octaves / width_);
    const PrimExpr size = abs(term);
    return is_sum() ? gt(size, most) : gt(size, most) | (lt(size, 1 / most) & ne(size, 0));
  }

  PrimExpr combine(const PrimExpr& a, const PrimExpr& b) const {
    return is_sum() ? a + b : reduction_.combine({&a, 1}, {&b, 1})[0];
  }

  PrimExpr term_at(const Point& point) const {
    Substitution values = point.axes + Substitution{{form_.position, point.position}};
    if (form_.run != 0) values.emplace_back(form_.run, point.run);
    PrimExpr term = expr::substitute(form_.term, values);
    // No element has the last term of an exclusive run, which need not exist.
    if (form_.is_exclusive) {
      const Dim end = min(form_.period, extent_of(nest_.axes[form_.axis]) - point.run * form_.period);
      term = expr::if_then_else(expr::lt(point.position + 1, end), term, reduction_.identities[0]);
    }
    return expr::cast(identity_.dtype(), term);
  }

  void store(Point point, const PrimExpr& total) {
    point.axes[form_.axis].second = point.run * form_.period + point.position;
    const PrimExpr body = expr::replace(nest_.body, form_.reduce, expr::cast(form_.reduce.dtype(), total));
    b_.store(expr::substitute(nest_.element, point.axes), expr::substitute(body, point.axes));
  }

  void advance(const Point& point, const PrimExpr& total) {
    if (form_.is_exclusive) store(point, total);
    b_.store(total, combine(total, term_at(point)));
    if (!form_.is_exclusive) store(point, total);
  }

  void scan_in_order(const std::vector<Span>& tile) {
    for_each_run(tile, [&](Point point, const Dim& count) {
      const expr::Tensor total = b_.scratch("total", identity_.dtype(), {1});
      b_.store(total(0), identity_);
      b_.loop("position", count, [&](const Dim& position) {
        point.position = position;
        advance(point, total(0));
      });
    });
  }

  void scan_vector(const Point& point, const expr::Tensor& carry, const expr::Tensor& risks,
                   const Dim& lane) {
    const expr::Tensor sums = b_.registers("sums", identity_.dtype(), 1, width_);
    const auto shifted = [&](int by) {
      return select(expr::lt(lane, by), identity_, sums(mod(lane + width_ - by, width_)));
    };
    b_.store(sums(lane), term_at(point));
    if (risks.defined()) b_.store(risks(lane), select(is_risky(sums(lane)), no_risk() + 1, risks(lane)));
    for (int by = 1; by < width_; by *= 2) b_.store(sums(lane), combine(shifted(by), sums(lane)));
    store(point, combine(carry(lane), form_.is_exclusive ? shifted(1) : sums(lane)));
    b_.store(carry(lane), combine(carry(lane), sums(width_ - 1)));
  }

  Builder& b_;
  const Nest& nest_;
  Running form_;
  expr::Reduction reduction_;
  int width_;
  PrimExpr identity_;
};

/// The same stores, made from the far end of an axis.
Nest mirrored(Nest nest, std::size_t axis) {
  const Dim& i = nest.axes[axis];
  const Substitution mirror = {{i, extent_of(i) - 1 - i}};
  nest.body = expr::substitute(nest.body, mirror);
  nest.element = expr::substitute(nest.element, mirror);
  return nest;
}

bool try_axis(Builder& b, const Nest& nest, std::size_t axis) {
  const Exprs reductions = expr::reductions_of(nest.body);
  std::optional<Running> form =
      reductions.size() == 1 ? find_running(nest, reductions[0], axis) : std::nullopt;
  if (!form) return false;
  b.note({Template::running});
  RunningNest loops(b, nest, std::move(*form));
  axis + 1 == nest.axes.size() ? loops.schedule_along() : loops.schedule_across();
  return true;
}

}  // namespace

bool try_running(Builder& b, const Nest& nest) {
  const Exprs reductions = expr::reductions_of(nest.body);
  if (reductions.size() != 1 || reductions[0]->axes.size() != 1) return false;
  const PrimExpr& reduce = reductions[0];
  const expr::Reduction reduction(reduce);
  bool is_guarded = false;
  expr::visit(nest.body, [&](const PrimExpr& e) {
    is_guarded = is_guarded || (e.op() == Op::if_then_else && e->has_reduce);
    return e->has_reduce && e.op() != Op::reduce;
  });
  if (is_guarded || reduction.sources.size() != 1 || !is_choice(reduction.sources[0].op()) ||
      !expr::as_constant(reduction.identities[0]) || !axes_used(reduction.combined[0], nest.axes).empty())
    return false;
  for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
    if (try_axis(b, nest, axis) || try_axis(b, mirrored(nest, axis), axis)) return true;
  }
  return false;
}

}  // namespace tensorkiln::schedule
