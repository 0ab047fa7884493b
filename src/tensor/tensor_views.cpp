// Views: new sizes and strides over the same storage.
#include <algorithm>

#include "base/error.h"
#include "tensor/subscript.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

/// The sizes and strides of a view being built.
class ViewBuilder {
 public:
  explicit ViewBuilder(const Tensor& base) : base_(impl_of(base)) {}

  void add(std::int64_t size, std::int64_t stride) {
    if (rank_ == max_tensor_rank)
      fail(ErrorKind::index, "the view would have more than {} axes", max_tensor_rank);
    shape_[rank_] = size;
    strides_[rank_++] = stride;
  }
  void keep(int first, int last) {
    for (int axis = first; axis < last; ++axis) add(base_.shape[axis], base_.strides[axis]);
  }

  void select(int axis, std::int64_t index) {
    const std::int64_t size = base_.shape[axis];
    if (index < -size || index >= size) detail::throw_bad_index(&base_, axis, index);
    offset_ += (index < 0 ? index + size : index) * base_.strides[axis];
  }

  void slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) {
    if (step == 0) fail(ErrorKind::value, "the step of a slice cannot be zero");
    const std::int64_t size = base_.shape[axis];
    const std::int64_t before = step < 0 ? -1 : 0;
    const auto clamp = [&](std::int64_t bound) {
      return std::clamp(bound < 0 ? bound + size : bound, before, size + before);
    };
    start = clamp(start);
    const std::int64_t distance = clamp(stop) - start;
    const bool any = step < 0 ? distance < 0 : distance > 0;
    const std::int64_t count = any ? (distance + (step < 0 ? 1 : -1)) / step + 1 : 0;
    if (any) offset_ += start * base_.strides[axis];
    // A step that is never taken may be large enough to overflow.
    add(count, base_.strides[axis] * (count > 1 ? step : 1));
  }

  Tensor finish(bool read_only = false) const {
    return make_view(base_, offset_, std::span(shape_).first(rank_), std::span(strides_).first(rank_),
                     read_only);
  }

 private:
  const TensorImpl& base_;
  std::int64_t offset_ = 0;
  int rank_ = 0;
  AxisArray shape_, strides_;
};

/// Finds strides that give `tensor`, which is not empty, the new shape. There are some when no new axis
/// straddles two runs of old axes that are not evenly spaced with each other.
bool find_strides(const Tensor& tensor, IntList shape, AxisArray& strides) {
  int old_axis = tensor.ndim() - 1;
  std::int64_t left = 1;  // Elements of the current run that no new axis has taken.
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      const std::int64_t old_size = tensor.shape()[old_axis];
      const std::int64_t old_stride = tensor.strides()[old_axis--];
      if (old_size == 1) continue;
      if (left == 1) stride = old_stride;
      if (std::int64_t run = 0; __builtin_mul_overflow(stride, left, &run) || run != old_stride) return false;
      left *= old_size;
    }
    strides[axis] = stride;
    left /= shape[axis];
    if (left > 1) stride *= shape[axis];
  }
  return true;
}

}  // namespace

Tensor subscript(const Tensor& tensor, std::span<const Subscript> items) {
  using Kind = Subscript::Kind;
  const auto count = [&](Kind kind) {
    return std::count_if(items.begin(), items.end(),
                         [&](const Subscript& item) { return item.kind == kind; });
  };
  const auto indexed = count(Kind::index) + count(Kind::slice);
  if (indexed > tensor.ndim()) {
    fail(ErrorKind::index, "too many indices: {} for a {} tensor", indexed, type_text(tensor));
  }
  if (count(Kind::ellipsis) > 1) fail(ErrorKind::index, "an index can have only one ellipsis");

  ViewBuilder view(tensor);
  int axis = 0;
  for (const Subscript& item : items) {
    switch (item.kind) {
      case Kind::index: view.select(axis++, item.start); break;
      case Kind::slice: view.slice(axis++, item.start, item.stop, item.step); break;
      case Kind::new_axis: view.add(1, 0); break;
      case Kind::ellipsis: {
        const int first = std::exchange(axis, axis + tensor.ndim() - static_cast<int>(indexed));
        view.keep(first, axis);
      }
    }
  }
  view.keep(axis, tensor.ndim());
  return view.finish();
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  axis = checked_axis(*this, axis, "select");
  ViewBuilder view(*this);
  view.keep(0, axis);
  view.select(axis, index);
  view.keep(axis + 1, ndim());
  return view.finish();
}

Tensor Tensor::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  axis = checked_axis(*this, axis, "slice");
  ViewBuilder view(*this);
  view.keep(0, axis);
  view.slice(axis, start, stop, step);
  view.keep(axis + 1, ndim());
  return view.finish();
}

Tensor Tensor::permute(IntList axes) const {
  ViewBuilder view(*this);
  std::uint64_t seen = 0;
  for (const std::int64_t given : axes.first(std::min(axes.size(), shape().size()))) {
    const int axis = checked_axis(*this, given, "permute");
    seen |= std::uint64_t{1} << axis;
    view.keep(axis, axis + 1);
  }
  if (std::ssize(axes) != ndim() || std::popcount(seen) != ndim()) {
    fail(ErrorKind::value, "permute: {} does not name each axis of a {} tensor once", list_text(axes),
         type_text(*this));
  }
  return view.finish();
}

Tensor Tensor::broadcast_to(IntList target) const {
  checked_numel(target, dtype());
  const auto extra = std::ssize(target) - ndim();
  bool fits = extra >= 0;
  ViewBuilder view(*this);
  for (int axis = 0; fits && axis < std::ssize(target); ++axis) {
    const std::int64_t size = axis < extra ? 1 : shape()[axis - extra];
    fits = size == 1 || size == target[axis];
    view.add(target[axis], size == 1 ? 0 : strides()[axis - extra]);
  }
  if (!fits) fail(ErrorKind::value, "cannot broadcast {} to shape {}", type_text(*this), list_text(target));
  return view.finish(true);
}

Tensor Tensor::reshape(IntList wanted) const {
  const auto refuse = [&](const char* reason) {
    fail(ErrorKind::value, "reshape: cannot give {} the shape {}: {}", type_text(*this), list_text(wanted),
         reason);
  };
  if (wanted.size() > max_tensor_rank) checked_numel(wanted, dtype());
  AxisArray sizes;
  std::int64_t* inferred = nullptr;
  for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
    sizes[axis] = wanted[axis];
    if (wanted[axis] != -1) continue;
    if (inferred != nullptr) refuse("only one size can be -1");
    inferred = &sizes[axis];
    *inferred = 1;
  }
  const IntList target = std::span(sizes).first(wanted.size());
  std::int64_t count = checked_numel(target, dtype());
  if (inferred != nullptr) {
    if (count == 0) refuse("-1 is ambiguous beside a size of 0");
    *inferred = numel() / count;
    count *= *inferred;
  }
  if (count != numel()) refuse("the numbers of elements differ");

  AxisArray steps;
  if (!is_contiguous() && find_strides(*this, target, steps)) {
    return make_view(impl_of(*this), 0, target, std::span(steps).first(target.size()));
  }
  return make_view(impl_of(contiguous()), 0, target, contiguous_strides(target, steps));
}

}  // namespace tensorkiln
