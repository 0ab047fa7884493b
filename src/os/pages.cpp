#include "os/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "base/error.h"
#include "base/rounding.h"

namespace tensorkiln {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

}  // namespace

Pages::Pages(std::size_t bytes, std::string_view purpose) {
  // A huge page needs an aligned range, so a large request maps extra and trims both ends.
  const bool huge = bytes >= huge_page / 2;
  const std::size_t unit = huge ? huge_page : static_cast<std::size_t>(getpagesize());
  const std::size_t size = round_up(bytes, unit), extra = huge ? huge_page : 0;
  void* const mapped =
      mmap(nullptr, size + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail(ErrorKind::memory, "cannot allocate {} bytes for {}", bytes, purpose);

  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t lead = round_up(address, unit) - address;
  data_ = static_cast<std::byte*>(mapped) + lead;
  size_ = size;
  if (!huge) return;
  if (lead > 0) munmap(mapped, lead);
  munmap(data_ + size, extra - lead);
  madvise(data_, size, MADV_HUGEPAGE);
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::make_executable() {
  if (mprotect(data_, size_, PROT_READ | PROT_EXEC) != 0) {
    fail(ErrorKind::runtime, "the system refuses to make generated code executable: {}",
         std::generic_category().message(errno));
  }
  __builtin___clear_cache(reinterpret_cast<char*>(data_), reinterpret_cast<char*>(data_ + size_));
}

}  // namespace tensorkiln
