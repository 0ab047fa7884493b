#include "formats/onnx/flattening.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "formats/onnx/tensor_proto.h"
#include "ops/dtype_codes.h"
#include "ops/registry.h"
#include "tensor/attribute.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::onnx {
namespace {

using graph::Graph;
using graph::Operator;
using Kind = Edge::Kind;
using Strings = std::vector<std::string>;
using Integers = std::vector<std::int64_t>;

constexpr std::string_view ml_domain = "ai.onnx.ml";

/// An operator that treats elements as opaque, and so works on codes.
struct Mover {
  std::string_view type;
  /// For each input, 'x' if it has the elements, and '-' if it has numbers. The last goes for any later ones.
  std::string_view inputs;
  /// The same for outputs.
  std::string_view outputs = "x";
};

constexpr auto movers = std::to_array<Mover>({{"ArrayFeatureExtractor", "x-"},
                                              {"Compress", "x-"},
                                              {"Concat", "x"},
                                              {"ConcatFromSequence", "x"},
                                              {"DepthToSpace", "x"},
                                              {"Equal", "x", "-"},
                                              {"Expand", "x-"},
                                              {"Flatten", "x"},
                                              {"Gather", "x-"},
                                              {"GatherElements", "x-"},
                                              {"GatherND", "x-"},
                                              {"Identity", "x"},
                                              {"Pad", "x-x-"},
                                              {"Reshape", "x-"},
                                              {"ReverseSequence", "x-"},
                                              {"SequenceAt", "x-"},
                                              {"SequenceConstruct", "x"},
                                              {"SequenceErase", "x-"},
                                              {"SequenceInsert", "xx-"},
                                              {"SequenceLength", "x", "-"},
                                              {"Shape", "x", "-"},
                                              {"Size", "x", "-"},
                                              {"Slice", "x-"},
                                              {"SpaceToDepth", "x"},
                                              {"Split", "x-"},
                                              {"SplitToSequence", "x-"},
                                              {"Squeeze", "x-"},
                                              {"Tile", "x-"},
                                              {"Transpose", "x"},
                                              {"Unsqueeze", "x-"},
                                              {"Where", "-x"}});

bool holds_elements(std::string_view pattern, std::size_t position) {
  return pattern[std::min(position, pattern.size() - 1)] == 'x';
}

template <typename Types>
Edge::Type type_of(const Types& types, const std::vector<TensorDesc>& values, std::size_t position) {
  const auto found = position < values.size() ? types.find(values[position].name) : types.end();
  return found != types.end() ? found->second : Edge::Type();
}

template <typename Types>
void set_type(Types& types, const std::string& name, const Edge::Type& type) {
  if (type.is_plain() || name.empty()) {
    types.erase(name);
  } else {
    types[name] = type;
  }
}

template <typename Types>
bool move_types(const Mover& mover, const Operator& op, Types& types) {
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const Edge::Type type = type_of(types, op.inputs, i);
    if (!op.inputs[i].name.empty() &&
        (type.kind != Kind::tensor || type.has_strings != holds_elements(mover.inputs, i)))
      return false;
  }
  for (std::size_t i = 0; i < op.outputs.size(); ++i)
    set_type(types, op.outputs[i].name, {.has_strings = holds_elements(mover.outputs, i)});
  return true;
}

Operator node(const std::string& name, const std::string& domain, const std::string& type,
              const Strings& inputs, const Strings& outputs) {
  Operator op{.name = name, .definition = ops::registry().find(domain, type, 1), .version = 1};
  for (const std::string& input : inputs) op.inputs.push_back({.name = input});
  for (const std::string& output : outputs) op.outputs.push_back({.name = output});
  return op;
}

void rename(Attributes& attributes, std::string_view from, const char* to) {
  if (const auto found = attributes.find(from); found != attributes.end())
    attributes[to] = std::move(attributes.extract(found).mapped());
}

bool needs_rewriting(const Graph& whole) {
  bool needs = false;
  graph::for_each_graph(whole, [&](const Graph& graph) {
    for (const Operator& op : graph.operators) {
      needs = needs || op.definition->domain == ml_domain || op.attributes.contains("value_string") ||
              op.attributes.contains("value_strings");
    }
  });
  return needs;
}

}  // namespace

std::int64_t Flattening::code_of(const std::string& string) {
  // What pads with zeros then pads with the empty string.
  if (codes_.empty()) codes_[edge_.strings.emplace_back()] = 0;
  const auto [entry, is_new] = codes_.try_emplace(string, codes_.size());
  if (is_new) edge_.strings.push_back(string);
  return entry->second;
}

Tensor Flattening::codes_of(const Strings& strings, IntList shape) {
  if (checked_numel(shape, DType::int64) != std::ssize(strings))
    fail(ErrorKind::value, "a tensor of the shape {} has {} strings", list_text(shape), strings.size());
  Tensor codes = empty(shape, DType::int64);
  std::ranges::transform(strings, codes.data<std::int64_t>(),
                         [&](const std::string& string) { return code_of(string); });
  return string_tensors_[&impl_of(codes)] = codes;
}

bool Flattening::has_codes(const Tensor& tensor) const {
  return tensor.defined() && string_tensors_.contains(&impl_of(tensor));
}

bool Flattening::has_codes(const Operator& op, std::string_view attribute) const {
  const auto found = op.attributes.find(attribute);
  const Tensor* const tensor = found != op.attributes.end() ? found->second.get_if<Tensor>() : nullptr;
  return tensor != nullptr && has_codes(*tensor);
}

bool Flattening::encode(Operator& op, std::string_view from, const char* to) {
  const auto found = op.attributes.find(from);
  if (found == op.attributes.end()) return false;
  const Attribute given = std::move(op.attributes.extract(found).mapped());
  if (const auto* one = given.get_if<std::string>()) {
    op.attributes[to] = code_of(*one);
    return true;
  }
  Integers codes;
  for (const std::string& string : attribute_as<Strings>(given, from)) codes.push_back(code_of(string));
  // Some writers give an empty list beside the one that counts.
  if (codes.empty() && op.attributes.contains(to)) return false;
  op.attributes[to] = std::move(codes);
  return true;
}

void Flattening::add_input(const ValueInfo& declared, graph::Input input, Graph& graph) {
  const std::string& name = declared.name;
  const bool has_strings = declared.element_type == string_type;
  if (has_strings) code_of("");
  const auto add_part = [&](const std::string& part, DType dtype, Shape shape) {
    graph.inputs.push_back({{.shape = std::move(shape), .dtype = dtype, .name = part}});
  };
  const auto size = [&](const char* what) { return Dim(fmt::format("{}.{}", name, what)); };
  Edge::Type type{.has_strings = has_strings};
  if (declared.structure == "tensor") {
    graph.inputs.push_back(std::move(input));
  } else if (declared.structure == "seq(tensor)") {
    const Strings parts = Edge::Type{Kind::sequence}.parts(name);
    add_part(parts[0], input.desc.dtype, {size("elements")});
    add_part(parts[1], DType::int64,
             {size("length"), input.has_shape ? Dim(input.desc.shape.size()) : size("rank")});
    graph.operators.push_back(node(name, "tensorkiln", "SequenceFromTensors", parts, {name}));
    type.kind = Kind::sequence;
  } else if (declared.structure == "map(tensor)") {
    type.kind = Kind::map;
    type.has_string_keys = declared.key_type == string_type;
    code_of("");
    add_part(type.parts(name)[0], DType::int64, {size("length")});
    add_part(type.parts(name)[1], input.desc.dtype, {size("length")});
  } else {
    graph.operators.push_back(node(name, "", "an input of the type " + type_text(declared), {}, {name}));
    return;
  }
  edge_.types[name] = type;
}

void Flattening::finish(Graph& graph, std::span<const ValueInfo> outputs) {
  if (!edge_.strings.empty() || needs_rewriting(graph)) {
    // Inside the graph, a sequence is a value like any other.
    Types types = edge_.types;
    for (auto& [name, type] : types) type.kind = type.kind == Kind::sequence ? Kind::tensor : type.kind;
    std::erase_if(types, [](const auto& entry) { return entry.second.is_plain(); });
    rewrite(graph, types);
    edge_.types.merge(types);
  }
  Strings flattened;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = graph.outputs[i];
    if (outputs[i].structure != "seq(tensor)") {
      flattened.push_back(name);
      continue;
    }
    Edge::Type& type = edge_.types[name];
    type.kind = Kind::sequence;
    Strings parts = type.parts(name);
    const auto is_part = [&](const graph::Input& input) { return input.desc.name == parts[0]; };
    if (std::ranges::count(flattened, parts[0]) == 0 && std::ranges::none_of(graph.inputs, is_part))
      graph.operators.push_back(node(name, "tensorkiln", "SequenceToTensors", {name}, parts));
    std::ranges::move(parts, std::back_inserter(flattened));
  }
  graph.outputs = std::move(flattened);
  if (!edge_.types.empty()) graph.metadata[Edge::metadata_key] = edge_.encode();
}

void Flattening::rewrite(Graph& graph, Types& types) {
  for (const auto& [name, constant] : graph.constants)
    set_type(types, name, {.has_strings = has_codes(constant)});
  for (const Operator* op : graph::topological_order(graph))
    rewrite(graph.operators[op - graph.operators.data()], types);
}

void Flattening::rewrite(Operator& op, Types& types) {
  const graph::Definition& definition = *op.definition;
  if (!definition.compute) return;
  bool has_map = false;
  for (std::size_t i = 0; i < op.inputs.size(); ++i)
    has_map = has_map || type_of(types, op.inputs, i).kind != Kind::tensor;
  if (definition.domain == ml_domain && definition.type != "ArrayFeatureExtractor"
          ? rewrite_ml(op, types)
          : rewrite_standard(op, types))
    return;
  op.definition = ops::registry().find(
      definition.domain, fmt::format("{} with {}", definition.type, has_map ? "such maps" : "such strings"),
      op.version);
}

bool Flattening::rewrite_standard(Operator& op, Types& types) {
  const std::string type = op.definition->type;
  const Edge::Type first = type_of(types, op.inputs, 0);
  const auto give = [&](const Edge::Type& result) {
    for (const TensorDesc& output : op.outputs) set_type(types, output.name, result);
    return true;
  };
  if (type == "Constant") {
    return give({.has_strings = has_codes(op, "value") || encode(op, "value_string", "value_int") ||
                                encode(op, "value_strings", "value_ints")});
  }
  if (type == "Identity" && first.kind != Kind::map) return give(first);
  if (type == "SequenceToTensors" || type == "SequenceFromTensors") return true;
  if (type == "TfIdfVectorizer")
    return first.has_strings == encode(op, "pool_strings", "pool_int64s") && give({});
  if (const auto to = op.attributes.find("to");
      type == "Cast" && to != op.attributes.end() && first.has_strings) {
    const auto* const code = to->second.get_if<std::int64_t>();
    if (code == nullptr || *code != string_type || first.kind != Kind::tensor) return false;
    to->second = ops::onnx_code_of(DType::int64);
    return give(first);
  }
  if (std::ranges::none_of(op.inputs, [&](const TensorDesc& input) { return types.contains(input.name); }))
    return give({}) && rewrite_bodies(op, types);
  const auto* const mover = std::ranges::find(movers, type, &Mover::type);
  return mover != movers.end() && op.definition->source == graph::Definition::Source::built_in &&
         move_types(*mover, op, types);
}

bool Flattening::rewrite_bodies(Operator& op, Types& types) {
  std::optional<std::vector<bool>> agreed;
  for (auto& [name, attribute] : op.attributes) {
    const auto* const given = attribute.get_if<std::shared_ptr<const Graph>>();
    if (given == nullptr) continue;
    auto body = std::make_shared<Graph>(**given);
    Types inner = types;
    for (const graph::Input& input : body->inputs) inner.erase(input.desc.name);
    rewrite(*body, inner);
    std::vector<bool> has_strings;
    for (const std::string& output : body->outputs) {
      // A branch may give strings, which the other must too.
      has_strings.push_back(inner.contains(output));
      if (has_strings.back() && (op.definition->type != "If" || inner[output].kind != Kind::tensor))
        return false;
    }
    if (op.definition->type == "If" && agreed && agreed->size() == has_strings.size() &&
        agreed != has_strings)
      return false;
    agreed = std::move(has_strings);
    attribute = std::shared_ptr<const Graph>(std::move(body));
  }
  for (std::size_t i = 0; agreed && i < std::min(agreed->size(), op.outputs.size()); ++i)
    set_type(types, op.outputs[i].name, {.has_strings = (*agreed)[i]});
  return true;
}

bool Flattening::rewrite_encoder(Operator& op, bool takes_strings, Edge::Type& result) {
  Attributes& attributes = op.attributes;
  if (op.definition->type == "CategoryMapper" || op.version < 2) {
    if (const auto classes = attributes.find("classes_strings"); classes != attributes.end()) {
      Integers positions(attribute_as<Strings>(classes->second, classes->first).size());
      std::iota(positions.begin(), positions.end(), 0);
      attributes["cats_int64s"] = std::move(positions);
      rename(attributes, "classes_strings", "cats_strings");
    }
    rename(attributes, "cats_strings", takes_strings ? "keys_strings" : "values_strings");
    rename(attributes, "cats_int64s", takes_strings ? "values_int64s" : "keys_int64s");
  }
  result.has_strings = has_codes(op, "values_tensor") || encode(op, "values_strings", "values_int64s");
  if (result.has_strings) {
    attributes.try_emplace("default_string", "_Unused");
    encode(op, "default_string", "default_int64");
  }
  attributes.erase("default_string");
  return takes_strings == (has_codes(op, "keys_tensor") || encode(op, "keys_strings", "keys_int64s")) &&
         (!attributes.contains("default_tensor") || has_codes(op, "default_tensor") == result.has_strings);
}

bool Flattening::rewrite_ml(Operator& op, Types& types) {
  const std::string& type = op.definition->type;
  const Edge::Type input = type_of(types, op.inputs, 0);
  const bool takes_map = type == "DictVectorizer" || type == "CastMap";
  if (input.kind != (takes_map ? Kind::map : Kind::tensor) || op.outputs.empty()) return false;
  if (takes_map) {
    const Strings parts = input.parts(op.inputs[0].name);
    op.inputs = {{.name = parts[0]}, {.name = parts[1]}};
  }
  Edge::Type result;
  bool fits =
      std::ranges::none_of(op.inputs, [&](const TensorDesc& value) { return types.contains(value.name); });
  if (type == "LabelEncoder" || type == "CategoryMapper") {
    fits = rewrite_encoder(op, input.has_strings, result);
  } else if (type == "OneHotEncoder") {
    fits = input.has_strings == encode(op, "cats_strings", "cats_int64s");
  } else if (type == "DictVectorizer") {
    fits = input.has_string_keys == encode(op, "string_vocabulary", "int64_vocabulary");
    result.has_strings = input.has_strings;
  } else if (type == "CastMap") {
    const auto to = op.attributes.find("cast_to");
    result.has_strings =
        to != op.attributes.end() && attribute_as<std::string>(to->second, to->first) == "TO_STRING";
    if (result.has_strings) to->second = "TO_INT64";
    fits = result.has_strings == input.has_strings && !input.has_string_keys;
  } else if (type == "ZipMap") {
    result = {.kind = Kind::rows, .has_string_keys = encode(op, "classlabels_strings", "classlabels_int64s")};
    result.keys = attribute_as<Integers>(
        op.attributes.try_emplace("classlabels_int64s", Integers()).first->second, "classlabels_int64s");
  } else {
    result.has_strings = encode(op, "classlabels_strings",
                                type == "TreeEnsembleClassifier" ? "classlabels_int64s" : "classlabels_ints");
  }
  for (const TensorDesc& output : op.outputs) set_type(types, output.name, std::exchange(result, {}));
  return fits;
}

}  // namespace tensorkiln::onnx
