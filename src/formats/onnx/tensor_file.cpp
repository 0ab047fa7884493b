#include "formats/onnx/tensor_file.h"

#include <protozero/exception.hpp>

#include "base/error.h"
#include "base/utf8.h"

namespace tensorkiln::onnx {

NamedTensor read_tensor_file(const std::string& path) {
  const Bytes file = map_file(path, "an ONNX tensor file");
  if (file.view.empty()) fail(ErrorKind::value, "'{}' is empty; expected an ONNX tensor", path);
  try {
    if (element_type({file.view}) != 0) {
      WeightFiles files(path);
      const auto [name, tensor] = read_tensor({file.view}, file.owner, files);
      return {valid_utf8(name), tensor.clone()};
    }
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "'{}' is cut off, or is not an ONNX tensor (a TensorProto)", path);
  } catch (const Error& error) {
    fail(error.kind(), "'{}': {}", path, error.what());
  }
  fail(ErrorKind::value, "'{}' is not an ONNX tensor (a TensorProto): it has no element type", path);
}

}  // namespace tensorkiln::onnx
