// A run on the CPU's thread pool.
#pragma once

#include <optional>

#include "runtime/run.h"

namespace tensorkiln::runtime {

class CpuRun final : public Run {
 public:
  using Run::Run;

 private:
  std::byte* place_input(std::size_t port, const Tensor& input) override;
  std::byte* place_output(std::size_t port, const Tensor& result) override;
  std::byte* place_segment(const prepared::AllocateSegment& step) override;
  void deliver(const Tensor& result, const StridedArray& written) override;
  void swap_segments(std::size_t first, std::size_t second) override;
  void launch(const prepared::Launch& step) override;
  void call(const prepared::HostCall& step, std::span<kernels::Argument> arguments) override;
  std::int64_t read_integer(std::byte* element, DType dtype) override;
  void copy_bytes(std::byte* target, std::byte* source, std::int64_t bytes) override;
  void copy_array(IntList shape, const StridedArray& target, const StridedArray& source) override;

  void run_kernel(const prepared::Launch& step);
  bool has_moderate_inputs();

  std::optional<bool> has_moderate_inputs_;
};

}  // namespace tensorkiln::runtime
