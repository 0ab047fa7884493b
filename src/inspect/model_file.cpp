#include "inspect/model_file.h"

#include <algorithm>
#include <unordered_map>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/formats.h"
#include "formats/kiln/kiln.h"
#include "formats/onnx/import.h"
#include "formats/onnx/tensor_proto.h"
#include "graph/graph.h"
#include "inspect/drawing.h"
#include "lower/inputs.h"
#include "lower/lower.h"

namespace tensorkiln::inspect {
namespace {

void fix_shapes(graph::Graph& graph, const graph::LowerOptions& options) {
  std::vector<graph::Input*> shaped;
  for (graph::Input& input : graph.inputs) {
    if (input.has_shape || options.shapes.contains(input.desc.name)) shaped.push_back(&input);
  }
  const std::vector<expr::Input> fixed = graph::make_inputs(graph, shaped, options);
  const graph::Ranges ranges = graph::input_ranges(graph.inputs);
  for (std::size_t i = 0; i < shaped.size(); ++i) {
    shaped[i]->desc.shape = fixed[i].tensor.shape();
    graph::attach_ranges(shaped[i]->desc, ranges);
    shaped[i]->has_shape = true;
    shaped[i]->default_value = fixed[i].default_value;
  }
}

}  // namespace

ModelFile::ModelFile(const std::filesystem::path& path, Shapes shapes) : is_kiln_(kiln::is_kiln(path)) {
  graph_ = watch_.during([&] { return read_model_file(path, &files_); });
  files_.insert(files_.begin(), path.string());
  if (!shapes.empty()) fix_shapes(graph_, {.shapes = std::move(shapes)});
}

graph::ValueDescs ModelFile::inferred() const {
  std::vector<std::string> results;
  graph::Inference inference(graph_);
  for (const graph::Operator* op : graph::topological_order(graph_)) {
    inference.add(*op);
    for (const TensorDesc& output : op->outputs) results.push_back(output.name);
  }

  for (const graph::Input& input : graph_.inputs) results.push_back(input.desc.name);
  for (const auto& constant : graph_.constants) results.push_back(constant.first);
  graph::ValueDescs descs;
  for (const std::string& name : results) {
    if (!name.empty() && inference.reaches(name)) descs.emplace(name, inference.desc(name));
  }
  return descs;
}

std::vector<std::pair<std::string, std::optional<TensorDesc>>> ModelFile::outputs() const {
  graph::ValueDescs known = watch_.during([&] {
    try {
      return inferred();
    } catch (const Error&) {
      return graph::ValueDescs();  // `problem` reports a cycle, and the like.
    }
  });
  for (const graph::Operator& op : graph_.operators) {
    for (const TensorDesc& declared : op.outputs) {
      if (!declared.shape.empty()) known.emplace(declared.name, declared);
    }
  }
  std::vector<std::pair<std::string, std::optional<TensorDesc>>> outputs;
  for (const std::string& name : graph_.outputs) {
    const auto found = known.find(name);
    outputs.emplace_back(name, found == known.end() ? std::nullopt : std::optional(found->second));
  }
  return outputs;
}

std::vector<ModelFile::OperatorCount> ModelFile::operators() const {
  std::map<std::tuple<std::string, std::string, int, bool>, std::int64_t> uses;
  for_each_graph(graph_, [&](const graph::Graph& graph) {
    for (const graph::Operator& op : graph.operators)
      ++uses[{op.definition->domain, op.definition->type, op.version, op.definition->compute != nullptr}];
  });
  std::vector<OperatorCount> counts;
  for (const auto& [key, nodes] : uses) {
    const auto& [domain, type, version, is_defined] = key;
    counts.push_back({domain, type, version, nodes, is_defined});
  }
  std::ranges::stable_sort(counts, std::greater(), &OperatorCount::nodes);
  return counts;
}

std::vector<ModelFile::Weight> ModelFile::weights() const {
  std::vector<Weight> weights;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    const std::int64_t bytes = (tensor.numel() * bit_width(tensor.dtype()) + 7) / 8;
    weights.emplace_back(Weight{tensor.desc(), bytes}).desc.name = name;
  };
  for_each_graph(graph_, [&](const graph::Graph& graph) {
    for (const auto& [name, tensor] : graph.constants) add(name, tensor);
    for (const graph::Input& input : graph.inputs) {
      if (input.default_value.defined()) add(input.desc.name, input.default_value);
    }
    for (const graph::Operator& op : graph.operators) {
      for (const auto& [name, attribute] : op.attributes) {
        if (const auto* tensor = attribute.get_if<Tensor>()) add(op.name + "." + name, *tensor);
      }
    }
  });
  std::ranges::stable_sort(weights, std::greater(), &Weight::bytes);
  return weights;
}

std::string ModelFile::problem() const {
  return watch_.during([&]() -> std::string {
    try {
      graph::Specialisation specialisation{.takes_defaults = true};
      graph::lower(graph_, {}, specialisation);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  });
}

std::vector<ModelFile::Value> ModelFile::values() const {
  std::vector<Value> values;
  std::unordered_map<std::string_view, std::size_t> positions;
  const auto need = [&](std::string_view name, std::size_t until) {
    if (const auto found = positions.find(name); found != positions.end())
      values[found->second].needed_until = until;
  };
  for (const graph::Operator* op : graph::operators_for(graph_, graph_.outputs)) {
    for (const TensorDesc& output : op->outputs) {
      if (output.name.empty()) continue;
      positions[output.name] = values.size();
      values.push_back({output.name, op->name, op->definition->type, values.size()});
    }
    for (const std::string_view name : graph::values_read(*op)) need(name, values.size() - 1);
  }
  for (const std::string& name : graph_.outputs) need(name, values.size());
  return values;
}

std::string ModelFile::draw_operators() const {
  return watch_.during([&] { return inspect::to_dot(graph_, inferred()); });
}

std::string ModelFile::draw_kernels(Device device) const {
  return watch_.during([&] {
    graph::Specialisation specialisation{.takes_defaults = true};
    const expr::Function function = graph::lower(graph_, {}, specialisation);
    if (!specialisation.needs.empty()) {
      fail(ErrorKind::unsupported,
           "the model has no kernels until it runs, since its structure depends on {}", specialisation.needs);
    }
    return inspect::draw_kernels(function, graph_.name, {.device = device});
  });
}

std::pair<std::string, Tensor> read_onnx_tensor(const std::filesystem::path& path) {
  onnx::NamedTensor read = FileWatch().during([&] { return onnx::read_tensor_file(path.string()); });
  return {std::move(read.name), std::move(read.tensor)};
}

std::string expose_onnx_values(const std::filesystem::path& path) {
  return FileWatch().during([&] { return onnx::with_every_value_exposed(path.string()); });
}

}  // namespace tensorkiln::inspect
