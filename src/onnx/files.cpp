#include "onnx/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "core/error.h"
#include "core/mapped_files.h"

namespace tensorkiln::onnx {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_read(const std::string& path, std::string_view expected, int code) {
  if (code == ENOENT || code == ENOTDIR) {
    fail(ErrorKind::file_not_found, "'{}' does not exist; expected {}", path, expected);
  }
  fail(code == ENOMEM ? ErrorKind::memory : ErrorKind::io, "cannot read '{}', expected to be {}: {}", path,
       expected, std::generic_category().message(code));
}

struct Descriptor {
  int number;
  ~Descriptor() { close(number); }
};

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

Bytes map_file(const std::string& path, std::string_view expected) {
  if (path.find('\0') != std::string::npos)
    fail(ErrorKind::value, "the path of {} has a null byte", expected);
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (number < 0) fail_to_read(path, expected, errno);
  const Descriptor file{number};
  struct stat status{};
  if (fstat(file.number, &status) != 0) fail_to_read(path, expected, errno);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorKind::value, "'{}' is {}; expected {}", path,
         S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device", expected);
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  const std::shared_ptr<const void> mapping = map_read_only(file.number, size);
  if (!mapping) fail_to_read(path, expected, errno);
  return {{static_cast<const char*>(mapping.get()), size}, mapping};
}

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
