#include "devices/mover.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "devices/nvrtc.h"

namespace tensorkiln::drivers {

// A thread moves one word. Axes come innermost first, and those that are not needed have size 1. A GPU
// divides 32-bit integers several times faster than 64-bit ones.
const char* const mover_source = R"(
#ifdef __OPENCL_VERSION__
typedef long Int;
#define KERNEL __kernel void
#define GLOBAL __global
#define BUFFER(name) __global char* name, long name##_offset
#define START(name) (name + name##_offset)
#define THREAD ((Int)get_global_id(0))
#else
typedef long long Int;
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define BUFFER(name) char* name
#define START(name) name
#define THREAD ((Int)blockIdx.x * blockDim.x + threadIdx.x)
#endif

#define EACH_AXIS(F) F(0) F(1) F(2) F(3) F(4) F(5)
#define PARAMETERS(k) , Int size##k, Int to##k, Int from##k
#define STEP(k) \
  if (size##k > 1) { \
    const Int outer = count >> 32 ? rest / size##k : (Int)((unsigned)rest / (unsigned)size##k); \
    to += (rest - outer * size##k) * to##k; \
    from += (rest - outer * size##k) * from##k; \
    rest = outer; \
  }
#define MOVE(width, Word) \
  KERNEL move##width(GLOBAL char* status, int first_check, BUFFER(target), BUFFER(source), \
                     Int count EACH_AXIS(PARAMETERS)) { \
    Int rest = THREAD, to = 0, from = 0; \
    if (rest >= count) return; \
    EACH_AXIS(STEP) \
    ((GLOBAL Word*)START(target))[to] = ((GLOBAL const Word*)START(source))[from]; \
  }
MOVE(1, char)
MOVE(2, short)
MOVE(4, int)
MOVE(8, Int)
MOVE(16, uint4)
)";

namespace {

constexpr std::size_t kernel_axes = 6;
constexpr std::uint64_t widest_word = 16;
constexpr int workgroup_size = 256;

}  // namespace

void Mover::move(std::span<const std::int64_t> shape, const StridedArray& target,
                 const StridedArray& source) {
  TK_ASSERT(target.dtype == source.dtype);
  const std::int64_t item = itemsize(target.dtype);
  std::vector<Axis> given;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return;
    if (shape[axis] > 1)
      given.push_back({shape[axis], target.strides[axis] * item, source.strides[axis] * item});
  }
  // Neighbouring threads write neighbouring words.
  std::ranges::stable_sort(given, {}, [](const Axis& axis) { return std::abs(axis.to); });
  std::vector<Axis> axes = {{item, 1, 1}};
  for (const Axis& axis : given) {
    if (Axis& inner = axes.back(); axis.to == inner.size * inner.to && axis.from == inner.size * inner.from) {
      inner.size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.size() == 1) return driver_.copy(target.data, source.data, axes[0].size);

  std::uint64_t multiples = widest_word | reinterpret_cast<std::uintptr_t>(target.data) |
                            reinterpret_cast<std::uintptr_t>(source.data) | axes[0].size;
  for (const Axis& axis : std::span(axes).subspan(1)) multiples |= axis.to | axis.from;
  const int width = 1 << std::countr_zero(multiples);
  axes[0] = {axes[0].size / width, width, width};
  for (Axis& axis : axes) axis = {axis.size, axis.to / width, axis.from / width};
  if (axes[0].size == 1) axes.erase(axes.begin());
  launch(axes, width, target.data, source.data);
}

void Mover::launch(std::span<const Axis> axes, int width, std::byte* target, std::byte* source) {
  if (axes.size() > kernel_axes) {
    const Axis& outer = axes.back();
    for (std::int64_t i = 0; i < outer.size; ++i)
      launch(axes.first(axes.size() - 1), width, target + i * outer.to * width,
             source + i * outer.from * width);
    return;
  }
  std::vector<std::int64_t> sizes = {1};
  for (std::size_t k = 0; k < kernel_axes; ++k) {
    const Axis axis = k < axes.size() ? axes[k] : Axis{1, 0, 0};
    sizes[0] *= axis.size;
    sizes.insert(sizes.end(), {axis.size, axis.to, axis.from});
  }
  const Kernel& chosen = kernel(width);
  const std::array buffers = {target, source};
  driver_.launch({.kernel = chosen,
                  .workgroups = (sizes[0] - 1) / chosen.workgroup_size + 1,
                  .buffers = buffers,
                  .sizes = sizes});
}

const Kernel& Mover::kernel(int width) {
  const std::lock_guard lock(mutex_);
  if (!module_) {
    module_ = driver_.load(info_.type == DeviceType::cuda
                               ? compile_cuda(mover_source, info_.cuda_architecture).bytes
                               : mover_source);
  }
  Kernel& kernel = kernels_.at(std::countr_zero(static_cast<unsigned>(width)));
  if (kernel.handle == nullptr)
    kernel =
        module_->find(fmt::format("move{}", width), std::min(workgroup_size, info_.max_workgroup_size), 0);
  return kernel;
}

}  // namespace tensorkiln::drivers
