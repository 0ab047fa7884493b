// Pooling: a padded image, and a reduction over each window.
#include <algorithm>

#include "ops/reduction.h"
#include "ops/window.h"

namespace tensorkiln::ops {
namespace {

Window window_of(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 3);
  if (call.integers("kernel_shape").empty())
    fail(ErrorKind::value, "the attribute 'kernel_shape' is missing");
  const std::vector<std::int64_t> kernel = axis_attribute(call, "kernel_shape", x.rank() - 2, 1);
  return {call, Dims(x.shape()).subspan(2), Shape(kernel.begin(), kernel.end()), Window::Use::pooling};
}

/// Folds `term(element, indices in the padded image, indices of the result)` over each window.
expr::Tensor pool(const Window& window, const expr::Tensor& padded, Fold fold,
                  FunctionRef<PrimExpr(const PrimExpr&, const Indices&, const Indices&)> term) {
  const auto element = [&](const Indices& i) {
    const std::vector<Dim> tap = reduce_axes(window.taps());
    const Indices at = joined(Dims(i).first(2), window.position(Dims(i).subspan(2), tap));
    return fold(term(widen(padded(at)), at, i), tap);
  };
  return expr::compute(joined(Dims(padded.shape()).first(2), window.places()), element, "pooled");
}

expr::Tensor pool(const Window& window, const expr::Tensor& padded, Fold fold) {
  return pool(window, padded, fold, [](const PrimExpr& x, const Indices&, const Indices&) { return x; });
}

/// The offset in `x` of the first element in each window that equals `largest`.
expr::Tensor offsets_of_largest(Call& call, const Window& window, const expr::Tensor& padded,
                                const expr::Tensor& largest) {
  const Shape& shape = call.input(0).shape();
  const auto candidate = [&](const PrimExpr& value, Indices at, const Indices& i) {
    PrimExpr wins = eq(value, largest(i)) | is_nan(value);
    for (std::size_t k = 2; k < at.size(); ++k) {
      at[k] = at[k] - window.slides[k - 2].before;
      wins = wins & expr::in_range(at[k], 0, shape[k]);
    }
    return select(wins, flatten_index(at, shape), product(shape));
  };
  expr::Tensor offsets = pool(window, padded, expr::reduce_min, candidate);
  if (!call.flag("storage_order")) return offsets;
  const auto column_major = [&](PrimExpr rest) {
    PrimExpr within = 0;
    for (std::size_t k = shape.size(); k-- > 2;) {
      within = within * shape[k] + apply(Op::floormod, {rest, shape[k]});
      rest = apply(Op::floordiv, {rest, shape[k]});
    }
    return rest * product(Dims(shape).subspan(2)) + within;
  };
  return map(offsets, column_major, "offsets");
}

Tensors max_pool(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Window window = window_of(call);
  const expr::Tensor padded = window.padded(x, expr::lowest_value(x.dtype())),
                     largest = pool(window, padded, expr::reduce_max);
  return {cast_to(x.dtype(), largest),
          call.wants_output(1) ? offsets_of_largest(call, window, padded, largest) : expr::Tensor()};
}

/// How many taps of a window count. The overhang that `ceil_mode` adds never does.
Dim taps_counted(const Slide& s, const Dim& place, bool counts_padding) {
  const Dim low = counts_padding ? Dim(0) : s.before,
            high = s.before + s.size + (counts_padding ? s.after : 0);
  const Dim start = s.position(place, 0);
  return max(min(s.taps, ceildiv(high - start, s.dilation)) - max(0, ceildiv(low - start, s.dilation)), 0);
}

expr::Tensor average_pool(Call& call) {
  const expr::Tensor& x = float_input(call, 0);
  const Window window = window_of(call);
  const expr::Tensor sums = pool(window, window.padded(x, 0), expr::sum);
  const bool counts_padding = call.flag("count_include_pad");
  const auto is_unpadded = [](const Slide& s) { return s.before == 0 && s.after == 0; };
  // Before opset 19, ONNX Runtime takes the part of a kernel that is larger than the input as padding too.
  const bool all_count = window.overhangs ? counts_padding && call.version() < 19 && !call.flag("ceil_mode")
                                          : counts_padding || std::ranges::all_of(window.slides, is_unpadded);
  const auto count = [&](const Indices& place) {
    PrimExpr total = expr::make_constant(sums.dtype(), 1);
    for (std::size_t k = 0; k < place.size(); ++k) {
      total = total * expr::cast(sums.dtype(), taps_counted(window.slides[k], place[k], counts_padding));
    }
    return total;
  };
  const expr::Tensor counts = all_count ? expr::Tensor() : expr::compute(window.places(), count, "counts");
  const auto element = [&](const Indices& i) {
    return cast(x.dtype(), sums(i) / (all_count ? expr::cast(sums.dtype(), product(window.taps()))
                                                : counts(Dims(i).subspan(2))));
  };
  return expr::compute(sums.shape(), element, "average");
}

/// The p-norm. `total` sums a tensor over each pooling window.
expr::Tensor lp_norm(Call& call, FunctionRef<expr::Tensor(const expr::Tensor&)> total) {
  const expr::Tensor& x = float_input(call, 0, 2);
  const auto p = static_cast<double>(positive_attribute(call, "p", 2));
  const expr::Tensor sums = total(map(x, [&](const PrimExpr& v) { return pow(abs(widen(v)), p); }, "powers"));
  return map(
      sums, [&](const PrimExpr& sum) { return cast(x.dtype(), p == 2 ? sqrt(sum) : pow(sum, 1 / p)); },
      "norm");
}

expr::Tensor lp_pool(Call& call) {
  const Window window = window_of(call);
  return lp_norm(
      call, [&](const expr::Tensor& powers) { return pool(window, window.padded(powers, 0), expr::sum); });
}

Over whole_image(const Call& call) {
  const expr::Tensor& x = float_input(call, 0, 2);
  return {x.shape(), axis_range(2, x.rank())};
}

}  // namespace

void define_pools(Table& table) {
  table.add({"MaxPool", 1, "X -> Y Indices?",
             "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
            max_pool);
  table.add({"AveragePool", 1, "X -> Y",
             "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
            average_pool);
  table.add({"LpPool", 2, "X -> Y", "auto_pad ceil_mode dilations kernel_shape p pads strides"}, lp_pool);
  table.add({"GlobalAveragePool", 1, "X -> Y"}, [](Call& call) {
    const Over over = whole_image(call);
    return cast_to(call.input(0).dtype(), over.average(over.reduce(expr::sum, call.input(0), "sum")));
  });
  table.add({"GlobalMaxPool", 1, "X -> Y"}, [](Call& call) {
    return cast_to(call.input(0).dtype(), whole_image(call).reduce(expr::reduce_max, call.input(0), "max"));
  });
  table.add({"GlobalLpPool", 2, "X -> Y", "p"}, [](Call& call) {
    return lp_norm(
        call, [&](const expr::Tensor& powers) { return whole_image(call).reduce(expr::sum, powers, "sum"); });
  });
}

}  // namespace tensorkiln::ops
