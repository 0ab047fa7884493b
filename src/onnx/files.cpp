#include "onnx/files.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"

namespace tensorkiln::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

const Bytes& WeightFiles::open(const std::string& location) {
  if (const auto known = opened_.find(location); known != opened_.end()) return known->second;
  if (model_path_.empty()) {
    fail(ErrorKind::value, "its weights are in the separate file '{}'; give the model's path, not its bytes",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path folder = fs::path(model_path_).parent_path(), file = folder / relative;
  std::error_code missing, ignored;
  const fs::path target = fs::canonical(file, missing);
  const bool stays = missing || is_inside(target, fs::canonical(folder / ".", ignored)) ||
                     is_inside(target, fs::canonical(model_path_, ignored).parent_path());
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." || !stays) {
    fail(ErrorKind::value, "the location of its weights, '{}', is not inside the model's folder", location);
  }
  return opened_[location] = map_file(file.string(), "a file of the model's weights");
}

}  // namespace tensorkiln::onnx
