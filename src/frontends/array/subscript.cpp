#include "frontends/array/subscript.h"

#include <algorithm>

#include "ops/views.h"

namespace tensorkiln::array {
namespace {

using Kind = Subscript::Kind;

/// No axis is this long, and sums of it do not overflow.
constexpr std::int64_t far = 1LL << 60;

Subscript with_integers(const Selector& item) {
  const std::int64_t direction = item.step > 0 ? 1 : -1;
  return {item.kind, item.start.value_or(-direction * far).value(),
          item.stop.value_or(direction * far).value(), item.step};
}

Dim from_front(const Dim& position, const Dim& size) {
  const Dim near = position.is_constant() ? Dim(std::clamp(position.value(), -far, far)) : position;
  return near + size * is_less_equal(near, -1);
}

/// Where an axis of the source starts, and which axis of the result, if any, steps along it.
struct Walk {
  Dim first;
  std::int64_t step = 0;
  std::size_t axis = 0;
};

class TracedView {
 public:
  TracedView(expr::Tensor x, graph::ShapeEnv& sizes) : x_(std::move(x)), sizes_(sizes) {}

  void new_axis() { shape_.emplace_back(1); }

  void index(const Dim& position) {
    const Dim& size = x_.shape()[walks_.size()];
    const std::string what = fmt::format("index {} is out of range for axis {} of {}", position.str(),
                                         walks_.size(), x_.type_str());
    const Dim at = from_front(position, size);
    if (provably_lt(at, 0) || provably_le(size, at)) fail(ErrorKind::index, "{}", what);
    sizes_.require_le(0, at, what);
    sizes_.require_le(at + 1, size, what);
    walks_.push_back({at});
  }

  void slice(const Selector& item) {
    const Dim& size = x_.shape()[walks_.size()];
    const std::int64_t step = std::clamp<std::int64_t>(item.step, -(1LL << 40), 1LL << 40);
    const Dim low = step > 0 ? 0 : -1, high = size + low;
    const auto bound = [&](const std::optional<Dim>& given, const Dim& otherwise) {
      return given ? sizes_.simplify(clamp(from_front(*given, size), low, high)) : otherwise;
    };
    const Dim first = bound(item.start, step > 0 ? low : high), end = bound(item.stop, step > 0 ? high : low);
    walks_.push_back({first, step, shape_.size()});
    shape_.push_back(ceildiv(max(step > 0 ? end - first : first - end, 0), std::abs(step)));
  }

  void keep(std::int64_t count) {
    for (; count > 0; --count) slice({});
  }

  expr::Tensor finish() {
    keep(x_.rank() - std::ssize(walks_));
    if (product(shape_) == 0) return ops::filled(shape_, expr::make_constant(x_.dtype(), 0));
    const auto source = [&](const expr::Indices& i) {
      expr::Indices at;
      for (const Walk& walk : walks_)
        at.push_back(walk.step == 0 ? walk.first : walk.first + i[walk.axis] * walk.step);
      return at;
    };
    return ops::view(x_, shape_, source, "slice");
  }

 private:
  expr::Tensor x_;
  graph::ShapeEnv& sizes_;
  Shape shape_;
  std::vector<Walk> walks_;
};

expr::Tensor traced_subscript(const expr::Tensor& x, std::span<const Selector> items,
                              graph::ShapeEnv& sizes) {
  const auto count = [&](Kind kind) { return std::ranges::count(items, kind, &Selector::kind); };
  const std::int64_t spare = x.rank() - count(Kind::index) - count(Kind::slice);
  if (spare < 0)
    fail(ErrorKind::index, "too many indices: {} for a {} tensor", x.rank() - spare, x.type_str());
  if (count(Kind::ellipsis) > 1) fail(ErrorKind::index, "an index can have only one ellipsis");
  TracedView view(x, sizes);
  for (const Selector& item : items) {
    if (item.step == 0) fail(ErrorKind::value, "a slice's step cannot be zero");
    switch (item.kind) {
      case Kind::index: view.index(item.start.value_or(0)); break;
      case Kind::slice: view.slice(item); break;
      case Kind::new_axis: view.new_axis(); break;
      case Kind::ellipsis: view.keep(spare);
    }
  }
  return view.finish();
}

}  // namespace

Operand basic_subscript(const Operand& x, std::span<const Selector> items) {
  const auto is_symbolic = [](const Selector& item) {
    return !item.start.value_or(0).is_constant() || !item.stop.value_or(0).is_constant();
  };
  if (x.is_traced() || std::ranges::any_of(items, is_symbolic)) {
    return trace(std::span(&x, 1), [&](const graph::Tensors& tensors, graph::ShapeEnv& sizes) {
      return graph::Tensors{traced_subscript(tensors[0], items, sizes)};
    })[0];
  }
  std::vector<Subscript> plain;
  for (const Selector& item : items) plain.push_back(with_integers(item));
  return tensorkiln::subscript(x.tensor(), plain);
}

Operand slice_along(const Operand& x, int axis, std::optional<Dim> start, std::optional<Dim> stop) {
  std::vector<Selector> items(axis + 1);
  items[axis] = {.start = std::move(start), .stop = std::move(stop)};
  return basic_subscript(x, items);
}

}  // namespace tensorkiln::array
