// The CPU as a device.
#include "os/fork.h"
#include "os/host_memory.h"
#include "tensor/backend.h"
#include "tensor/strided_copy.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

class CpuBackend final : public Backend {
 public:
  void* allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void free(void* data, std::size_t bytes) noexcept override { free_host(data, bytes); }
  void empty_cache() override { empty_host_cache(); }
  void copy(const Tensor& target, const Tensor& source) override {
    strided_copy(target.shape(), array_of(target), array_of(source));
  }
};

}  // namespace

Backend& cpu_backend() {
  return lazy([] { return new CpuBackend; });
}

}  // namespace tensorkiln
