// Shape, TensorDesc and Tensor.
#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "frontends/ge/node.h"
#include "frontends/ge/translation.h"
#include "ops/dtype_codes.h"

namespace tensorkiln::ge {

using detail::attempt;

namespace {

graphStatus check_bytes(const uint8_t* data, size_t size) {
  const auto check = [&] {
    if (data == nullptr && size != 0)
      fail(ErrorKind::value, "SetData: the pointer is null, but the size is {}", size);
    if (!std::in_range<int64_t>(size))
      fail(ErrorKind::overflow, "SetData: a size of {} bytes is too large", size);
  };
  return attempt(check, GRAPH_PARAM_INVALID);
}

}  // namespace

int GetSizeByDataType(DataType type) {
  const std::optional<DType> dtype = ops::find_ge_dtype(type);
  return dtype ? static_cast<int>(itemsize(*dtype)) : -1;
}

size_t Shape::GetDimNum() const { return std::ranges::count(dims_, UNKNOWN_DIM_NUM) > 0 ? 0 : dims_.size(); }

graphStatus Shape::SetDim(size_t index, int64_t value) {
  return attempt([&] {
    if (index >= dims_.size())
      fail(ErrorKind::index, "SetDim: there is no axis {} among {}", index, dims_.size());
    dims_[index] = value;
  });
}

int64_t Shape::GetShapeSize() const {
  if (std::ranges::any_of(dims_, [](int64_t size) { return size < 0; })) return UNKNOWN_DIM;
  int64_t count = dims_.empty() ? 0 : 1;
  for (const int64_t size : dims_) {
    if (__builtin_mul_overflow(count, size, &count)) return 0;
  }
  return count;
}

void TensorDesc::Update(const Shape& shape, Format format, DataType type) {
  shape_ = shape;
  format_ = format;
  type_ = type;
}

graphStatus TensorDesc::SetUnknownDimNumShape() {
  return attempt([&] { shape_ = {UNKNOWN_DIM_NUM}; });
}

graphStatus TensorDesc::GetShapeRange(std::vector<std::pair<int64_t, int64_t>>& range) const {
  return attempt([&] { range = range_; });
}

graphStatus TensorDesc::SetShapeRange(const std::vector<std::pair<int64_t, int64_t>>& range) {
  return attempt([&] { range_ = range; });
}

graphStatus TensorDesc::GetName(AscendString& name) const {
  return attempt([&] { name = name_; });
}

Tensor::Tensor(const TensorDesc& desc) : state_(std::make_shared<State>(State{desc, {}})) {}
Tensor::Tensor(const TensorDesc& desc, const uint8_t* data, size_t size) : Tensor(desc) {
  SetData(data, size);
}

TensorDesc Tensor::GetTensorDesc() const { return state_->desc; }
TensorDesc& Tensor::MutableTensorDesc() { return state_->desc; }

graphStatus Tensor::SetTensorDesc(const TensorDesc& desc) {
  return attempt([&] { state_->desc = desc; });
}

size_t Tensor::GetSize() const { return state_->bytes.defined() ? state_->bytes.nbytes() : 0; }

const uint8_t* Tensor::GetData() const {
  return state_->bytes.defined() ? static_cast<const uint8_t*>(state_->bytes.raw_data()) : nullptr;
}

uint8_t* Tensor::GetData() { return const_cast<uint8_t*>(std::as_const(*this).GetData()); }

graphStatus Tensor::SetData(const uint8_t* data, size_t size) {
  if (const graphStatus status = check_bytes(data, size); status != GRAPH_SUCCESS) return status;
  return attempt([&] {
    const tk::Tensor copy = empty({static_cast<int64_t>(size)}, DType::uint8);
    if (size != 0) std::memcpy(copy.mutable_raw_data(), data, size);
    state_->bytes = copy;
  });
}

graphStatus Tensor::SetData(uint8_t* data, size_t size, const DeleteFunc& deleter) {
  if (const graphStatus status = check_bytes(data, size); status != GRAPH_SUCCESS) return status;
  return attempt([&] {
    state_->bytes = from_blob(data, {static_cast<int64_t>(size)}, DType::uint8, [deleter](void* first) {
      if (deleter) attempt([&] { deleter(static_cast<uint8_t*>(first)); });
    });
  });
}

graphStatus Tensor::IsValid() const {
  return attempt([&] { detail::from_ge(*this); });
}

Tensor Tensor::Clone() const {
  return state_->bytes.defined() ? Tensor(state_->desc, GetData(), GetSize()) : Tensor(state_->desc);
}

}  // namespace tensorkiln::ge
