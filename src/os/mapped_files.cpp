#include "os/mapped_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <map>
#include <mutex>
#include <system_error>
#include <tuple>

#include "base/error.h"
#include "os/cancellation.h"
#include "os/descriptor.h"
#include "os/fork.h"

namespace tensorkiln {

class MappedFile {
 public:
  /// It keeps the file open only if asked, since a model may have more files than a process may open.
  MappedFile(std::string path, std::string_view expected, bool stays_open);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return {start_, static_cast<std::size_t>(status_.st_size)}; }
  /// Puts zeros in place of the whole file.
  bool give_up();
  void check_unchanged() const;
  const struct stat& status() const { return status_; }

 private:
  bool has_changed() const;

  std::string path_;
  std::filesystem::path absolute_;
  Descriptor file_;
  struct stat status_{};
  char* start_ = nullptr;
  std::atomic<bool> is_lost_ = false;
};

namespace {

constexpr std::size_t most_files_kept_open = 32;

constinit thread_local FileWatch* current_watch = nullptr;

/// No mapped byte is read under it, so the handler of SIGBUS can take it.
constinit std::mutex mappings_mutex;
[[maybe_unused]] const bool is_fork_safe = hold_across_fork(mappings_mutex);

/// By their first bytes, descending. It exists only while there are any.
using Mappings = std::map<const char*, MappedFile*, std::greater<>>;
constinit Mappings* mappings = nullptr;

/// The mapping that holds the whole range, or null. The mutex is held.
MappedFile* find_mapping(const void* first, std::size_t bytes) {
  if (mappings == nullptr) return nullptr;
  const auto found = mappings->lower_bound(static_cast<const char*>(first));
  if (found == mappings->end()) return nullptr;
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(found->first);
  return offset + bytes <= found->second->bytes().size() ? found->second : nullptr;
}

// The handler of SIGBUS is in place only while a file is mapped, and passes on whatever is not about one.

constinit struct sigaction hosts_action{};
constinit std::atomic<bool> is_passing_on = false;

void pass_to_host(int signal, siginfo_t* info, void* context) {
  const bool was_sent = info->si_code <= 0;
  // A host that took ours for the handler before its own raises the signal again for it.
  const bool came_back = is_passing_on.exchange(true) && was_sent;
  if (came_back || hosts_action.sa_handler == SIG_DFL || (hosts_action.sa_handler == SIG_IGN && !was_sent)) {
    (void)std::signal(signal, SIG_DFL);
    (void)std::raise(signal);
  } else if (hosts_action.sa_handler != SIG_IGN) {
    (hosts_action.sa_flags & SA_SIGINFO) != 0 ? hosts_action.sa_sigaction(signal, info, context)
                                              : hosts_action.sa_handler(signal);
  }
  is_passing_on = false;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  if (info->si_code == BUS_ADRERR) {
    const std::scoped_lock lock(mappings_mutex);
    if (MappedFile* const file = find_mapping(info->si_addr, 1); file != nullptr && file->give_up()) return;
  }
  pass_to_host(signal, info, context);
}

void install_handler() {
  struct sigaction action{};
  sigaction(SIGBUS, nullptr, &action);
  if (action.sa_sigaction == on_bus_error) return;
  hosts_action = action;
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  sigaction(SIGBUS, &action, nullptr);
}

void remove_handler() {
  struct sigaction action{};
  sigaction(SIGBUS, nullptr, &action);
  if (action.sa_sigaction == on_bus_error) sigaction(SIGBUS, &hosts_action, nullptr);
}

/// Gives whether it was blocked before.
bool mask_bus_errors(int how) {
  sigset_t bus, before;
  sigemptyset(&bus);
  sigaddset(&bus, SIGBUS);
  pthread_sigmask(how, &bus, &before);
  return sigismember(&before, SIGBUS) == 1;
}

[[noreturn]] void fail_to_read(const std::string& path, std::string_view expected, int code) {
  if (code == ENOENT || code == ENOTDIR) {
    fail(ErrorKind::file_not_found, "'{}' does not exist; expected {}", path, expected);
  }
  fail(code == ENOMEM ? ErrorKind::memory : ErrorKind::io, "cannot read '{}', expected to be {}: {}", path,
       expected, std::generic_category().message(code));
}

}  // namespace

MappedFile::MappedFile(std::string path, std::string_view expected, bool stays_open)
    : path_(std::move(path)) {
  std::error_code ignored;
  absolute_ = std::filesystem::absolute(path_, ignored);
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file || fstat(file.number(), &status_) != 0) fail_to_read(path_, expected, errno);
  if (!S_ISREG(status_.st_mode)) {
    fail(ErrorKind::value, "'{}' is {}; expected {}", path_,
         S_ISDIR(status_.st_mode) ? "a directory" : "a pipe or a device", expected);
  }
  if (status_.st_size == 0) return;
  // A write sets the file's times as it begins, so one that is under way would go unseen. This waits for it.
  lseek(file.number(), 0, SEEK_DATA);
  void* const address = mmap(nullptr, status_.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_to_read(path_, expected, errno);
  start_ = static_cast<char*>(address);
  if (stays_open) file_ = std::move(file);

  const std::scoped_lock lock(mappings_mutex);
  if (mappings == nullptr) mappings = new Mappings;
  mappings->emplace(start_, this);
  install_handler();
}

MappedFile::~MappedFile() {
  if (start_ == nullptr) return;
  const std::scoped_lock lock(mappings_mutex);
  mappings->erase(start_);
  munmap(start_, status_.st_size);
  if (!mappings->empty()) return;
  delete std::exchange(mappings, nullptr);
  remove_handler();
}

bool MappedFile::give_up() {
  is_lost_ = true;
  return mmap(start_, status_.st_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start_;
}

bool MappedFile::has_changed() const {
  struct stat now{};
  const auto differs = [&](auto part) { return part(now) != part(status_); };
  // Renaming another file over this one, which is how to replace it, leaves this one as it was.
  const bool is_in_place = stat(absolute_.c_str(), &now) == 0 &&
                           !differs([](const auto& s) { return std::tuple(s.st_dev, s.st_ino); });
  if (!is_in_place && fstat(file_.number(), &now) != 0) return false;
  if (differs([](const auto& s) { return std::tuple(s.st_size, s.st_mtim.tv_sec, s.st_mtim.tv_nsec); }))
    return true;
  // A writer can put the time of modification back, but not this one, which has innocent causes too.
  return is_in_place &&
         differs([](const auto& s) { return std::tuple(s.st_ctim.tv_sec, s.st_ctim.tv_nsec); }) &&
         !differs([](const auto& s) { return std::tuple(s.st_nlink, s.st_mode, s.st_uid, s.st_gid); });
}

void MappedFile::check_unchanged() const {
  if (has_changed()) {
    fail(ErrorKind::io,
         "'{}' changed while it was being read; to replace a file safely, rename another over it", path_);
  }
  if (is_lost_) fail(ErrorKind::io, "'{}' was cut off, or its disk failed, while it was being read", path_);
}

Bytes map_file(const std::string& path, std::string_view expected) {
  if (path.find('\0') != std::string::npos)
    fail(ErrorKind::value, "the path of {} has a null byte", expected);
  FileWatch* const watch = current_watch;
  const auto file = std::make_shared<MappedFile>(
      path, expected, watch != nullptr && watch->files_.size() < most_files_kept_open);
  if (watch != nullptr) watch->files_.push_back(file);
  return {file->bytes(), file};
}

void release_mapped_pages(const void* first, std::int64_t bytes) {
  const std::scoped_lock lock(mappings_mutex);
  if (find_mapping(first, bytes) == nullptr) return;
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(first) % getpagesize();
  madvise(const_cast<char*>(static_cast<const char*>(first)) - into_page, into_page + bytes, MADV_DONTNEED);
}

FileWatch FileWatch::only_of(const void* byte) const {
  FileWatch watch = *this;
  const std::scoped_lock lock(mappings_mutex);
  const MappedFile* const holder = find_mapping(byte, 1);
  std::erase_if(watch.files_, [&](const auto& file) { return file.get() != holder; });
  return watch;
}

std::vector<std::string_view> FileWatch::contents() const {
  std::vector<std::string_view> all;
  all.reserve(files_.size());
  for (const auto& file : files_) all.push_back(file->bytes());
  return all;
}

std::string FileWatch::fingerprint() const {
  std::string text;
  for (const auto& file : files_) {
    const struct stat& s = file->status();
    text += fmt::format("{} {} {} {}.{} {}.{}\n", s.st_dev, s.st_ino, s.st_size, s.st_mtim.tv_sec,
                        s.st_mtim.tv_nsec, s.st_ctim.tv_sec, s.st_ctim.tv_nsec);
  }
  return text;
}

void FileWatch::run(FunctionRef<void()> read) {
  struct Restore {
    FileWatch* outer;
    ~Restore() { current_watch = outer; }
  } const restore{std::exchange(current_watch, this)};
  const AllowBusErrors allowed;
  const auto check = [&] {
    for (const auto& file : files_) file->check_unchanged();
  };
  try {
    read();
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception&) {
    check();
    throw;
  }
  check();
}

AllowBusErrors::AllowBusErrors() noexcept : was_blocked_(mask_bus_errors(SIG_UNBLOCK)) {}

AllowBusErrors::~AllowBusErrors() {
  if (was_blocked_) mask_bus_errors(SIG_BLOCK);
}

}  // namespace tensorkiln
