#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorkiln/ge/types.h"

namespace tensorkiln::ge {

class TENSORKILN_API Shape {
 public:
  Shape() = default;
  explicit Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}

  /// 0 if the rank is unknown.
  size_t GetDimNum() const;
  /// 0 if there is no such axis.
  int64_t GetDim(size_t index) const { return index < dims_.size() ? dims_[index] : 0; }
  graphStatus SetDim(size_t index, int64_t value);
  std::vector<int64_t> GetDims() const { return dims_; }
  /// The number of elements; but -1 if a size is unknown, and 0 for a scalar or if it overflows.
  int64_t GetShapeSize() const;

 private:
  std::vector<int64_t> dims_;
};

class TENSORKILN_API TensorDesc {
 public:
  TensorDesc() = default;
  explicit TensorDesc(Shape shape, Format format = FORMAT_ND, DataType type = DT_FLOAT)
      : shape_(std::move(shape)), format_(format), type_(type) {}

  void Update(const Shape& shape, Format format = FORMAT_ND, DataType type = DT_FLOAT);

  Shape GetShape() const { return shape_; }
  void SetShape(const Shape& shape) { shape_ = shape; }
  graphStatus SetUnknownDimNumShape();
  /// A low and a high limit for each axis. A high one of -1 is none.
  graphStatus GetShapeRange(std::vector<std::pair<int64_t, int64_t>>& range) const;
  graphStatus SetShapeRange(const std::vector<std::pair<int64_t, int64_t>>& range);
  Format GetFormat() const { return format_; }
  void SetFormat(Format format) { format_ = format; }
  DataType GetDataType() const { return type_; }
  void SetDataType(DataType type) { type_ = type; }
  Shape GetOriginShape() const { return origin_shape_; }
  void SetOriginShape(const Shape& shape) { origin_shape_ = shape; }
  Format GetOriginFormat() const { return origin_format_; }
  void SetOriginFormat(Format format) { origin_format_ = format; }
  std::string GetName() const { return {name_.GetString(), name_.GetLength()}; }
  graphStatus GetName(AscendString& name) const;
  void SetName(const AscendString& name) { name_ = name; }

  // These are kept for the caller, and nothing else reads them.
  int64_t GetSize() const { return size_; }
  void SetSize(int64_t size) { size_ = size; }
  int64_t GetRealDimCnt() const { return real_dim_count_; }
  void SetRealDimCnt(int64_t count) { real_dim_count_ = count; }
  Placement GetPlacement() const { return placement_; }
  void SetPlacement(Placement placement) { placement_ = placement; }

 private:
  Shape shape_, origin_shape_;
  Format format_ = FORMAT_ND, origin_format_ = FORMAT_ND;
  DataType type_ = DT_FLOAT;
  std::vector<std::pair<int64_t, int64_t>> range_;
  AscendString name_;
  int64_t size_ = 0, real_dim_count_ = 0;
  Placement placement_ = kPlacementHost;
};

/// A description and some bytes, which need not agree until a run. Copies share both.
class TENSORKILN_API Tensor {
 public:
  using DeleteFunc = std::function<void(uint8_t*)>;

  Tensor() : Tensor(TensorDesc()) {}
  /// It has no bytes yet.
  explicit Tensor(const TensorDesc& desc);
  Tensor(const TensorDesc& desc, const uint8_t* data, size_t size);
  Tensor(const TensorDesc& desc, const std::vector<uint8_t>& data) : Tensor(desc, data.data(), data.size()) {}
  // It has no move constructor, so no handle is ever empty.
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;

  TensorDesc GetTensorDesc() const;
  TensorDesc& MutableTensorDesc();
  /// Leaves the bytes alone.
  graphStatus SetTensorDesc(const TensorDesc& desc);

  const uint8_t* GetData() const;
  uint8_t* GetData();
  size_t GetSize() const;
  /// Copies the bytes.
  graphStatus SetData(const uint8_t* data, size_t size);
  graphStatus SetData(const std::vector<uint8_t>& data) { return SetData(data.data(), data.size()); }
  /// Uses the caller's memory, and calls `deleter` once it is no longer needed.
  graphStatus SetData(uint8_t* data, size_t size, const DeleteFunc& deleter);

  /// GRAPH_SUCCESS if there are as many bytes as the description says.
  graphStatus IsValid() const;
  Tensor Clone() const;

 private:
  friend struct detail::Access;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tensorkiln::ge
