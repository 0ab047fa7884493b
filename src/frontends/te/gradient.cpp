// `te::gradient`, on handles.
#include "autodiff/gradient.h"

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "frontends/te/frontend.h"
#include "frontends/te/requirements.h"

namespace tensorkiln {
namespace {

using te::detail::Requirements;

const expr::Tensor& differentiable(const te::Tensor& handle, const char* role, Requirements& requirements) {
  const expr::Tensor& tensor = api::unwrap(handle);
  if (!autodiff::is_differentiable(tensor.dtype()))
    fail(ErrorKind::type, "gradient: the {} '{}' is {}, expected floating point", role, tensor->name,
         tensor.type_str());
  requirements.add(te::detail::state_of(handle).needs);
  return tensor;
}

/// Each element's derivative by every element.
expr::Tensor identity_for(const expr::Tensor& output) {
  Shape shape = output.shape();
  shape.insert(shape.end(), output.shape().begin(), output.shape().end());
  const auto element = [&](const expr::Indices& i) {
    expr::PrimExpr is_diagonal = expr::make_constant(DType::bool_, true);
    for (int axis = 0; axis < output.rank(); ++axis)
      is_diagonal = is_diagonal & expr::eq(i[axis], i[axis + output.rank()]);
    return expr::cast(output.dtype(), is_diagonal);
  };
  return expr::compute(shape, element, "identity");
}

}  // namespace

te::Tensors te::gradient(const Tensor& output, const Tensors& inputs, const Tensor& head) {
  return gradient(Tensors{output}, inputs, Tensors{head});
}

te::Tensors te::gradient(const Tensors& outputs, const Tensors& inputs, const Tensors& heads) {
  if (outputs.empty() || heads.size() != outputs.size())
    fail(ErrorKind::value, "gradient: expected a head for each output, got {} outputs and {} heads",
         outputs.size(), heads.size());
  Requirements requirements;
  expr::Tensors sought;
  for (const Tensor& input : inputs) sought.push_back(differentiable(input, "input", requirements));

  autodiff::Adjoints adjoints;
  Shape batch;
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    const expr::Tensor& output = differentiable(outputs[k], "output", requirements);
    const expr::Tensor head =
        heads[k].defined() ? differentiable(heads[k], "head", requirements) : identity_for(output);
    const std::string what = fmt::format(
        "gradient: the head is {}, and must end with the shape of '{}', which is {}{}", head.type_str(),
        output->name, output.type_str(), k > 0 ? ", after the axes that the first head starts with" : "");
    if (k == 0 && head.rank() > output.rank())
      batch.assign(head.shape().begin(), head.shape().end() - output.rank());
    Shape shape = batch;
    shape.insert(shape.end(), output.shape().begin(), output.shape().end());
    if (shape.size() != head.shape().size()) fail(ErrorKind::value, "{}", what);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      requirements.sizes().require_equal(head.shape()[axis], shape[axis], what);
    adjoints.push_back(
        {output, expr::compute(
                     shape, [&](const expr::Indices& i) { return expr::cast(output.dtype(), head(i)); },
                     head->name)});
  }
  if (inputs.empty()) return {};
  expr::Tensors results = autodiff::batched_gradients(
      adjoints, sought, batch,
      [&](const expr::PrimExpr& number) { return requirements.sizes().value(number); });
  for (std::size_t k = 0; k < results.size(); ++k) {
    const expr::Tensor found = results[k];
    results[k] = expr::compute(
        found.shape(), [&](const expr::Indices& i) { return found(i); }, sought[k]->name + ".grad");
  }
  return requirements.finish(results);
}

te::Tensor api::variable(const te::Tensor& tensor) {
  Requirements requirements;
  return requirements.finish({autodiff::copy_of(differentiable(tensor, "argument", requirements))})[0];
}

te::Tensors api::worth_saving(const te::Tensors& gradients, const te::Tensors& heads) {
  Requirements requirements;
  const auto unwrapped = [&](const te::Tensors& handles) {
    expr::Tensors tensors;
    for (const te::Tensor& handle : handles)
      tensors.push_back(differentiable(handle, "tensor", requirements));
    return tensors;
  };
  return requirements.finish(autodiff::worth_saving(unwrapped(gradients), unwrapped(heads)));
}

}  // namespace tensorkiln
