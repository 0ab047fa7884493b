#include "compiler/kernel_traits.h"

#include <algorithm>
#include <unordered_map>

#include "expr/traverse.h"
#include "ir/contraction.h"
#include "ir/estimate.h"
#include "schedule/cpu/unrolled.h"

namespace tensorkiln::compiler {
namespace {

using expr::Op;
using expr::PrimExpr;
using schedule::volume;

Dim flops_of(const PrimExpr& root) {
  Dim count = 0;
  expr::visit(root, [&](const PrimExpr& e) {
    if (e.op() == Op::read) return false;
    if (e.op() != Op::reduce) {
      const int weight = e.op() > Op::bitcast ? schedule::weight_of(e.op()) : 0;
      count = count + (e.op() == Op::fma ? 2 : e.op() == Op::div || e.op() == Op::sqrt ? 1 : weight);
      return true;
    }
    // Each result of a tuple is a node, and answers for its own source.
    const PrimExpr& source = expr::Reduction(e).sources[e->bits];
    count = count + volume(e->axes) * (schedule::summed_product(e).defined() ? Dim(2) : flops_of(source) + 1);
    return false;
  });
  return count;
}

}  // namespace

Dim count_flops(const schedule::Group& group) {
  Dim count = 0;
  for (const schedule::Stage& stage : group.stages)
    count = count + evaluations(stage) * flops_of(usual_body(stage));
  return count;
}

Dim count_bytes(const schedule::Group& group) {
  // A gather or a slice reads less than the whole tensor.
  std::unordered_map<const expr::TensorNode*, Dim> elements_read;
  for (const schedule::Stage& stage : group.stages) {
    for (const PrimExpr& read : expr::reads_of(usual_body(stage))) {
      Dim& count = elements_read.try_emplace(read->tensor.get(), 0).first->second;
      count = count + volume(expr::free_variables(read));
    }
  }
  for (const schedule::Stage& stage : group.stages) elements_read.erase(stage.tensor.get());
  const expr::Tensor& stored = group.stages.back().tensor;
  Dim bytes = product(stored.shape()) * itemsize(stored.dtype());
  for (const auto& [tensor, count] : elements_read)
    bytes = bytes + min(count, product(tensor->shape)) * itemsize(tensor->dtype);
  return bytes;
}

}  // namespace tensorkiln::compiler
