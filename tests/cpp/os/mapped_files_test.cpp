#include "os/mapped_files.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "support/errors.h"

namespace tensorkiln {
namespace {

namespace fs = std::filesystem;
using support::Fails;

constexpr std::int64_t size = 1 << 18;

class MappedFiles : public ::testing::Test {
 protected:
  MappedFiles() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    write(path, 'a');
  }
  ~MappedFiles() override { fs::remove(path); }

  static void write(const fs::path& file, char letter) { std::ofstream(file) << std::string(size, letter); }

  /// How many of its letters are read, with `change` made once it is mapped.
  std::int64_t count_after(FunctionRef<void()> change) const {
    return FileWatch().during([&] {
      const Bytes bytes = map_file(path, "letters");
      change();
      return std::ranges::count(bytes.view, 'a');
    });
  }

  /// Reads past the end of a file that the library has not mapped.
  void fault_elsewhere() const {
    fs::remove(path);
    const void* const page = mmap(nullptr, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    std::exit(*static_cast<const volatile char*>(page));
  }

  const fs::path path = ::testing::TempDir() + "mapped-" + std::to_string(getpid());
};

TEST_F(MappedFiles, OneThatIsCutOffIsAnErrorEvenIfTheThreadBlocksSignals) {
  std::jthread([&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    EXPECT_THAT([&] { count_after([&] { fs::resize_file(path, 100); }); },
                Fails(ErrorKind::io, "changed while it was being read"));
    pthread_sigmask(SIG_BLOCK, nullptr, &all);
    EXPECT_EQ(sigismember(&all, SIGBUS), 1);
  });
}

TEST_F(MappedFiles, AChangeOutranksTheErrorThatItCaused) {
  fs::last_write_time(path, {});
  const auto change = [&] {
    write(path, 'b');
    fs::remove(path);
    fail(ErrorKind::value, "nonsense");
  };
  EXPECT_THAT([&] { count_after(change); }, Fails(ErrorKind::io, "changed while"));
}

TEST_F(MappedFiles, OneMayBeRenamedReplacedOrProtected) {
  const fs::path other = path.string() + ".other";
  EXPECT_EQ(count_after([&] { fs::permissions(path, fs::perms::owner_all); }), size);
  EXPECT_EQ(count_after([&] { fs::rename(path, other); }), size);
  write(path, 'a');
  write(other, 'b');
  EXPECT_EQ(count_after([&] { fs::rename(other, path); }), size);
}

void exit_with_7(int) { _exit(7); }

TEST_F(MappedFiles, TheHostsHandlerGetsItsOwnFaultsAndIsPutBack) {
  const auto before = std::signal(SIGBUS, exit_with_7);
  EXPECT_EXIT(count_after([&] { fault_elsewhere(); }), ::testing::ExitedWithCode(7), "");
  count_after([] {});
  EXPECT_EQ(std::signal(SIGBUS, SIG_DFL), exit_with_7);
  EXPECT_EXIT(count_after([&] { fault_elsewhere(); }), ::testing::KilledBySignal(SIGBUS), "");
  (void)std::signal(SIGBUS, before);
}

}  // namespace
}  // namespace tensorkiln
