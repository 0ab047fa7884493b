// The files beside a model that hold its weights.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "os/mapped_files.h"

namespace tensorkiln::onnx {

class WeightFiles {
 public:
  /// An empty path is a model that has no folder.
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

}  // namespace tensorkiln::onnx
