// Reading ONNX's TensorProto and SparseTensorProto, with external data.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/protobuf.h"
#include "os/mapped_files.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln::onnx {

/// Its value of TensorProto.DataType.
inline constexpr std::int32_t string_type = 8;

/// The external data files of one model, mapped on demand.
class WeightFiles {
 public:
  /// The path is empty for a model that was given as bytes.
  explicit WeightFiles(std::string model_path) : model_path_(std::move(model_path)) {}

  /// The file at a location that the model names, which must not lead out of its folder. A symbolic link may
  /// lead only there, or among the blobs that the model itself is a link into, as in a Hugging Face cache.
  const Bytes& open(const std::string& location);
  /// The paths of the files that have been opened.
  std::vector<std::string> paths() const;

 private:
  std::string model_path_;
  std::map<std::string, Bytes> opened_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Shares the elements with the message, which `owner` keeps alive, or with a weight file, where it can.
NamedTensor read_tensor(const MessageParts& message, const std::shared_ptr<const void>& owner,
                        WeightFiles& files);

/// Its dtype and shape, without its data.
TensorDesc read_tensor_type(const MessageParts& message);
std::string_view tensor_name(const MessageParts& message);
/// The `data_type` field, or 0 if it is absent.
std::int32_t element_type(const MessageParts& message);

struct StringTensor {
  std::vector<std::string> elements;
  std::vector<std::int64_t> shape;
};

/// If it is a tensor of strings. `read_tensor` refuses those.
std::optional<StringTensor> read_strings(const MessageParts& message);

/// Reads the sparse tensors of one model.
class SparseReader {
 public:
  /// The dense tensor. The other arguments are those of `read_tensor`.
  NamedTensor read(const MessageParts& message, const std::shared_ptr<const void>& owner, WeightFiles& files);

 private:
  std::int64_t bytes_made_ = 0;
};

/// Reads a .pb file of one TensorProto, as in ONNX's test data. The result is a copy, and its name may be
/// empty.
NamedTensor read_tensor_file(const std::string& path);

}  // namespace tensorkiln::onnx
