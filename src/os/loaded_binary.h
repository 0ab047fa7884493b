// The executable and the shared libraries of this process, as the dynamic loader mapped them.
#pragma once

#include <string>

namespace tensorkiln {

/// The notes of the binary that this code is in, among which the linker puts a hash of its contents.
const std::string& build_notes();

/// Offers this library's exports to those loaded later, even if it was itself opened with `RTLD_LOCAL`.
void share_own_symbols();

/// Takes the code and constants of the shared library that holds `address` out of the process's resident
/// memory. They come back from the page cache as they are used. The executable is left alone.
void release_library_pages(const void* address);

}  // namespace tensorkiln
