// Launches of kernels, as data. devices/device_code.h says what the arguments mean.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tensorkiln::drivers {

struct Kernel {
  void* handle = nullptr;  ///< The driver's.
  int workgroup_size = 0;
  int dynamic_shared_bytes = 0;
};

struct Call {
  Kernel kernel;
  std::int64_t workgroups = 0;
  std::byte* status = nullptr;  ///< May be null for a kernel with no index checks.
  std::int32_t first_check = 0;
  std::span<std::byte* const> buffers;
  std::span<const std::int64_t> sizes;

  bool operator==(const Call& other) const;
};

/// Calls in order, with copies of their arguments. Once it has grown, refilling it allocates nothing.
class Batch {
 public:
  void add(const Call& call);
  void clear();

  bool empty() const { return items_.empty(); }
  std::size_t size() const { return items_.size(); }
  /// Valid until the batch changes.
  Call operator[](std::size_t position) const;

  /// Whether the two call the same kernels in the same order.
  bool has_kernels_of(const Batch& other) const;

 private:
  struct Item {
    Call call;  ///< Its spans are empty.
    std::size_t first_buffer, buffers, first_size, sizes;
  };

  std::vector<Item> items_;
  std::vector<std::byte*> buffers_;
  std::vector<std::int64_t> sizes_;
};

}  // namespace tensorkiln::drivers
