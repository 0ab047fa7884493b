#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "tensorkiln/ge/tensor.h"

namespace tensorkiln::ge {

namespace detail {
struct Node;
class Declaration;
}  // namespace detail

/// A node, which keeps alive the nodes that it reads. Copies share it.
///
/// The values of a dynamic port `x` are named "x0", "x1" and so on, and each has an index of its own. For an
/// unknown port, a getter gives a default TensorDesc and an update gives GRAPH_FAILED.
class TENSORKILN_API Operator {
 public:
  /// An empty handle, on which every call fails.
  Operator() = default;
  /// With no ports. Those of a known type come from `OperatorFactory` or a class in `op`.
  Operator(const AscendString& name, const AscendString& type);
  explicit Operator(const AscendString& type) : Operator("", type) {}
  Operator(const Operator&) = default;
  Operator& operator=(const Operator&) = default;
  virtual ~Operator() = default;

  bool IsEmpty() const { return node_ == nullptr; }
  std::string GetName() const;
  graphStatus GetName(AscendString& name) const;
  std::string GetOpType() const;
  graphStatus GetOpType(AscendString& type) const;

  /// From the source's only output.
  Operator& SetInput(const AscendString& name, const Operator& source);
  Operator& SetInput(const AscendString& name, const Operator& source, const AscendString& output);
  Operator& SetInput(const AscendString& name, const Operator& source, uint32_t output);
  Operator& SetInput(uint32_t index, const Operator& source, uint32_t output);
  /// One value of a dynamic port.
  Operator& SetInput(const AscendString& name, uint32_t index, const Operator& source) {
    return SetInput(name.GetString() + std::to_string(index), source);
  }
  Operator& SetInput(const AscendString& name, uint32_t index, const Operator& source,
                     const AscendString& output) {
    return SetInput(name.GetString() + std::to_string(index), source, output);
  }
  graphStatus GetInputConstData(const AscendString& name, Tensor& data) const;

  /// Optional inputs that are not in use do not count.
  size_t GetInputsSize() const;
  size_t GetOutputsSize() const;
  int32_t GetDynamicInputNum(const AscendString& name) const;
  int32_t GetDynamicOutputNum(const AscendString& name) const;

  /// What the port was updated to, or else that of the output that it reads.
  TensorDesc GetInputDesc(const std::string& name) const;
  TensorDesc GetInputDesc(uint32_t index) const;
  TensorDesc GetInputDescByName(const char* name) const { return GetInputDesc(name != nullptr ? name : ""); }
  /// False for an unknown port, or an optional one that is not in use.
  bool TryGetInputDesc(const std::string& name, TensorDesc& out) const;
  TensorDesc GetDynamicInputDesc(const std::string& name, unsigned int index) const;
  /// What the port was last updated or inferred to be.
  TensorDesc GetOutputDesc(const std::string& name) const;
  TensorDesc GetOutputDesc(uint32_t index) const;
  TensorDesc GetOutputDescByName(const char* name) const {
    return GetOutputDesc(name != nullptr ? name : "");
  }
  TensorDesc GetDynamicOutputDesc(const std::string& name, unsigned int index) const;

  graphStatus UpdateInputDesc(const AscendString& name, const TensorDesc& desc);
  graphStatus UpdateInputDesc(uint32_t index, const TensorDesc& desc);
  graphStatus UpdateDynamicInputDesc(const AscendString& name, uint32_t index, const TensorDesc& desc);
  graphStatus UpdateOutputDesc(const AscendString& name, const TensorDesc& desc);
  graphStatus UpdateOutputDesc(uint32_t index, const TensorDesc& desc);
  graphStatus UpdateDynamicOutputDesc(const AscendString& name, uint32_t index, const TensorDesc& desc);

  /// Describes the outputs from the inputs, after doing so for any source that has no description yet.
  graphStatus InferShapeAndType();
  /// Whether each required attribute is set.
  graphStatus VerifyAllAttr(bool disable_common_verifier = false) const;

  // Integers of any width, bools and data types are one kind of attribute. Other kinds do not convert.

  Operator& SetAttr(const AscendString& name, int64_t value);
  Operator& SetAttr(const AscendString& name, int32_t value) { return SetAttr(name, int64_t{value}); }
  Operator& SetAttr(const AscendString& name, uint32_t value) { return SetAttr(name, int64_t{value}); }
  Operator& SetAttr(const AscendString& name, double value);
  Operator& SetAttr(const AscendString& name, const AscendString& value);
  Operator& SetAttr(const AscendString& name, const char* value) {
    return SetAttr(name, AscendString(value));
  }
  /// Copies the tensor.
  Operator& SetAttr(const AscendString& name, const Tensor& value);
  Operator& SetAttr(const AscendString& name, const std::vector<int64_t>& values);
  Operator& SetAttr(const AscendString& name, std::initializer_list<int64_t> values);
  Operator& SetAttr(const AscendString& name, const std::vector<int32_t>& values);
  Operator& SetAttr(const AscendString& name, const std::vector<uint32_t>& values);
  Operator& SetAttr(const AscendString& name, const std::vector<bool>& values);
  Operator& SetAttr(const AscendString& name, const std::vector<DataType>& values);
  Operator& SetAttr(const AscendString& name, const std::vector<float>& values);
  Operator& SetAttr(const AscendString& name, const std::vector<std::string>& values);
  Operator& SetAttr(const AscendString& name, const std::vector<AscendString>& values);

  // A failure leaves `value` alone.

  graphStatus GetAttr(const AscendString& name, int64_t& value) const;
  graphStatus GetAttr(const AscendString& name, int32_t& value) const;
  graphStatus GetAttr(const AscendString& name, uint32_t& value) const;
  graphStatus GetAttr(const AscendString& name, bool& value) const;
  graphStatus GetAttr(const AscendString& name, DataType& value) const;
  graphStatus GetAttr(const AscendString& name, float& value) const;
  graphStatus GetAttr(const AscendString& name, std::string& value) const;
  graphStatus GetAttr(const AscendString& name, AscendString& value) const;
  graphStatus GetAttr(const AscendString& name, Tensor& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<int64_t>& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<int32_t>& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<uint32_t>& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<bool>& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<DataType>& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<float>& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<std::string>& value) const;
  graphStatus GetAttr(const AscendString& name, std::vector<AscendString>& value) const;

  /// Gives a dynamic port `count` values, and declares it if there is none of that name.
  void DynamicInputRegister(const AscendString& name, uint32_t count, bool push_back = true);
  void DynamicOutputRegister(const AscendString& name, uint32_t count, bool push_back = true);

 private:
  friend struct detail::Access;

  std::shared_ptr<detail::Node> node_;
};

/// Knows the operators in `op`, and those that REG_OP has declared.
class TENSORKILN_API OperatorFactory {
 public:
  /// An empty Operator if the type is unknown.
  static Operator CreateOperator(const AscendString& name, const AscendString& type);
  static bool IsExistOp(const AscendString& type);
  static graphStatus GetOpsTypeList(std::vector<std::string>& types);
};

}  // namespace tensorkiln::ge
