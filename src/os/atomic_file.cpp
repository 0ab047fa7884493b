#include "os/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "os/descriptor.h"

namespace tensorkiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporary_prefix = ".tensorkiln-", temporary_suffix = ".tmp";
/// A writer that is alive does not leave its file alone for this long.
constexpr std::time_t seconds_until_stale = 3600;

std::string prefix_of_this_host() {
  utsname system{};
  uname(&system);
  return fmt::format("{}{:x}-", temporary_prefix, std::hash<std::string_view>()(system.nodename));
}

fs::path unused_name_beside(const fs::path& target) {
  std::random_device random;
  return target.parent_path() /
         fmt::format("{}{:08x}{:08x}{}", prefix_of_this_host(), random(), random(), temporary_suffix);
}

/// A writer locks its file before it writes to it. Another host's lock may not be seen from here, so its
/// files get time instead.
void remove_if_abandoned(const fs::path& path, bool is_of_this_host) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0 || status.st_uid != geteuid()) return;
  const bool is_stale = std::time(nullptr) - status.st_mtime > seconds_until_stale;
  if ((is_stale || (is_of_this_host && status.st_size > 0)) && flock(file.number(), LOCK_EX | LOCK_NB) == 0)
    unlink(path.c_str());
}

void remove_abandoned_files(const fs::path& folder) {
  const std::string own_prefix = prefix_of_this_host();
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(temporary_prefix) && name.ends_with(temporary_suffix))
      remove_if_abandoned(entry->path(), name.starts_with(own_prefix));
  }
}

}  // namespace

AtomicFile::AtomicFile(fs::path path) : given_(std::move(path)) {
  if (given_.empty() || given_.native().find('\0') != std::string::npos) {
    fail(ErrorKind::value, "cannot write '{}': the path is empty or has a null byte", given_.c_str());
  }
  std::error_code ignored;  // Opening the file reports whatever is wrong with the path.
  target_ = fs::weakly_canonical(fs::absolute(given_, ignored), ignored);
  if (target_.empty()) target_ = "." / given_;

  struct stat old{};
  const bool exists = stat(target_.c_str(), &old) == 0;
  check(exists ? access(target_.c_str(), W_OK) == 0 : errno == ENOENT);
  if (exists && !S_ISREG(old.st_mode)) {
    fail(ErrorKind::io, "cannot write '{}': it is {}, not a file", given_.string(),
         S_ISDIR(old.st_mode) ? "a directory" : "a pipe or a device");
  }
  remove_abandoned_files(target_.parent_path());
  // Until it has the old file's permissions, nobody else may open it.
  const mode_t mode = exists ? S_IRUSR | S_IWUSR : 0666;
  // A nameless file gets its name through /proc. NFS, for one, has no such files.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) {
    temporary_ = unused_name_beside(target_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    check(descriptor_ >= 0);
  }
  flock(descriptor_, LOCK_EX | LOCK_NB);
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write_at(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    check(written > 0);
    offset += written;
    bytes.remove_prefix(written);
  }
}

void AtomicFile::commit(std::uint64_t size) {
  check(ftruncate(descriptor_, static_cast<off_t>(size)) == 0 && fsync(descriptor_) == 0);
  if (temporary_.empty()) {
    // A link cannot replace a file, but a rename can.
    temporary_ = unused_name_beside(target_);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    check(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  }
  check(rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
  flock(descriptor_, LOCK_UN);
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  const int code = errno;
  fail(code == ENOENT ? ErrorKind::file_not_found : ErrorKind::io, "cannot write '{}': {}", given_.string(),
       code == ENOENT ? "its folder does not exist" : std::generic_category().message(code));
}

}  // namespace tensorkiln
