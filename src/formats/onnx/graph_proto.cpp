#include "formats/onnx/graph_proto.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/domain.h"
#include "base/error.h"
#include "base/protobuf.h"
#include "base/text.h"
#include "formats/onnx/attribute_proto.h"
#include "formats/onnx/flattening.h"
#include "formats/onnx/signature.h"
#include "formats/onnx/tensor_proto.h"
#include "graph/graph.h"
#include "lower/inputs.h"
#include "ops/registry.h"
#include "os/cancellation.h"

namespace tensorkiln::onnx {
namespace {

using graph::Graph;
using graph::Operator;

/// The limit on nested subgraphs and function calls.
constexpr int deepest_nesting = 64;
/// Limits on inlining: a few bytes of functions that call each other can expand to any number of nodes.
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
    switch (fields.key()) {
      case wire::bytes(1): std::get<1>(key) = valid_utf8(fields.bytes()); break;
      case wire::bytes(4): function.inputs.push_back(fields.bytes()); break;
      case wire::bytes(5): function.outputs.push_back(fields.bytes()); break;
      case wire::bytes(7): function.nodes.push_back(fields.bytes()); break;
      case wire::bytes(9): read_opset(fields.bytes(), function.opsets); break;
      case wire::bytes(10): std::get<0>(key) = domain_name(fields.bytes()); break;
      case wire::bytes(11): function.defaults.push_back(fields.bytes()); break;
      case wire::bytes(13): std::get<2>(key) = fields.bytes(); break;
      default: break;
    }
  }
  return {std::move(key), std::move(function)};
}

/// The attributes of a node or a call, each with what it counts against the limits on inlining whenever a
/// function refers to it.
struct GivenAttributes {
  struct Cost {
    std::size_t bytes = 0;
    int nesting = 0;
  };
  Attributes values;
  std::map<std::string, Cost> costs;
};

/// The naming scope of a node: the model's graph, or one inlined call of a function, whose values are renamed
/// to be unique.
struct Scope {
  const Opsets* opsets;
  std::string node_prefix, value_prefix;
  std::unordered_map<std::string_view, std::string> arguments;
  GivenAttributes attributes;

  bool is_function() const { return !value_prefix.empty(); }
  std::string value(std::string_view name) const {
    if (name.empty()) return "";
    const auto argument = arguments.find(name);
    return argument != arguments.end() ? argument->second : value_prefix + valid_utf8(name);
  }
};

struct Initializer {
  MessageParts message;
  bool is_sparse = false;
};
/// By name. The last duplicate wins, and a sparse initializer counts as later than any dense one.
using Initializers = std::map<std::string, Initializer>;

bool is_constant_node(const Operator& op) {
  return op.definition->type == "Constant" && op.definition->domain.empty() && op.outputs.size() == 1;
}

/// To ONNX Runtime a Constant node is one more initializer, so it too replaces earlier ones of its name.
void keep_last_constants(Graph& graph, Initializers& initializers) {
  std::unordered_set<std::string_view> names;
  std::unordered_set<const Operator*> replaced;
  for (const Operator& op : std::views::reverse(graph.operators)) {
    if (!is_constant_node(op)) continue;
    initializers.erase(op.outputs[0].name);
    if (!names.insert(op.outputs[0].name).second) replaced.insert(&op);
  }
  if (!replaced.empty())
    std::erase_if(graph.operators, [&](const Operator& op) { return replaced.contains(&op); });
}

/// A later version of a domain may give any of its operators another meaning.
void check_version(const Operator& op) {
  const graph::Definition& definition = *op.definition;
  if (definition.domain.empty() && op.version > ops::newest_opset) {
    fail(ErrorKind::unsupported, "it uses ONNX opset {}, and the newest that is supported is {}", op.version,
         ops::newest_opset);
  }
  const int newest = definition.domain == "ai.onnx.ml" ? 5 : 1;
  if (!definition.domain.empty() && op.version > newest && definition.compute &&
      definition.source == graph::Definition::Source::built_in) {
    fail(ErrorKind::unsupported,
         "it uses version {} of the domain '{}', and the newest that is supported is {} (node '{}')",
         op.version, definition.domain, newest, op.name);
  }
}

class Reader {
 public:
  Reader(const Model& model, WeightFiles& files) : model_(model), files_(files) {
    for (const std::string_view message : model.functions) {
      if (const auto [entry, added] = functions_.insert(read_function(message)); !added) {
        fail(ErrorKind::value, "the function '{}' is defined twice", std::get<1>(entry->first));
      }
    }
  }

  Graph read_graph(const MessageParts& message, const Scope& scope, int depth) {
    Graph graph;
    std::vector<std::string_view> inputs, outputs;
    Initializers initializers;
    for (Fields fields(message); fields.next();) {
      poll_cancellation();
      switch (fields.key()) {
        case wire::bytes(1): add_node(fields.bytes(), scope, depth, graph); break;
        case wire::bytes(2): graph.name = valid_utf8(fields.bytes()); break;
        case wire::bytes(5):
          if (Initializer& last = initializers[scope.value(tensor_name({fields.bytes()}))]; !last.is_sparse)
            last.message = {fields.bytes()};
          break;
        case wire::bytes(11): inputs.push_back(fields.bytes()); break;
        case wire::bytes(12): outputs.push_back(fields.bytes()); break;
        case wire::bytes(15):
          initializers[scope.value(tensor_name(fields_with_tag({fields.bytes()}, 1)))] = {{fields.bytes()},
                                                                                          true};
          break;
        default: break;
      }
    }
    for (const std::string_view output : outputs)
      graph.outputs.push_back(scope.value(read_value_name(output)));
    keep_last_constants(graph, initializers);
    add_initializers(initializers, graph);
    // An initializer that did not become a constant cannot be overridden, so it is no input.
    std::erase_if(inputs, [&](std::string_view input) {
      const std::string name = scope.value(read_value_name(input));
      return !name.empty() && initializers.contains(name) && !graph.constants.contains(name);
    });
    if (depth == 0) {
      add_inputs(inputs, graph);
      add_output_hints(outputs, graph);
      std::vector<ValueInfo> declared;
      std::ranges::transform(outputs, std::back_inserter(declared), read_value_info);
      flattening_.finish(graph, declared);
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
  Tensor read_dense(const MessageParts& message) {
    const std::optional<StringTensor> strings = read_strings(message);
    return strings ? flattening_.codes_of(strings->elements, strings->shape)
                   : read_tensor(message, model_.owner, files_).tensor;
  }

  /// A damaged tensor is an error only if something reads it.
  void add_initializers(const Initializers& initializers, Graph& graph) {
    std::map<std::string_view, Error> damaged;
    for (const auto& [name, initializer] : initializers) {
      poll_cancellation();
      const auto& [message, is_sparse] = initializer;
      if (name.empty()) continue;
      if (const auto given = model_.overrides.initializers.find(name);
          given != model_.overrides.initializers.end() && !is_sparse) {
        const TensorDesc declared = read_tensor_type(message), actual = given->second.desc();
        if (declared.dtype != actual.dtype || declared.shape != actual.shape)
          fail(ErrorKind::value, "the initializer '{}' is {}, but the one that was added is {}", name,
               declared.str(), actual.str());
        graph.constants.emplace(name, given->second);
        continue;
      }
      try {
        graph.constants.emplace(
            name, is_sparse ? sparse_.read(message, model_.owner, files_).tensor : read_dense(message));
      } catch (const Error& error) {
        damaged.emplace(name, error);
      }
    }
    if (damaged.empty()) return;
    const auto check = [&](std::string_view name) {
      if (const auto found = damaged.find(name); found != damaged.end()) throw Error(found->second);
    };
    for (const Operator& op : graph.operators) std::ranges::for_each(graph::values_read(op), check);
    std::ranges::for_each(graph.outputs, check);
  }

  /// Keeps the outputs' declared types, which describe a program whose own cannot be inferred before it runs.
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

  void add_inputs(std::vector<std::string_view> messages, Graph& graph) {
    // Before version 4 every initializer had to be listed as an input, so listing one says nothing.
    if (model_.ir_version < 4) {
      std::erase_if(messages, [&](std::string_view input) {
        return graph.constants.contains(valid_utf8(read_value_name(input)));
      });
    }
    auto message = messages.begin();
    for (graph::Input& input : read_inputs(messages)) {
      const ValueInfo declared = read_value_info(*message++);
      is_plain(declared) ? graph.inputs.push_back(std::move(input))
                         : flattening_.add_input(declared, std::move(input), graph);
    }
    for (graph::Input& input : graph.inputs) {
      if (input.desc.name.empty()) fail(ErrorKind::value, "an input has no name");
      const auto initializer = graph.constants.extract(input.desc.name);
      if (initializer.empty()) continue;
      input.default_value = initializer.mapped();
      const TensorDesc actual = input.default_value.desc();
      if (!std::exchange(input.has_shape, true)) input.desc.shape = actual.shape;
      if (actual.dtype != input.desc.dtype || !graph::allows(input.desc.shape, input.default_value)) {
        fail(ErrorKind::value, "the input '{}' is {}, but its initializer is {}", input.desc.name,
             input.desc.str(), actual.str());
      }
    }
  }

  Attribute value_of(AttributeProto& attribute, const Scope& scope, int depth) {
    using enum AttributeProto::Type;
    switch (attribute.type) {
      case real: return attribute.real;
      case integer: return attribute.integer;
      case text: return std::move(attribute.text);
      case reals: return std::move(attribute.reals);
      case integers: return std::move(attribute.integers);
      case texts: return std::move(attribute.texts);
      case tensor: return read_dense(attribute.tensor);
      case sparse_tensor: return sparse_.read(attribute.sparse_tensor, model_.owner, files_).tensor;
      case AttributeProto::Type::graph:
        return std::make_shared<const Graph>(read_graph(attribute.graph, scope, depth + 1));
      // No definition reads these. The text names the kind in error messages, and is a valid value for no
      // attribute.
      case type: return "<a type>";
      case types: return "<a list of types>";
      case graphs: return "<a list of graphs>";
      default: return "<a list of tensors>";
    }
  }

  void add_attribute(std::string_view message, const Scope& scope, int depth, GivenAttributes& attributes) {
    const std::int64_t bytes_before = inlined_bytes_;
    const int deepest_before = std::exchange(deepest_, depth);
    AttributeProto attribute = read_attribute(message, scope.is_function());
    const std::string &name = attribute.name, &reference = attribute.reference;
    Attribute value = reference.empty() ? value_of(attribute, scope, depth) : Attribute();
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
    }
    // A memory hint of opsets before 6, which has no effect on results.
    if (name == "consumed_inputs") return;
    attributes.costs.emplace(name, own);
    if (!attributes.values.emplace(name, std::move(value)).second) {
      fail(ErrorKind::value, "a node has the attribute '{}' twice", name);
    }
  }

  void add_node(std::string_view message, const Scope& scope, int depth, Graph& graph) {
    reach(depth);
    Operator op;
    GivenAttributes attributes;
    FunctionKey key;
    auto& [domain, type, overload] = key;
    std::string_view name, first_output;
    for (Fields fields(message); fields.next();) {
      switch (fields.key()) {
        case wire::bytes(1): op.inputs.push_back({.name = scope.value(fields.bytes())}); break;
        case wire::bytes(2): {
          const std::string_view output = fields.bytes();
          if (first_output.empty()) first_output = output;
          op.outputs.push_back({.name = scope.value(output)});
          break;
        }
        case wire::bytes(3): name = fields.bytes(); break;
        case wire::bytes(4): type = valid_utf8(fields.bytes()); break;
        case wire::bytes(5): add_attribute(fields.bytes(), scope, depth, attributes); break;
        case wire::bytes(7): domain = domain_name(fields.bytes()); break;
        case wire::bytes(8): overload = fields.bytes(); break;
        default: break;
      }
    }
    op.name = scope.node_prefix + valid_utf8(name.empty() ? first_output : name);
    if (scope.is_function()) charge_for(op);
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
    op.definition = ops::registry().find(domain, type, op.version);
    check_version(op);
    if (model_.overrides.seed && std::ranges::count(op.definition->attributes, "seed") > 0) {
      constexpr std::uint64_t exact_in_a_float = 1 << 24;
      op.attributes.try_emplace(
          "seed", (static_cast<std::uint64_t>(*model_.overrides.seed) + seeds_++) % exact_in_a_float);
    }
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
  Flattening flattening_;
  std::map<FunctionKey, Function> functions_;
  std::int64_t calls_ = 0, inlined_nodes_ = 0, inlined_bytes_ = 0;
  std::uint64_t seeds_ = 0;
  int deepest_ = 0;
};

}  // namespace

void read_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::bytes(1)) domain = domain_name(fields.bytes());
    if (fields.key() == wire::varint(2)) version = fields.integer();
  }
  opsets[domain] = static_cast<int>(std::clamp<std::int64_t>(version, 0, std::numeric_limits<int>::max()));
}

Graph read_graph(const Model& model, WeightFiles& files) {
  return Reader(model, files).read_graph(model.graph, {.opsets = &model.opsets}, 0);
}

}  // namespace tensorkiln::onnx
