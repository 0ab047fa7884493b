#include "tensor/format.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

constexpr std::array<std::string_view, 6> names = {"ND",      "NCHW",      "NHWC",
                                                   "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"};
constexpr std::int64_t fractal_rows = 16;

std::vector<std::int64_t> integers(const Shape& shape) {
  std::vector<std::int64_t> sizes;
  for (const Dim& size : shape) sizes.push_back(size.value());
  return sizes;
}

/// Calls `visit` with pairs of views that match element for element, and cover `plain`: the whole blocks and
/// the last, partial one, for each of the first `blocks.size()` axes.
void for_each_part(const Tensor& plain, const Tensor& split, IntList blocks,
                   FunctionRef<void(const Tensor& plain, const Tensor& split)> visit) {
  if (plain.numel() == 0) return;
  if (blocks.empty()) return visit(plain, split);
  const auto outer = blocks.first(blocks.size() - 1);
  const std::int64_t block = blocks.back();
  if (block == 0) return for_each_part(plain, split, outer, visit);

  const int axis = static_cast<int>(outer.size());
  const int split_axis = 2 * axis - static_cast<int>(std::ranges::count(outer, 0));
  const std::int64_t size = plain.size(axis), whole = size / block;
  std::vector<std::int64_t> shape(plain.shape().begin(), plain.shape().end());
  shape[axis] = block;
  shape.insert(shape.begin() + axis, whole);
  // Splitting an axis always gives a view.
  for_each_part(plain.slice(axis, 0, whole * block).reshape(shape), split.slice(split_axis, 0, whole), outer,
                visit);
  if (size % block == 0) return;
  for_each_part(plain.slice(axis, whole * block, size),
                split.select(split_axis, whole).slice(split_axis, 0, size % block), outer, visit);
}

Tensor split_view(const Tensor& stored, const Tiling& tiling) {
  return stored.reshape(integers(tiling.permuted)).permute(tiling.inverse_order);
}

/// The elements in the plain order, with any strides.
Tensor unpack(const Tensor& stored, const TensorDesc& desc) {
  const Shape shape = plain_shape(desc);
  const Tiling tiling(desc.format, shape, is_blocked(desc.format) ? stored.size(-1) : 0);
  if (!is_blocked(desc.format)) return split_view(stored, tiling);
  Tensor plain = empty(integers(shape), stored.dtype(), stored.device());
  for_each_part(plain, split_view(stored, tiling), tiling.blocks,
                [](const Tensor& part, const Tensor& tiles) { part.copy_from(tiles); });
  return plain;
}

Tensor pack(const Tensor& plain, Format format) {
  const Shape shape(plain.shape().begin(), plain.shape().end());
  const Tiling tiling(format, shape, block_size(plain.dtype()));
  if (!is_blocked(format)) return plain.permute(tiling.order).contiguous();
  Tensor stored =
      (tiling.padded == shape ? empty : zeros)(integers(tiling.stored), plain.dtype(), plain.device());
  for_each_part(plain, split_view(stored, tiling), tiling.blocks,
                [](const Tensor& part, const Tensor& tiles) { tiles.copy_from(part); });
  return stored;
}

}  // namespace

std::string_view format_name(Format format) {
  const auto index = static_cast<std::size_t>(format);
  if (index >= names.size()) fail(ErrorKind::value, "{} is not a format", static_cast<int>(format));
  return names[index];
}

Format format_from_name(std::string_view name) {
  const auto upper = [](unsigned char letter) { return std::toupper(letter); };
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::ranges::equal(name, names[i], {}, upper)) return static_cast<Format>(i);
  }
  fail(ErrorKind::value, "unknown format '{}': the formats are {}", name, join(names));
}

std::int64_t block_size(DType dtype) { return itemsize(dtype) == 1 ? 32 : 16; }

Tiling::Tiling(Format format, const Shape& plain, std::int64_t c0) : blocks(plain.size()) {
  const std::size_t rank = plain.size();
  if (format == Format::FRACTAL_NZ ? rank < 2 : format != Format::ND && rank != 4) {
    fail(ErrorKind::value, "the format {} needs {}, but the shape is {}", format_name(format),
         format == Format::FRACTAL_NZ ? "at least 2 axes, [..., H, W]" : "4 axes, [N, C, H, W]",
         to_string(plain));
  }
  order.resize(rank);
  std::iota(order.begin(), order.end(), 0);
  if (format == Format::NHWC) {
    order = {0, 2, 3, 1};
  } else if (format == Format::NC1HWC0) {
    blocks[1] = c0;
    order = {0, 1, 3, 4, 2};
  } else if (format == Format::FRACTAL_Z) {
    blocks = {fractal_rows, c0, 0, 0};
    order = {2, 4, 5, 0, 1, 3};
  } else if (format == Format::FRACTAL_NZ) {
    const auto h = static_cast<std::int64_t>(rank) - 2;
    blocks[h] = fractal_rows;
    blocks[h + 1] = c0;
    order.resize(h);
    order.insert(order.end(), {h + 2, h, h + 1, h + 3});
  }

  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t block = blocks[axis];
    split.push_back(block == 0 ? plain[axis] : ceildiv(plain[axis], block));
    padded.push_back(block == 0 ? plain[axis] : split.back() * block);
    if (block != 0) split.emplace_back(block);
  }
  inverse_order.resize(order.size());
  for (const std::int64_t axis : order) {
    inverse_order[axis] = std::ssize(permuted);
    permuted.push_back(split[axis]);
  }
  stored = permuted;
  if (format == Format::FRACTAL_Z) {
    stored = {permuted[0] * permuted[1] * permuted[2], permuted[3], permuted[4], permuted[5]};
  }
}

Shape plain_shape(const TensorDesc& desc) {
  const bool blocked = is_blocked(desc.format);
  const Shape& shape = blocked ? desc.origin_shape : desc.shape;
  const bool channels_last = (blocked ? desc.origin_format : desc.format) == Format::NHWC;
  return channels_last && shape.size() == 4 ? Shape{shape[0], shape[3], shape[1], shape[2]} : shape;
}

TensorDesc in_format(const TensorDesc& desc, Format format) {
  TensorDesc result{.shape = Tiling(format, plain_shape(desc), block_size(desc.dtype)).stored,
                    .dtype = desc.dtype,
                    .format = format};
  if (is_blocked(format)) {
    result.origin_shape = is_blocked(desc.format) ? desc.origin_shape : desc.shape;
    result.origin_format = is_blocked(desc.format) ? desc.origin_format : desc.format;
  }
  return result;
}

void check_format(const TensorDesc& desc) {
  const std::string_view name = format_name(desc.format);
  if (!is_blocked(desc.format)) {
    if (!desc.origin_shape.empty() || desc.origin_format != Format::ND) {
      fail(ErrorKind::value, "only a blocked format has an origin, and {} is not one", name);
    }
    if (desc.format != Format::ND && desc.shape.size() != 4) {
      fail(ErrorKind::value, "the format {} needs 4 axes, but the shape is {}", name, to_string(desc.shape));
    }
    return;
  }
  if (is_blocked(desc.origin_format)) {
    fail(ErrorKind::value, "the origin format is {}, expected ND, NCHW or NHWC",
         format_name(desc.origin_format));
  }
  check_format({.shape = desc.origin_shape, .format = desc.origin_format});
  const Dim last = desc.shape.empty() ? 0 : desc.shape.back();
  const Shape expected =
      Tiling(desc.format, plain_shape(desc), last == 16 || last == 32 ? last.value() : block_size(desc.dtype))
          .stored;
  const auto may_equal = [](const Dim& a, const Dim& b) {
    return a == b || !a.is_constant() || !b.is_constant();
  };
  if (!std::ranges::equal(desc.shape, expected, may_equal)) {
    fail(ErrorKind::value, "the shape is {}, but the origin shape {} in {} is {}", to_string(desc.shape),
         to_string(desc.origin_shape), name, to_string(expected));
  }
}

Tensor with_format_of(const TensorDesc& desc, const Tensor& tensor) {
  std::shared_ptr<TensorDesc> formatted;
  if (desc.format != Format::ND) {
    formatted =
        std::make_shared<TensorDesc>(TensorDesc{.shape = {tensor.shape().begin(), tensor.shape().end()},
                                                .dtype = tensor.dtype(),
                                                .format = desc.format,
                                                .origin_shape = desc.origin_shape,
                                                .origin_format = desc.origin_format});
    check_format(*formatted);
  }
  Tensor view = make_view(impl_of(tensor), 0, tensor.shape(), tensor.strides());
  impl_of(view).formatted = std::move(formatted);
  return view;
}

Tensor Tensor::to_format(Format format) const {
  const TensorDesc source = desc();
  try {
    const TensorDesc target = in_format(source, format);
    return target == source ? *this : with_format_of(target, pack(unpack(*this, source), format));
  } catch (const Error& error) {
    fail(error.kind(), "to_format: {}", error.what());
  }
}

}  // namespace tensorkiln
