// Memory that comes straight from the operating system, and goes straight back.
#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

namespace tensorkiln {

class Pages {
 public:
  Pages() = default;
  /// At least `bytes` (not 0) of writable memory. `purpose` is for the MemoryError.
  Pages(std::size_t bytes, std::string_view purpose);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  std::byte* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

  /// Ends writing, and makes what was written visible to instruction fetch.
  void make_executable();

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace tensorkiln
