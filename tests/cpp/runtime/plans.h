// Plans written by hand, whose kernels are C++ functions, so that the runtime is tested without the compiler.
#pragma once

#include "runtime/plan.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace tensorkiln::runtime::fixtures {

using namespace support;
using MemorySpace = Buffer::MemorySpace;

#if defined(__x86_64__)
inline constexpr const char* baseline_target = "x86-64";
// jmp [rip + 2], and two bytes of padding.
inline constexpr std::uint64_t jump_to_next_word = 0x9090'0000'0002'25ff;
#else
inline constexpr const char* baseline_target = "neon";
// ldr x16, 8; br x16.
inline constexpr std::uint64_t jump_to_next_word = 0xd61f'0200'5800'0050;
#endif

/// An image in which entry i, at byte 16*i, jumps to the address stored at byte 16*i + 8.
inline CodeImage image_of(std::initializer_list<Kernel> kernels) {
  CodeImage image{.target = baseline_target};
  for (const Kernel kernel : kernels) {
    const std::uint64_t words[] = {jump_to_next_word, reinterpret_cast<std::uint64_t>(kernel)};
    const auto bytes = std::as_bytes(std::span(words));
    image.entries.push_back(image.bytes.size());
    image.bytes.insert(image.bytes.end(), bytes.begin(), bytes.end());
  }
  return image;
}

/// buffers[2][i] = buffers[0][i] + buffers[1][i], a chunk for each element.
inline std::int32_t add(KernelContext*, void* const* buffers, const std::int64_t*, std::int64_t first,
                        std::int64_t last, void*) {
  const auto *a = static_cast<const float*>(buffers[0]), *b = static_cast<const float*>(buffers[1]);
  for (std::int64_t i = first; i < last; ++i) static_cast<float*>(buffers[2])[i] = a[i] + b[i];
  return 0;
}

inline TensorDesc port(const char* name, Shape shape, DType dtype = DType::float32) {
  return {.shape = std::move(shape), .dtype = dtype, .name = name};
}

/// y = (a + b) + b over [n, 2], through an intermediate at a symbolic offset.
inline Plan add_twice() {
  const Dim n("n");
  const Shape shape{n, 2};
  const Dim offset = ceildiv(n, 3) * 64;
  const auto launch = [&](int a, int b, int sum) {
    return Launch{.kernel = 0, .buffers = {a, b, sum}, .chunks = n * 2, .cost = n * 100, .origins = {"sum"}};
  };
  return {.inputs = {{port("a", shape)}, {port("b", shape)}},
          .outputs = {port("y", shape)},
          .segments = {offset + n * 8},
          .buffers = {{MemorySpace::input, 0, DType::float32, shape},
                      {MemorySpace::input, 1, DType::float32, shape},
                      {MemorySpace::segment, 0, DType::float32, shape, offset},
                      {MemorySpace::output, 0, DType::float32, shape}},
          .steps = {Allocate{MemorySpace::segment, 0}, Allocate{MemorySpace::output, 0}, launch(0, 1, 2),
                    launch(2, 1, 3)},
          .code = image_of({add})};
}

}  // namespace tensorkiln::runtime::fixtures
