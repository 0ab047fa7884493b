// CPU memory for tensors. Large blocks are mapped, ask for huge pages, and are recycled, since faulting a
// block in costs about twice as much as filling it.
#pragma once

#include <cstddef>

namespace tensorkiln {

/// At most this many bytes of freed blocks are kept.
inline constexpr std::size_t host_cache_limit = std::size_t{256} << 20;

/// Aligned to 64 bytes, and rounded up to at most a small page.
void* allocate_host(std::size_t bytes);
/// `bytes` is what was asked for.
void free_host(void* data, std::size_t bytes) noexcept;

void empty_host_cache() noexcept;
std::size_t cached_host_bytes() noexcept;

}  // namespace tensorkiln
