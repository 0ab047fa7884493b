#include "devices/transfers.h"

#include <algorithm>
#include <optional>

#include "tensor/scalar_cast.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::drivers {
namespace {

std::int64_t count_of(IntList shape) { return checked_numel(shape, DType::uint8); }

bool is_dense(IntList shape, const StridedArray& array) {
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && array.strides[axis] != expected) return false;
  }
  return true;
}

/// The elements of an array without the repeats of a broadcast.
struct Distinct {
  Distinct(IntList whole, const StridedArray& array) : shape(whole.begin(), whole.end()) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = array.strides[axis] == 0 ? 1 : shape[axis];
    count = count_of(shape);
    contiguous_strides(shape, strides);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
  }

  /// Adjacent copies of them, which may be read with either shape.
  StridedArray at(std::byte* data, DType dtype) const { return {data, strides.data(), dtype}; }

  std::vector<std::int64_t> shape;
  std::int64_t count;
  AxisArray strides;
};

}  // namespace

void Transfers::upload(IntList shape, const StridedArray& target, const StridedArray& source) {
  const std::int64_t count = count_of(shape);
  if (count == 0) return;
  const Distinct distinct(shape, source);
  const std::int64_t item = itemsize(target.dtype);
  const bool casts_on_device = item > itemsize(source.dtype) &&
                               distinct.count * item > small_transfer_bytes &&
                               can_cast(target.dtype, source.dtype);
  if (is_dense(shape, target) && !casts_on_device) {
    if (distinct.count == 1 && try_fill(target.data, target.dtype, count, source)) return;
    if (distinct.count == count || count * item <= small_transfer_bytes)
      return staging_.send(shape, target.data, target.dtype, source);
  }
  const DType sent = casts_on_device ? source.dtype : target.dtype;
  const Temporary arrival(allocator_, distinct.count * itemsize(sent));
  staging_.send(distinct.shape, arrival.data(), sent, source);
  copy(shape, target, distinct.at(arrival.data(), sent));
}

/// For an element whose bytes are all the same, as zero's are.
bool Transfers::try_fill(std::byte* target, DType dtype, std::int64_t count, const StridedArray& element) {
  alignas(16) std::array<std::byte, 16> bytes{};
  strided_copy({}, {bytes.data(), nullptr, dtype}, element);
  const std::int64_t item = itemsize(dtype);
  if (std::count(bytes.begin(), bytes.begin() + item, bytes[0]) != item) return false;
  driver_.fill(target, bytes[0], count * item);
  return true;
}

void Transfers::download(IntList shape, const StridedArray& target, const StridedArray& source) {
  const std::int64_t count = count_of(shape);
  if (count == 0) return;
  const std::int64_t item = itemsize(source.dtype);
  const Extent extent = extent_of(shape, source);
  const std::int64_t span = extent.last - extent.first;
  const bool casts_on_device = itemsize(target.dtype) < item &&
                               std::min(count * item, span) > small_transfer_bytes &&
                               can_cast(target.dtype, source.dtype);
  if (is_dense(shape, source) && !casts_on_device)
    return staging_.receive(shape, target, source.data, source.dtype);
  if (span <= small_transfer_bytes) {
    const Tensor spanned = empty({span}, DType::uint8);
    staging_.receive(spanned.shape(), array_of(spanned), source.data + extent.first, DType::uint8);
    return strided_copy(shape, target, {array_of(spanned).data - extent.first, source.strides, source.dtype});
  }
  const DType sent = casts_on_device ? target.dtype : source.dtype;
  const Temporary departure(allocator_, count * itemsize(sent));
  AxisArray strides;
  copy(shape, {departure.data(), contiguous_strides(shape, strides).data(), sent}, source);
  staging_.receive(shape, target, departure.data(), sent);
}

void Transfers::copy(IntList shape, const StridedArray& target, const StridedArray& source) {
  if (count_of(shape) == 0) return;
  if (target.dtype == source.dtype) return mover_.move(shape, target, source);

  const Distinct distinct(shape, source);
  std::byte* from = source.data;
  std::optional<Temporary> gathered;
  if (!is_dense(distinct.shape, source)) {
    from = gathered.emplace(allocator_, distinct.count * itemsize(source.dtype)).data();
    mover_.move(distinct.shape, distinct.at(from, source.dtype), source);
  }
  if (distinct.count == count_of(shape) && is_dense(shape, target))
    return cast(target.dtype, target.data, source.dtype, from, distinct.count);
  const Temporary converted(allocator_, distinct.count * itemsize(target.dtype));
  cast(target.dtype, converted.data(), source.dtype, from, distinct.count);
  mover_.move(shape, target, distinct.at(converted.data(), target.dtype));
}

void Transfers::cast(DType to, std::byte* target, DType from, std::byte* source, std::int64_t count) {
  if (cast_(to, target, from, source, count)) return;
  const Tensor converted = empty({count}, to);
  staging_.receive(converted.shape(), array_of(converted), source, from);
  staging_.send(converted.shape(), target, to, array_of(converted));
}

}  // namespace tensorkiln::drivers
