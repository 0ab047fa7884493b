#include "formats/onnx/sparse_tensor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/protobuf.h"

namespace tensorkiln::onnx {
namespace {

/// A few bytes of a file can stand for a tensor of any size.
constexpr std::int64_t most_dense_bytes = 1 << 30;

/// An index is one row-major position, or a position on each axis.
void fill(const Tensor& dense, const Tensor& values, const Tensor& indices, const std::string& name) {
  const std::int64_t total = dense.numel(), width = itemsize(values.dtype());
  const std::span extents = indices.ndim() == 1 ? std::span(&total, 1) : dense.shape();
  const Tensor aligned = indices.clone();
  const std::int64_t* index = aligned.data<const std::int64_t>();
  for (std::int64_t i = 0; i < values.numel(); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      if (*index < 0 || *index >= extent)
        fail(ErrorKind::value, "the sparse tensor '{}' has the index {} for a size of {}", name, *index,
             extent);
      position = position * extent + *index++;
    }
    std::memcpy(static_cast<char*>(dense.mutable_raw_data()) + position * width,
                static_cast<const char*>(values.raw_data()) + i * width, width);
  }
}

}  // namespace

NamedTensor SparseReader::read(const MessageParts& message, const std::shared_ptr<const void>& owner,
                               WeightFiles& files) {
  const MessageParts given_values = fields_with_tag(message, 1), given_indices = fields_with_tag(message, 2);
  const auto [name, values] = given_values.empty() ? NamedTensor() : read_tensor(given_values, owner, files);
  const Tensor indices =
      given_indices.empty() ? empty({0}, DType::int64) : read_tensor(given_indices, owner, files).tensor;
  std::vector<std::int64_t> shape;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::varint(3) || fields.key() == wire::bytes(3)) fields.append_integers(shape);
  }
  const bool by_axis = indices.ndim() == 2 && indices.size(1) == std::ssize(shape);
  if (!values.defined() || values.ndim() != 1 || indices.dtype() != DType::int64 ||
      (indices.ndim() != 1 && !by_axis) || indices.size(0) != values.numel()) {
    fail(ErrorKind::value, "the sparse tensor '{}' must have a list of values, and an int64 index for each",
         name);
  }
  std::int64_t bytes = itemsize(values.dtype());
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::value, "the sparse tensor '{}' has the size {}", name, size);
    bytes = std::min(bytes * std::min(size, most_dense_bytes + 1), most_dense_bytes + 1);
  }
  bytes_made_ += bytes;
  if (bytes_made_ > most_dense_bytes) {
    fail(ErrorKind::unsupported, "with '{}', the sparse tensors would take more than {} bytes once dense",
         name, most_dense_bytes);
  }
  const Tensor dense = zeros(shape, values.dtype());
  fill(dense, values.contiguous(), indices, name);
  return {name, dense};
}

}  // namespace tensorkiln::onnx
