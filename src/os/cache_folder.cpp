#include "os/cache_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <random>
#include <system_error>
#include <tuple>
#include <vector>

#include "base/error.h"

namespace tensorkiln {
namespace {

namespace fs = std::filesystem;

constexpr mode_t others_write = S_IWGRP | S_IWOTH, others_access = S_IRWXG | S_IRWXO;
constexpr std::int64_t block_bytes = 4096;
/// A file's time of last use is rewritten no more often than this.
constexpr std::time_t seconds_between_touches = 3600;

/// The umask may have taken some of the owner's own permissions.
void make_folder(int parent, const char* name) {
  if (mkdirat(parent, name, S_IRWXU) == 0) fchmodat(parent, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);
}

Descriptor open_or_make(const fs::path& folder) {
  const auto open_folder = [&] { return Descriptor(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)); };
  if (Descriptor opened = open_folder(); opened || errno != ENOENT) return opened;
  if (folder.has_relative_path() && folder.has_parent_path()) open_or_make(folder.parent_path());
  make_folder(AT_FDCWD, folder.c_str());
  return open_folder();
}

[[noreturn]] void fail_with_errno(std::string_view action, std::string_view name) {
  fail(ErrorKind::io, "cannot {} '{}': {}", action, name, std::generic_category().message(errno));
}

}  // namespace

std::optional<fs::path> cache_root() {
  constexpr const char* below_home = ".cache/tensorkiln";
  for (const auto& [variable, below] :
       {std::pair("TENSORKILN_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "tensorkiln"),
        std::pair("HOME", below_home)}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != 0)
      return fs::path(value) / below;
  }
  passwd entry{}, *user = nullptr;
  std::array<char, 4096> text{};
  getpwuid_r(geteuid(), &entry, text.data(), text.size(), &user);
  if (user == nullptr) return std::nullopt;
  return fs::path(user->pw_dir) / below_home;
}

PrivateFolder::PrivateFolder(const fs::path& parent, const std::string& name) {
  const Descriptor above = open_or_make(parent);
  if (!above) fail_with_errno("open or make the folder", parent.native());
  open_in(above.number(), name);
}

PrivateFolder::PrivateFolder(const PrivateFolder& parent, const std::string& name) {
  open_in(parent.descriptor(), name);
}

void PrivateFolder::open_in(int parent, const std::string& name) {
  if (try_to_open(parent, name) || try_to_open(parent, fmt::format("{}-{}", name, geteuid()))) return;
  fail(ErrorKind::io, "there is no folder '{}' that only this user can write to, and one cannot be made",
       name);
}

bool PrivateFolder::try_to_open(int parent, const std::string& name) {
  make_folder(parent, name.c_str());
  folder_ = Descriptor(openat(parent, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (fstat(descriptor(), &status) != 0 || status.st_uid != geteuid()) return false;
  was_exposed_ = (status.st_mode & others_write) != 0;
  if ((status.st_mode & others_access) == 0) return true;
  // Some file systems are read-only, and some have no permissions but report success.
  fchmod(descriptor(), status.st_mode & S_IRWXU);
  return fstat(descriptor(), &status) == 0 && (status.st_mode & others_write) == 0;
}

std::optional<std::string> PrivateFolder::read(const std::string& name, std::int64_t limit) const {
  const Descriptor file(openat(descriptor(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & others_write) != 0 || status.st_size > limit) {
    return std::nullopt;
  }
  std::string bytes(status.st_size, '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::read(file.number(), bytes.data() + done, bytes.size() - done);
    if (count <= 0) return std::nullopt;
    done += count;
  }
  if (std::time(nullptr) - status.st_mtime > seconds_between_touches) futimens(file.number(), nullptr);
  return bytes;
}

void PrivateFolder::write(const std::string& name, std::string_view bytes) const {
  // If the process is killed, `trim` removes this in time.
  std::random_device random;
  const std::string temporary = fmt::format("{:08x}{:08x}.tmp", random(), random());
  constexpr mode_t mode = S_IRUSR | S_IWUSR;
  const Descriptor file(
      openat(descriptor(), temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  if (!file) fail_with_errno("write", name);
  fchmod(file.number(), mode);
  for (ssize_t count = 0; !bytes.empty() && (count = ::write(file.number(), bytes.data(), bytes.size())) > 0;)
    bytes.remove_prefix(count);
  if (bytes.empty() && renameat(descriptor(), temporary.c_str(), descriptor(), name.c_str()) == 0) return;
  const int code = errno;
  unlinkat(descriptor(), temporary.c_str(), 0);
  errno = code;
  fail_with_errno("write", name);
}

void PrivateFolder::trim(std::int64_t limit) const {
  // A listing has a position, so it needs a descriptor of its own.
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      fdopendir(openat(descriptor(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)), closedir);
  if (!listing) return;
  std::vector<std::tuple<std::time_t, long, std::int64_t, std::string>> files;
  std::int64_t total = 0;
  while (const dirent* const entry = readdir(listing.get())) {
    struct stat status{};
    if (fstatat(descriptor(), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || S_ISDIR(status.st_mode))
      continue;
    const std::int64_t blocks = std::max<std::int64_t>((status.st_size + block_bytes - 1) / block_bytes, 1);
    files.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, blocks * block_bytes, entry->d_name);
    total += blocks * block_bytes;
  }
  std::ranges::sort(files);
  for (const auto& [seconds, nanoseconds, bytes, name] : files) {
    if (total <= limit) break;
    unlinkat(descriptor(), name.c_str(), 0);
    total -= bytes;
  }
}

}  // namespace tensorkiln
