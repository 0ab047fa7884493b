#include "devices/batch.h"

#include <algorithm>

namespace tensorkiln::drivers {

bool Call::operator==(const Call& other) const {
  return kernel.handle == other.kernel.handle && workgroups == other.workgroups && status == other.status &&
         first_check == other.first_check && std::ranges::equal(buffers, other.buffers) &&
         std::ranges::equal(sizes, other.sizes);
}

void Batch::add(const Call& call) {
  items_.push_back({{call.kernel, call.workgroups, call.status, call.first_check},
                    buffers_.size(),
                    call.buffers.size(),
                    sizes_.size(),
                    call.sizes.size()});
  buffers_.insert(buffers_.end(), call.buffers.begin(), call.buffers.end());
  sizes_.insert(sizes_.end(), call.sizes.begin(), call.sizes.end());
}

void Batch::clear() {
  items_.clear();
  buffers_.clear();
  sizes_.clear();
}

Call Batch::operator[](std::size_t position) const {
  const Item& item = items_[position];
  Call call = item.call;
  call.buffers = std::span(buffers_).subspan(item.first_buffer, item.buffers);
  call.sizes = std::span(sizes_).subspan(item.first_size, item.sizes);
  return call;
}

bool Batch::has_kernels_of(const Batch& other) const {
  return std::ranges::equal(items_, other.items_, [](const Item& a, const Item& b) {
    return a.call.kernel.handle == b.call.kernel.handle;
  });
}

}  // namespace tensorkiln::drivers
