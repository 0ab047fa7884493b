#include "onnx/graph_proto.h"

#include <algorithm>
#include <unordered_map>

#include "core/cancellation.h"
#include "core/domain.h"
#include "core/error.h"
#include "core/protobuf.h"
#include "core/unaligned.h"
#include "core/utf8.h"
#include "graph/inputs.h"
#include "onnx/sparse_tensor.h"
#include "onnx/tensor_proto.h"
#include "onnx/value_info.h"
#include "ops/registry.h"

namespace tensorkiln::onnx {
namespace {

using graph::Graph;
using graph::Operator;

/// Of graphs within graphs and calls within functions.
constexpr int deepest_nesting = 64;
/// A few bytes of functions that call each other can stand for any number of nodes.
constexpr std::int64_t most_inlined_nodes = 500'000, most_inlined_bytes = 1 << 28;

std::string domain_name(std::string_view domain) { return valid_utf8(canonical_domain(domain)); }

struct Function {
  std::vector<std::string_view> inputs, outputs, nodes, defaults;
  Opsets opsets;
  bool is_open = false;  ///< Whether a call of it is being read.
  bool called = false;
};
/// Domain, name and overload.
using FunctionKey = std::tuple<std::string, std::string, std::string>;

std::pair<FunctionKey, Function> read_function(std::string_view message) {
  FunctionKey key;
  Function function;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 1: std::get<1>(key) = valid_utf8(fields.bytes()); break;
      case 4: function.inputs.push_back(fields.bytes()); break;
      case 5: function.outputs.push_back(fields.bytes()); break;
      case 7: function.nodes.push_back(fields.bytes()); break;
      case 9: read_opset(fields.bytes(), function.opsets); break;
      case 10: std::get<0>(key) = domain_name(fields.bytes()); break;
      case 11: function.defaults.push_back(fields.bytes()); break;
      case 13: std::get<2>(key) = fields.bytes(); break;
      default: break;
    }
  }
  return {std::move(key), std::move(function)};
}

/// The attributes of a node or a call, and what each would add to the graph if a function used it once more.
struct GivenAttributes {
  struct Cost {
    std::size_t bytes = 0;
    int nesting = 0;
  };
  Attributes values;
  std::map<std::string, Cost> costs;
};

/// Where a node is: in the model's graph, or in one call of a function, whose values get names of their own.
struct Scope {
  const Opsets* opsets;
  std::string node_prefix, value_prefix;
  std::unordered_map<std::string_view, std::string> arguments;
  GivenAttributes attributes;

  std::string value(std::string_view name) const {
    if (name.empty()) return "";
    const auto argument = arguments.find(name);
    return argument != arguments.end() ? argument->second : value_prefix + valid_utf8(name);
  }
};

class Reader {
 public:
  Reader(const Model& model, WeightFiles& files) : model_(model), files_(files) {
    for (const std::string_view message : model.functions) {
      if (const auto [entry, added] = functions_.insert(read_function(message)); !added) {
        fail(ErrorKind::value, "the function '{}' is defined twice", std::get<1>(entry->first));
      }
    }
  }

  Graph read_graph(std::string_view message, const Scope& scope, int depth) {
    Graph graph;
    std::vector<std::string_view> inputs, outputs;
    for (Fields fields(message); fields.next();) {
      poll_cancellation();
      switch (fields.tag()) {
        case 1: add_node(fields.bytes(), scope, depth, graph); break;
        case 2: graph.name = valid_utf8(fields.bytes()); break;
        case 5: add_constant(read_tensor(fields.bytes(), model_.owner, files_), scope, graph); break;
        case 11: inputs.push_back(fields.bytes()); break;
        case 12: outputs.push_back(fields.bytes()); break;
        case 15: add_constant(sparse_.read(fields.bytes(), model_.owner, files_), scope, graph); break;
        default: break;
      }
    }
    for (const std::string_view output : outputs)
      graph.outputs.push_back(scope.value(read_value_name(output)));
    if (depth == 0) {
      add_inputs(inputs, graph);
      add_output_hints(outputs, graph);
      return graph;
    }
    // The operator that runs a nested graph decides the types of its inputs, but for whether a loop's counter
    // and condition are scalars or lists of one.
    for (const std::string_view input : inputs) {
      std::string name = scope.value(read_value_name(input));
      const bool is_list = read_hint(input).value_or(TensorDesc()).shape.size() == 1;
      if (!graph.constants.contains(name))
        graph.inputs.push_back({{.shape = Shape(is_list ? 1 : 0, 1), .name = std::move(name)}, false});
    }
    return graph;
  }

 private:
  static void add_constant(NamedTensor constant, const Scope& scope, Graph& graph) {
    auto& [name, tensor] = constant;
    if (!graph.constants.emplace(scope.value(name), std::move(tensor)).second) {
      fail(ErrorKind::value, "the initializer '{}' is defined twice", name);
    }
  }

  /// They describe a program whose outputs' types cannot be worked out before it runs.
  static void add_output_hints(std::span<const std::string_view> messages, Graph& graph) {
    std::unordered_map<std::string, TensorDesc> hints;
    for (const std::string_view message : messages) {
      if (const auto hint = read_hint(message)) hints.emplace(hint->name, *hint);
    }
    for (Operator& op : graph.operators) {
      for (TensorDesc& output : op.outputs) {
        if (const auto hint = hints.find(output.name); hint != hints.end()) output = hint->second;
      }
    }
  }

  void add_inputs(std::vector<std::string_view> messages, Graph& graph) const {
    // Before version 4 every initializer had to be listed as an input, so listing one says nothing.
    if (model_.ir_version < 4) {
      std::erase_if(messages, [&](std::string_view input) {
        return graph.constants.contains(valid_utf8(read_value_name(input)));
      });
    }
    graph.inputs = read_inputs(messages);
    for (graph::Input& input : graph.inputs) {
      if (input.desc.name.empty()) fail(ErrorKind::value, "an input has no name");
      const auto initializer = graph.constants.extract(input.desc.name);
      if (initializer.empty()) continue;
      input.fallback = initializer.mapped();
      const TensorDesc actual = input.fallback.desc();
      if (!std::exchange(input.has_shape, true)) input.desc.shape = actual.shape;
      if (actual.dtype != input.desc.dtype || !graph::allows(input.desc.shape, input.fallback)) {
        fail(ErrorKind::value, "the input '{}' is {}, but its initializer is {}", input.desc.name,
             input.desc.str(), actual.str());
      }
    }
  }

  void add_attribute(std::string_view message, const Scope& scope, int depth, GivenAttributes& attributes) {
    const std::int64_t bytes_before = inlined_bytes_;
    const int deepest_before = std::exchange(deepest_, depth);
    std::string name, reference;
    std::int64_t type = 0;
    std::optional<Attribute> value;
    std::vector<std::int64_t> integers;
    std::vector<double> reals;
    std::vector<std::string> texts;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: name = valid_utf8(fields.bytes()); break;
        case 2: value = double{fields.real()}; break;
        case 3: value = fields.integer(); break;
        case 4: value = std::string(fields.bytes()); break;
        case 5: value = read_tensor(fields.bytes(), model_.owner, files_).tensor; break;
        case 6: value = std::make_shared<const Graph>(read_graph(fields.bytes(), scope, depth + 1)); break;
        case 7: append_floats(fields.fixed_values(sizeof(float)), reals); break;
        case 8: fields.append_integers(integers); break;
        case 9: texts.emplace_back(fields.bytes()); break;
        case 20: type = fields.integer(); break;
        case 21: reference = valid_utf8(fields.bytes()); break;
        case 22: value = sparse_.read(fields.bytes(), model_.owner, files_).tensor; break;
        default: break;
      }
    }
    const auto cost = scope.attributes.costs.find(reference);
    if (!reference.empty() && cost != scope.attributes.costs.end()) {
      charge(0, cost->second.bytes);
      reach(depth + cost->second.nesting);
    }
    const GivenAttributes::Cost own{message.size() + static_cast<std::size_t>(inlined_bytes_ - bytes_before),
                                    deepest_ - depth};
    reach(deepest_before);

    if (!reference.empty()) {
      if (cost == scope.attributes.costs.end()) return;
      value = scope.attributes.values.at(reference);
    } else if (type == 7 || !integers.empty()) {
      value = std::move(integers);
    } else if (type == 6 || !reals.empty()) {
      value = std::move(reals);
    } else if (!value) {
      // A writer may leave out a zero. No definition handles the kinds that remain, so they are refused by
      // name.
      value = type == 1   ? Attribute(0.0)
              : type == 2 ? Attribute(std::int64_t{0})
              : type == 3 ? Attribute("")
                          : texts;
    }
    // It was advice on memory, in opsets before 6.
    if (name == "consumed_inputs") return;
    attributes.costs.emplace(name, own);
    if (!attributes.values.emplace(name, std::move(*value)).second) {
      fail(ErrorKind::value, "a node has the attribute '{}' twice", name);
    }
  }

  static void append_floats(std::string_view bytes, std::vector<double>& values) {
    for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(float))
      values.push_back(load_element<float>(bytes.data() + offset));
  }

  void add_node(std::string_view message, const Scope& scope, int depth, Graph& graph) {
    reach(depth);
    Operator op;
    GivenAttributes attributes;
    FunctionKey key;
    auto& [domain, type, overload] = key;
    std::string_view name, first_output;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: op.inputs.push_back({.name = scope.value(fields.bytes())}); break;
        case 2: {
          const std::string_view output = fields.bytes();
          if (first_output.empty()) first_output = output;
          op.outputs.push_back({.name = scope.value(output)});
          break;
        }
        case 3: name = fields.bytes(); break;
        case 4: type = valid_utf8(fields.bytes()); break;
        case 5: add_attribute(fields.bytes(), scope, depth, attributes); break;
        case 7: domain = domain_name(fields.bytes()); break;
        case 8: overload = fields.bytes(); break;
        default: break;
      }
    }
    op.name = scope.node_prefix + valid_utf8(name.empty() ? first_output : name);
    if (!scope.value_prefix.empty()) charge_for(op);
    if (const auto function = functions_.find(key); function != functions_.end()) {
      if (std::exchange(function->second.is_open, true))
        fail(ErrorKind::value, "the function '{}' calls itself (node '{}')", type, op.name);
      inline_call(function->second, op, std::move(attributes), depth + 1, graph);
      function->second.is_open = false;
      return;
    }
    op.attributes = std::move(attributes.values);

    const auto opset = scope.opsets->find(domain);
    if (opset == scope.opsets->end() && domain.empty()) {
      fail(ErrorKind::value, "it does not say which ONNX opset its operators are from (node '{}')", op.name);
    }
    op.version = opset != scope.opsets->end() ? opset->second : 1;
    if (domain.empty() && op.version > ops::newest_opset) {
      fail(ErrorKind::unsupported, "it uses ONNX opset {}, and the newest that is supported is {}",
           op.version, ops::newest_opset);
    }
    op.definition = ops::registry().find(domain, type, op.version);
    graph.operators.push_back(std::move(op));
  }

  void inline_call(Function& function, const Operator& call, GivenAttributes attributes, int depth,
                   Graph& graph) {
    if (call.inputs.size() > function.inputs.size() || call.outputs.size() > function.outputs.size()) {
      fail(ErrorKind::value,
           "node '{}' has {} inputs and {} outputs, but the function that it calls has {} and {}", call.name,
           call.inputs.size(), call.outputs.size(), function.inputs.size(), function.outputs.size());
    }
    Scope scope{.opsets = &function.opsets,
                .node_prefix = call.name + "/",
                .value_prefix = fmt::format("{}#{}/", call.name, ++calls_)};
    const bool repeated = std::exchange(function.called, true);
    if (!repeated) function.opsets.insert(model_.opsets.begin(), model_.opsets.end());
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      scope.arguments[function.inputs[i]] = i < call.inputs.size() ? call.inputs[i].name : "";
    }
    GivenAttributes defaults;
    for (const std::string_view message : function.defaults) {
      if (repeated) charge(0, message.size());
      add_attribute(message, scope, depth, defaults);
    }
    attributes.values.merge(defaults.values);
    attributes.costs.merge(defaults.costs);
    scope.attributes = std::move(attributes);
    charge(0, scope.value_prefix.size() * (function.inputs.size() + 1));
    for (const std::string_view message : function.nodes) {
      if (repeated) charge(0, message.size());
      add_node(message, scope, depth, graph);
    }

    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].name.empty()) continue;
      graph.operators.push_back({.name = call.name,
                                 .definition = ops::registry().find("", "Identity", 1),
                                 .version = 1,
                                 .inputs = {{.name = scope.value(function.outputs[i])}},
                                 .outputs = {call.outputs[i]}});
    }
  }

  void reach(int depth) {
    deepest_ = std::max(deepest_, depth);
    if (depth > deepest_nesting) {
      fail(ErrorKind::value, "graphs or function calls are nested more than {} deep", deepest_nesting);
    }
  }

  void charge_for(const Operator& op) {
    std::size_t bytes = op.name.size();
    for (const auto* side : {&op.inputs, &op.outputs}) {
      for (const TensorDesc& port : *side) bytes += sizeof port + port.name.size();
    }
    charge(1, bytes);
  }

  void charge(std::int64_t nodes, std::size_t bytes) {
    inlined_nodes_ += nodes;
    inlined_bytes_ += static_cast<std::int64_t>(bytes);
    if (inlined_nodes_ > most_inlined_nodes || inlined_bytes_ > most_inlined_bytes) {
      fail(ErrorKind::value, "its functions expand past the limit of {} nodes or {} MiB", most_inlined_nodes,
           most_inlined_bytes >> 20);
    }
  }

  const Model& model_;
  WeightFiles& files_;
  SparseReader sparse_;
  std::map<FunctionKey, Function> functions_;
  std::int64_t calls_ = 0, inlined_nodes_ = 0, inlined_bytes_ = 0;
  int deepest_ = 0;
};

}  // namespace

void read_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) domain = domain_name(fields.bytes());
    if (fields.tag() == 2) version = fields.integer();
  }
  // Of several versions of one domain, the highest applies.
  int& known = opsets[domain];
  known = static_cast<int>(std::clamp<std::int64_t>(version, known, std::numeric_limits<int>::max()));
}

Graph read_graph(const Model& model, WeightFiles& files) {
  return Reader(model, files).read_graph(model.graph, {.opsets = &model.opsets}, 0);
}

}  // namespace tensorkiln::onnx
