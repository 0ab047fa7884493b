#include "os/library.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/error.h"
#include "os/fork.h"

namespace tensorkiln {
namespace {

using Segment = ElfW(Phdr);

struct Binary {
  std::span<const Segment> segments;
  std::uintptr_t base = 0;
  bool is_executable = false;

  char* start_of(const Segment& segment) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    return reinterpret_cast<char*>(base + segment.p_vaddr);
  }
  bool holds(const void* address) const {
    return std::ranges::any_of(segments, [&](const Segment& segment) {
      return segment.p_type == PT_LOAD &&
             reinterpret_cast<std::uintptr_t>(address) - (base + segment.p_vaddr) < segment.p_memsz;
    });
  }
};

Binary binary_of(const void* address) {
  struct Search {
    const void* address;
    Binary found;
  } search{address, {}};
  const auto visit = [](dl_phdr_info* info, std::size_t, void* context) {
    auto& [wanted, found] = *static_cast<Search*>(context);
    const Binary binary{{info->dlpi_phdr, info->dlpi_phnum}, info->dlpi_addr, *info->dlpi_name == 0};
    if (!binary.holds(wanted)) return 0;
    found = binary;
    return 1;
  };
  const ForkGuard guard;  // The loader's lock would stay held in a child.
  dl_iterate_phdr(visit, &search);
  return search.found;
}

const void* here() { return reinterpret_cast<const void*>(&binary_of); }

}  // namespace

Library::Library(std::span<const std::string> candidates, const std::string& missing) {
  std::string reason;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    name_ = candidate;
    if (handle_ != nullptr) return;
    if (const char* const text = dlerror(); reason.empty() && text != nullptr) reason = text;
  }
  fail(ErrorKind::runtime, "{} ({})", missing, reason);
}

std::optional<Library> Library::if_loaded(const std::string& name) {
  void* const handle = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (handle == nullptr) return std::nullopt;
  return Library(handle, name);
}

Library::Symbol Library::find(const char* name) const { return {dlsym(handle_, name)}; }

Library::Symbol Library::operator[](const char* name) const {
  const Symbol symbol = find(name);
  if (symbol.address == nullptr)
    fail(ErrorKind::runtime, "{} is too old: it has no function {}", name_, name);
  return symbol;
}

const std::string& build_notes() {
  return lazy([] {
    auto* const found = new std::string;
    const Binary binary = binary_of(here());
    for (const Segment& segment : binary.segments) {
      if (segment.p_type == PT_NOTE) found->append(binary.start_of(segment), segment.p_memsz);
    }
    return found;
  });
}

void share_own_symbols() {
  Dl_info info{};
  if (!binary_of(here()).is_executable && dladdr(here(), &info) != 0)
    dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

void release_library_pages(const void* address) {
  const Binary library = binary_of(address);
  // That is where a debugger's breakpoints are, or code that was moved to huge pages, which would be lost.
  if (library.is_executable) return;
  const auto page = static_cast<std::size_t>(getpagesize());
  for (const Segment& segment : library.segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    const std::size_t lead = -segment.p_vaddr % page;
    if (segment.p_filesz > lead)
      madvise(library.start_of(segment) + lead, (segment.p_filesz - lead) / page * page, MADV_DONTNEED);
  }
}

}  // namespace tensorkiln
