#include "frontends/ge/convert.h"

#include <algorithm>

#include "base/error.h"
#include "frontends/ge/node.h"
#include "ops/ge_dtype.h"
#include "tensor/format.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::ge::detail {
namespace {

constexpr std::pair<Format, std::string_view> formats[] = {
    {FORMAT_ND, "ND"},           {FORMAT_NCHW, "NCHW"},           {FORMAT_NHWC, "NHWC"},
    {FORMAT_NC1HWC0, "NC1HWC0"}, {FORMAT_FRACTAL_Z, "FRACTAL_Z"}, {FORMAT_FRACTAL_NZ, "FRACTAL_NZ"},
    {FORMAT_HWCN, "HWCN"}};

std::vector<Dim> named_sizes(const Shape& shape, const std::string& name) {
  std::vector<Dim> sizes;
  for (const int64_t size : shape.GetDims()) {
    if (size < UNKNOWN_DIM) fail(ErrorKind::value, "'{}' has the shape {}", name, list_text(shape.GetDims()));
    sizes.push_back(size == UNKNOWN_DIM ? Dim(fmt::format("{}.{}", name, sizes.size())) : size);
  }
  return sizes;
}

Shape numbered_sizes(const std::vector<Dim>& shape) {
  std::vector<int64_t> sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(),
                         [](const Dim& size) { return size.is_constant() ? size.value() : UNKNOWN_DIM; });
  return Shape(std::move(sizes));
}

void copy_format(const TensorDesc& desc, tk::TensorDesc& result) {
  if (desc.GetFormat() == FORMAT_ND) return;
  tk::TensorDesc formatted = result;
  try {
    formatted.format = format_from_name(name_of(desc.GetFormat()));
    if (is_blocked(formatted.format)) {
      formatted.origin_shape = named_sizes(desc.GetOriginShape(), result.name);
      formatted.origin_format = format_from_name(name_of(desc.GetOriginFormat()));
    }
    check_format(formatted);
  } catch (const Error&) {
    return;
  }
  result = std::move(formatted);
}

}  // namespace

std::string name_of(Format format) {
  const auto* found = std::ranges::find(formats, format, &std::pair<Format, std::string_view>::first);
  return found != std::end(formats) ? std::string(found->second) : std::to_string(format);
}

Format format_named(std::string_view name) {
  const auto* found = std::ranges::find(formats, name, &std::pair<Format, std::string_view>::second);
  return found != std::end(formats) ? found->first : FORMAT_ND;
}

bool has_rank(const TensorDesc& desc) { return desc.GetShape().GetDims() != std::vector{UNKNOWN_DIM_NUM}; }

tk::TensorDesc to_ours(const TensorDesc& desc, const std::string& name) {
  tk::TensorDesc result{.dtype = ops::dtype_from_ge(desc.GetDataType()), .name = name};
  if (!has_rank(desc)) return result;
  result.shape = named_sizes(desc.GetShape(), name);
  std::vector<std::pair<int64_t, int64_t>> ranges;
  desc.GetShapeRange(ranges);
  if (!ranges.empty() && ranges.size() != result.shape.size()) {
    fail(ErrorKind::value, "'{}' has {} axes, but a shape range for {}", name, result.shape.size(),
         ranges.size());
  }
  for (std::size_t axis = 0; axis < ranges.size(); ++axis) {
    if (result.shape[axis].is_constant()) continue;
    const auto [low, high] = ranges[axis];
    const DimRange range(std::max<int64_t>(low, 0), high == UNKNOWN_DIM ? Interval().high : high);
    if (range.low > range.high)
      fail(ErrorKind::value, "axis {} of '{}' has the range {} to {}", axis, name, low, high);
    result.ranges.emplace_back(result.shape[axis].str(), range);
  }
  copy_format(desc, result);
  return result;
}

TensorDesc to_theirs(const tk::TensorDesc& desc) {
  TensorDesc result(numbered_sizes(desc.shape), format_named(format_name(desc.format)),
                    static_cast<DataType>(ops::dtype_to_ge(desc.dtype)));
  const bool blocked = is_blocked(desc.format);
  result.SetOriginShape(numbered_sizes(blocked ? desc.origin_shape : desc.shape));
  result.SetOriginFormat(format_named(format_name(blocked ? desc.origin_format : desc.format)));
  if (std::ranges::all_of(desc.shape, &Dim::is_constant)) return result;
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const Dim& size : desc.shape) {
    const auto given = std::ranges::find(desc.ranges, size.str(), &std::pair<std::string, DimRange>::first);
    const Interval range =
        given != desc.ranges.end() ? Interval{given->second.low, given->second.high} : range_of(size);
    ranges.emplace_back(std::max<int64_t>(range.low, 0),
                        range.high == Interval().high ? UNKNOWN_DIM : range.high);
  }
  result.SetShapeRange(ranges);
  return result;
}

tk::Tensor to_ours(const Tensor& tensor) {
  const auto& [desc, bytes] = Access::state(tensor);
  const DType dtype = ops::dtype_from_ge(desc.GetDataType());
  const std::vector<int64_t> shape = desc.GetShape().GetDims();
  const int64_t needed = checked_numel(shape, dtype) * itemsize(dtype);
  if (std::cmp_not_equal(needed, tensor.GetSize())) {
    fail(ErrorKind::value, "the tensor's description, {}{}, needs a size of {} bytes, but it has {}",
         dtype_name(dtype), list_text(shape), needed, tensor.GetSize());
  }
  return with_format_of(to_ours(desc, ""),
                        from_blob(tensor.GetData(), shape, dtype, [keep = bytes](void*) {}));
}

Tensor to_theirs(const tk::Tensor& tensor) {
  Tensor result(to_theirs(tensor.desc()));
  result.MutableTensorDesc().SetSize(tensor.nbytes());
  Access::state(result).bytes = tensor.is_read_only() ? tensor.clone() : tensor.contiguous();
  return result;
}

}  // namespace tensorkiln::ge::detail
