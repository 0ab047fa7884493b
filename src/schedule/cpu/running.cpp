// The template for running sums and their like.
#include <algorithm>
#include <cmath>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/running.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// A longer running sum of float32 is carried in float64, or its small terms would be lost.
constexpr std::int64_t longest_in_float32 = 1024;

/// A running reduction, and how its total is carried.
struct Carried : Running {
  Carried(const Running& running, const Dim& period) : Running(running) {
    const bool widens =
        is_sum() && reduce.dtype() == DType::float32 && range_of(period).high > longest_in_float32;
    identity = expr::cast(widens ? DType::float64 : reduce.dtype(), expr::Reduction(reduce).identities[0]);
  }

  bool is_sum() const { return expr::Reduction(reduce).is_fold(Op::add); }
  bool may_leave_range() const {
    return is_float(identity.dtype()) && (is_sum() || expr::Reduction(reduce).is_fold(Op::mul));
  }
  PrimExpr combine(const PrimExpr& a, const PrimExpr& b) const {
    return is_sum() ? a + b : expr::Reduction(reduce).combine({&a, 1}, {&b, 1})[0];
  }

  PrimExpr identity;
};

class RunningNest {
 public:
  RunningNest(Builder& b, const Nest& nest, const Runs& runs)
      : b_(b),
        nest_(nest),
        runs_(runs),
        element_(expr::substitute(nest.element, runs.mirror)),
        width_(b.target().lanes()) {
    for (const Running& running : runs.reductions) forms_.emplace_back(running, runs.period);
  }

  /// The run lies along the innermost axis. Each vector is summed in log-many shifts. That combines terms
  /// that are no prefix, so a tile in which those might leave the range is done again, one term at a time.
  void schedule_along() {
    std::vector<Dim> sizes = whole_runs();
    constexpr std::int64_t elements_in_chunk = 4096;
    if (runs_.run != 0) sizes.back() = runs_.period * ceildiv(elements_in_chunk, runs_.period);
    for_each_tile(b_, extents_of(nest_.axes), sizes, [&](const std::vector<Span>& tile) {
      const bool is_checked = std::ranges::any_of(forms_, &Carried::may_leave_range);
      const expr::Tensor risks = is_checked ? b_.scratch("risks", DType::int32, {width_}) : expr::Tensor();
      if (is_checked) b_.lanes(width_, width_, [&](const Dim& lane) { b_.store(risks(lane), no_risk()); });
      for_each_run(tile, [&](Point point, const Dim& count) {
        const std::vector<expr::Tensor> carries =
            declare([&](DType dtype) { return b_.registers("carry", dtype, 1, width_); });
        b_.lanes(width_, width_, [&](const Dim& lane) { reset(carries, lane); });
        for_each_vector(b_, {0, count, count}, width_, [&](const Dim& position, const Dim& lane) {
          point.position = position;
          scan_vector(point, carries, risks, lane);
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
      const std::vector<expr::Tensor> totals =
          declare([&](DType dtype) { return b_.scratch("totals", dtype, {columns}); });
      for_each_vector(b_, row, width_, [&](const Dim& c, const Dim&) { reset(totals, c); });
      b_.loop("position", tile[runs_.axis].count, [&](const Dim& position) {
        for_each_vector(b_, row, width_, [&](const Dim& c, const Dim&) {
          Point point{tile_origin(nest_.axes, tile),
                      runs_.run == 0 ? 0 : floordiv(tile[runs_.axis].start, runs_.period), position};
          point.axes.back().second = tile.back().start + c;
          advance(point, totals, c);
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
    sizes[runs_.axis] = runs_.period;
    return sizes;
  }

  void for_each_run(const std::vector<Span>& tile, FunctionRef<void(Point start, const Dim& count)> body) {
    const Dim& extent = extent_of(nest_.axes.back());
    if (runs_.run == 0) return body({tile_origin(nest_.axes, tile), 0, 0}, extent);
    b_.loop("run", ceildiv(tile.back().count, runs_.period), [&](const Dim& own) {
      const Dim run = floordiv(tile.back().start, runs_.period) + own;
      body({tile_origin(nest_.axes, tile), run, 0},
           b_.let("count", min(runs_.period, extent - run * runs_.period), runs_.period + 1));
    });
  }

  /// A buffer for each reduction's totals.
  std::vector<expr::Tensor> declare(FunctionRef<expr::Tensor(DType)> buffer) const {
    std::vector<expr::Tensor> totals;
    totals.reserve(forms_.size());
    for (const Carried& form : forms_) totals.push_back(buffer(form.identity.dtype()));
    return totals;
  }

  void reset(const std::vector<expr::Tensor>& totals, const Dim& at) {
    for (std::size_t i = 0; i < forms_.size(); ++i) b_.store(totals[i](at), forms_[i].identity);
  }

  static PrimExpr no_risk() { return expr::make_constant(DType::int32, 0); }

  /// Whether a vector of such terms could overflow, or underflow.
  PrimExpr is_risky(const Carried& form, const PrimExpr& term) const {
    const int octaves = term.dtype() == DType::float64 ? 1022 : 126;
    const double most = form.is_sum() ? std::ldexp(1, octaves) / width_ : std::ldexp(1, octaves / width_);
    const PrimExpr size = abs(term);
    return form.is_sum() ? gt(size, most) : gt(size, most) | (lt(size, 1 / most) & ne(size, 0));
  }

  PrimExpr term_at(const Carried& form, const Point& point) const {
    Substitution values = point.axes + Substitution{{runs_.position, point.position}};
    if (runs_.run != 0) values.emplace_back(runs_.run, point.run);
    PrimExpr term = expr::cast(form.identity.dtype(), expr::substitute(form.term, values));
    if (!form.is_exclusive) return term;
    // No element has the last term of an exclusive run, which need not exist.
    const Dim end = min(runs_.period, extent_of(nest_.axes[runs_.axis]) - point.run * runs_.period);
    return expr::if_then_else(expr::lt(point.position + 1, end), term, form.identity);
  }

  void store(Point point, const Exprs& totals) {
    point.axes[runs_.axis].second = point.run * runs_.period + point.position;
    const PrimExpr body = expr::replace(runs_.body, [&](const PrimExpr& e) -> PrimExpr {
      const auto form = std::ranges::find_if(forms_, [&](const Carried& f) { return f.reduce.same_as(e); });
      return form == forms_.end() ? PrimExpr() : expr::cast(e.dtype(), totals[form - forms_.begin()]);
    });
    b_.store(expr::substitute(element_, point.axes), expr::substitute(body, point.axes));
  }

  void advance(const Point& point, const std::vector<expr::Tensor>& buffers, const Dim& at) {
    Exprs totals;
    for (const expr::Tensor& buffer : buffers) totals.push_back(buffer(at));
    const auto take_terms = [&](bool is_exclusive) {
      for (std::size_t i = 0; i < forms_.size(); ++i) {
        if (forms_[i].is_exclusive == is_exclusive)
          b_.store(totals[i], forms_[i].combine(totals[i], term_at(forms_[i], point)));
      }
    };
    take_terms(false);
    store(point, totals);
    take_terms(true);
  }

  void scan_in_order(const std::vector<Span>& tile) {
    for_each_run(tile, [&](Point point, const Dim& count) {
      const std::vector<expr::Tensor> totals =
          declare([&](DType dtype) { return b_.scratch("total", dtype, {1}); });
      reset(totals, 0);
      b_.loop("position", count, [&](const Dim& position) {
        point.position = position;
        advance(point, totals, 0);
      });
    });
  }

  void scan_vector(const Point& point, const std::vector<expr::Tensor>& carries, const expr::Tensor& risks,
                   const Dim& lane) {
    const std::vector<expr::Tensor> all_sums =
        declare([&](DType dtype) { return b_.registers("sums", dtype, 1, width_); });
    Exprs totals;
    for (std::size_t i = 0; i < forms_.size(); ++i) {
      const Carried& form = forms_[i];
      const expr::Tensor& sums = all_sums[i];
      const auto shifted = [&](int by) {
        return select(expr::lt(lane, by), form.identity, sums(mod(lane + width_ - by, width_)));
      };
      b_.store(sums(lane), term_at(form, point));
      if (form.may_leave_range())
        b_.store(risks(lane), select(is_risky(form, sums(lane)), no_risk() + 1, risks(lane)));
      for (int by = 1; by < width_; by *= 2) b_.store(sums(lane), form.combine(shifted(by), sums(lane)));
      totals.push_back(form.combine(carries[i](lane), form.is_exclusive ? shifted(1) : sums(lane)));
    }
    store(point, totals);
    for (std::size_t i = 0; i < forms_.size(); ++i)
      b_.store(carries[i](lane), forms_[i].combine(carries[i](lane), all_sums[i](width_ - 1)));
  }

  Builder& b_;
  const Nest& nest_;
  const Runs& runs_;
  PrimExpr element_;
  std::vector<Carried> forms_;
  int width_;
};

}  // namespace

bool try_running(Builder& b, const Nest& nest) {
  const std::optional<Runs> runs = Runs::match(nest.axes, nest.body);
  if (!runs) return false;
  b.note({Template::running});
  RunningNest loops(b, nest, *runs);
  runs->axis + 1 == nest.axes.size() ? loops.schedule_along() : loops.schedule_across();
  return true;
}

}  // namespace tensorkiln::schedule
