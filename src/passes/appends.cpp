#include <algorithm>
#include <unordered_set>

#include "base/dtype.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

/// The axis along which the stage starts with the whole of `input`, and goes on.
std::optional<std::size_t> axis_extended(const Stage& stage, const expr::Tensor& input) {
  if (input.rank() != stage.tensor.rank() || stage.body.op() != Op::if_then_else) return std::nullopt;
  for (std::size_t axis = 0; axis < stage.axes.size(); ++axis) {
    const Dim &length = input.shape()[axis], &total = stage.tensor.shape()[axis];
    if (length == total || !provably_le(length, total)) continue;
    std::vector<Dim> at = stage.axes;
    at[axis] = make_variable("i", length);
    for (Dim& index : at) index = extent_of(index) == 1 ? Dim(0) : index;
    if (expr::substitute(stage.body, {{stage.axes[axis], at[axis]}}).same_as(input(at))) return axis;
  }
  return std::nullopt;
}

expr::Tensor with_capacity(const expr::Tensor& tensor, std::size_t axis, const Dim& spare) {
  Shape shape = tensor.shape();
  shape[axis] = shape[axis] + spare;
  return expr::make_tensor({.name = tensor->name,
                            .dtype = tensor.dtype(),
                            .shape = shape,
                            .kind = expr::TensorNode::View{tensor}});
}

class Appends {
 public:
  explicit Appends(Module& module)
      : module_(module), function_(module.function), fixed_(module.blocks[main_block].read_whole()) {
    for (const expr::Input& input : function_.inputs) {
      ports_.emplace(input.tensor.get(), ports_.size());
      for (const Dim& size : input.tensor.shape()) names_.insert(size.str());
    }
  }

  void consider(Stage& stage) {
    if (stage.result < 0 || stage.result >= std::ssize(function_.outputs) || !may_have_capacity(stage.tensor))
      return;
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      if (!ports_.contains(read->tensor.get()) || !may_have_capacity(read->tensor)) continue;
      if (const auto axis = axis_extended(stage, read->tensor)) return split(stage, read->tensor, *axis);
    }
  }

  void redirect_reads() {
    if (strided_.empty()) return;
    for (Stage& stage : module_.stages) stage.body = expr::redirect_reads(stage.body, strided_);
  }

 private:
  /// Capacity is measured when the run starts, so the shape must be known by then.
  bool may_have_capacity(const expr::Tensor& tensor) const {
    const auto has = [&](const expr::SymbolSource& source) {
      return depends_on(product(tensor.shape()), source.symbol);
    };
    return !fixed_.contains(tensor.get()) && !strided_.contains(tensor.get()) &&
           !is_complex(tensor.dtype()) && product(tensor.shape()) != 0 &&
           std::ranges::none_of(function_.symbols, has);
  }

  Dim new_spare() {
    std::string name = "spare" + std::to_string(names_.size());
    while (!names_.insert(name).second) name += '\'';
    return Dim(name);
  }

  void split(Stage& stage, const expr::Tensor& input, std::size_t axis) {
    const expr::Tensor output = stage.tensor;
    const int port = stage.result;
    const Dim& length = input.shape()[axis];
    std::vector<Dim> axes = stage.axes;
    axes[axis] = make_variable("i", output.shape()[axis] - length);

    stage = derive_stage(stage, output->name + ".tail", axes,
                         expr::substitute(stage.body, {{stage.axes[axis], length + axes[axis]}}),
                         static_cast<int>(module_.results.size()));
    module_.results.push_back(stage.tensor);

    const Append append{ports_.at(input.get()), port,        static_cast<int>(axis),
                        stage.tensor,           new_spare(), new_spare()};
    strided_.emplace(input.get(), with_capacity(input, axis, append.input_spare_capacity));
    strided_.emplace(output.get(), with_capacity(output, axis, append.output_spare_capacity));
    std::vector<Step>& steps = module_.blocks[main_block].steps;
    const auto step = std::ranges::find_if(steps, [&](const Step& other) {
      return std::holds_alternative<Compute>(other) && std::get<Compute>(other).result == port;
    });
    *step = Compute{stage.result};
    steps.insert(step + 1, append);
  }

  Module& module_;
  const expr::Function& function_;
  TensorSet fixed_;
  expr::TensorMap<int> ports_;
  std::unordered_set<std::string> names_;
  expr::TensorMap<expr::Tensor> strided_;
};

}  // namespace

void find_appends(Module& module, const Target&) {
  Appends appends(module);
  for (Stage& stage : module.stages) appends.consider(stage);
  appends.redirect_reads();
}

const Shape& filled_shape(const expr::Tensor& tensor) {
  const expr::Tensor& owner = tensor->memory_of();
  return owner.defined() && owner.dtype() == tensor.dtype() ? owner.shape() : tensor.shape();
}

}  // namespace tensorkiln::passes
