#include "ops/custom.h"

#include <algorithm>

#include "expr/operation.h"
#include "graph/definition.h"
#include "ops/common.h"

namespace tensorkiln::ops {
namespace {

using Descs = std::vector<TensorDesc>;

/// Replaces each symbolic size when a shape function needs integers. It has many divisors, so that the
/// function's own checks are likely to pass.
constexpr std::int64_t sample_size = 1920;

std::vector<graph::Port> ports_for(const std::string& name, int count) {
  if (count < 0) return {{name + "s", graph::Port::Kind::dynamic}};
  std::vector<graph::Port> ports(count);
  for (int i = 0; i < count; ++i) ports[i].name = count == 1 ? name : name + std::to_string(i);
  return ports;
}

void check_names(const Descs& inputs, const Descs& outputs) {
  for (const TensorDesc& output : outputs) {
    for (const Dim& size : output.shape) {
      for_each_atom(size, [&](const AtomPtr& atom) {
        const auto has_it = [&](const TensorDesc& input) {
          return std::ranges::any_of(input.shape, [&](const Dim& x) { return depends_on(x, to_dim(atom)); });
        };
        if (!atom->is_leaf() || std::ranges::any_of(inputs, has_it)) return;
        fail(ErrorKind::value, "the shape function gives {}, but no input has a size named '{}'",
             output.str(), atom->name);
      });
    }
  }
}

struct Inference {
  Descs outputs;
  /// Whether the shape function ran on `sample_size`, so that only the outputs' ranks and dtypes are valid.
  bool is_from_samples = false;
};

Inference infer(const CustomOperator& op, Descs inputs, const Attributes& attributes) {
  try {
    return {op.infer(inputs, attributes)};
  } catch (const Error& refusal) {
    for (TensorDesc& input : inputs) {
      for (Dim& size : input.shape) size = size.is_constant() ? size : sample_size;
    }
    try {
      return {op.infer(inputs, attributes), true};
    } catch (const Error&) {
      throw Error(refusal);
    }
  }
}

/// Replaces each output size by a symbol that is bound at run time, by calling the shape function.
void read_sizes(const CustomOperator& op, Call& call, Descs& outputs) {
  std::vector<expr::TensorType> lists;
  for (const TensorDesc& output : outputs) lists.push_back({DType::int64, {output.shape.size()}});
  const Tensors shapes =
      expr::host_call({op.sizes_kernel_name(), call.attributes(), op.sizes_kernel()}, call.inputs(), lists);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    for (std::size_t axis = 0; axis < outputs[i].shape.size(); ++axis)
      outputs[i].shape[axis] = call.shape_env.read(shapes[i](axis));
  }
}

Tensors call_kernel(const CustomOperator& op, Call& call) {
  Descs inputs;
  for (std::size_t i = 0; i < call.inputs().size(); ++i) {
    TensorDesc& desc = inputs.emplace_back(TensorDesc{call.input(i).shape(), call.input(i).dtype()});
    for (Dim& size : desc.shape) size = call.shape_env.simplify(size);
  }
  auto [outputs, is_from_samples] = infer(op, inputs, call.attributes());
  check_names(inputs, outputs);
  if (is_from_samples) read_sizes(op, call, outputs);
  std::vector<expr::TensorType> types;
  types.reserve(outputs.size());
  for (const TensorDesc& output : outputs)
    types.push_back({output.dtype, as_shape(call, output.shape, "the shape function gives a negative size")});
  return expr::host_call({op.kernel_name(), call.attributes(), op.kernel()}, call.inputs(), types);
}

struct Lowering {
  Tensors operator()(Call& call) const { return call_kernel(op, call); }

  CustomOperator op;
};

}  // namespace

const CustomOperator* custom_operator_of(const graph::Definition& definition) {
  const auto* lowering = definition.compute.target<Lowering>();
  return lowering != nullptr ? &lowering->op : nullptr;
}

graph::Definition definition_of(const CustomOperator& op) {
  const detail::OperatorCode::Form form = op.code->form();
  return {.domain = op.domain,
          .type = op.type,
          .since = op.version,
          .inputs = ports_for("input", form.inputs),
          .outputs = ports_for("output", form.outputs),
          .attributes = graph::words_of(form.has_attributes ? graph::any_attribute : ""),
          .compute = Lowering{op},
          .source = graph::Definition::Source::kernel};
}

}  // namespace tensorkiln::ops
