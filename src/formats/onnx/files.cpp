#include "formats/onnx/files.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "base/file_kinds.h"

namespace tensorkiln::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// The folders in which a file of the model may really lie. One that does not exist is an empty path.
std::vector<fs::path> homes_of(const fs::path& model) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(model.parent_path() / ".", ignored);
  std::vector<fs::path> homes = {folder, fs::canonical(model, ignored).parent_path()};
  if (!fs::is_symlink(model, ignored)) return homes;
  // A Hugging Face snapshot links to its repository's blobs, each of which may link on to a store that all
  // repositories share.
  const fs::path blobs = fs::canonical((folder / fs::read_symlink(model, ignored)).parent_path(), ignored);
  const fs::path store = blobs.parent_path().parent_path() / "blobs";
  homes.push_back(blobs);
  if (fs::exists(store / ".huggingface-shared-blobs", ignored)) homes.push_back(store);
  return homes;
}

}  // namespace

const Bytes& WeightFiles::open(const std::string& location) {
  if (const auto known = opened_.find(location); known != opened_.end()) return known->second;
  if (model_path_.empty()) {
    fail(ErrorKind::value, "its weights are in the separate file '{}'; give the model's path, not its bytes",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path file = fs::path(model_path_).parent_path() / relative;
  std::error_code missing;
  const fs::path target = fs::canonical(file, missing);
  const bool stays = missing || std::ranges::any_of(homes_of(model_path_), [&](const fs::path& home) {
                       return is_inside(target, home);
                     });
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." || !stays) {
    fail(ErrorKind::value, "the location of its weights, '{}', is not inside the model's folder", location);
  }
  Bytes bytes = map_file(file.string(), "a file of the model's weights");
  // Weights have no signature, and any other may be chance. A small tensor would be read from this text.
  if (is_lfs_pointer(bytes.view))
    fail(ErrorKind::value, "the file of its weights, '{}', is {}", location, recognise_file(bytes.view));
  return opened_[location] = std::move(bytes);
}

std::vector<std::string> WeightFiles::paths() const {
  std::vector<std::string> paths;
  paths.reserve(opened_.size());
  for (const auto& file : opened_) paths.push_back(fs::path(model_path_).parent_path() / file.first);
  return paths;
}

}  // namespace tensorkiln::onnx
