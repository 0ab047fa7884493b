// Giving each tensor of a plan its buffer.
#pragma once

#include <unordered_map>

#include "expr/expr.h"
#include "passes/memory_plan.h"
#include "runtime/plan.h"

namespace tensorkiln::compiler {

using ConstantValues = std::unordered_map<const expr::TensorNode*, Tensor>;

/// Adds buffers, constants and segments to a plan.
class Buffers {
 public:
  Buffers(runtime::Plan& plan, const ConstantValues& constants) : plan_(plan), constants_(constants) {}

  int add(runtime::Buffer buffer);
  /// A segment with no buffers but those that are put at explicit offsets.
  int add_segment(const Dim& bytes);
  /// A segment whose buffers share space when their lifetimes allow.
  int add_shared_segment();
  /// A buffer in such a segment, which the current step writes.
  int add_shared(int segment, const expr::Tensor& tensor);

  void assign(const expr::Tensor& tensor, int buffer) { buffer_of_[tensor.get()] = buffer; }
  /// The buffer of a tensor that the current step reads.
  int use(const expr::Tensor& tensor);
  void next_step() { ++step_; }

  /// Works out the shared segments' sizes and offsets.
  void finish();

 private:
  struct Shared {
    std::vector<int> buffers;
    std::vector<passes::Lifetime> lifetimes;
  };

  runtime::Plan& plan_;
  const ConstantValues& constants_;
  std::unordered_map<const expr::TensorNode*, int> buffer_of_;
  std::unordered_map<int, Shared> shared_;  ///< By segment.
  std::size_t step_ = 0;
};

Dim bytes_of(const expr::Tensor& tensor);

}  // namespace tensorkiln::compiler
