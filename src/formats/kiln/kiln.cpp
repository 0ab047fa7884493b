#include "formats/kiln/kiln.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "formats/kiln/capture.h"
#include "formats/kiln/functions.h"
#include "formats/kiln/values.h"
#include "lower/inputs.h"
#include "ops/registry.h"

namespace tensorkiln::kiln {
namespace {

using graph::Input, graph::Port, graph::ValueDescs;
using protozero::pbf_writer;

/// Protobuf's own limit.
constexpr std::size_t largest_manifest = std::numeric_limits<std::int32_t>::max();

std::shared_ptr<const graph::Definition> find_definition(const std::string& domain, const std::string& type,
                                                         int version) {
  if (domain.empty() && version > ops::newest_opset) {
    fail(ErrorKind::unsupported, "it uses ONNX opset {}, and the newest that is supported is {}", version,
         ops::newest_opset);
  }
  return ops::registry().find(domain, type, version);
}

void check_depth(int depth) {
  if (depth > deepest_nesting) fail(ErrorKind::value, "graphs are nested more than {} deep", deepest_nesting);
}

/// A port's name, with `parse_ports`' mark for its kind.
std::string spell(const Port& port) {
  return port.name + (port.kind == Port::Kind::optional ? "?" : port.kind == Port::Kind::dynamic ? "*" : "");
}

class Writer {
 public:
  Writer(const Graph& graph, const ValueDescs& descs, runtime::Section& weights)
      : descs_(descs), weights_(weights), captured_(capture_expressions(graph)) {}

  std::string write_graph(const Graph& graph, int depth) {
    check_depth(depth);
    return make_message([&](pbf_writer& out) {
      out.add_string(1, graph.name);
      for (const Operator& op : graph.operators) out.add_message(2, write_node(op, depth));
      for (const Input& input : graph.inputs) out.add_message(3, write_input(input));
      for (const std::string& name : graph.outputs) out.add_string(4, name);
      for (const auto& [name, tensor] : graph.constants)
        out.add_message(5, write_constant(tensor, weights_, name));
      for (const auto& entry : graph.metadata) {
        out.add_message(6, make_message([&](pbf_writer& pair) {
                          pair.add_string(1, entry.first);
                          pair.add_string(2, entry.second);
                        }));
      }
    });
  }

 private:
  std::string write_input(const Input& input) {
    return make_message([&](pbf_writer& out) {
      out.add_message(1, write_desc(input.desc));
      if (!input.has_shape) out.add_bool(2, true);
      if (input.default_value.defined()) out.add_message(3, write_constant(input.default_value, weights_));
    });
  }

  /// With neither an inferred type nor a hint it has only its name, and so cannot pass for a float32 scalar.
  std::string write_port(const TensorDesc& port, int depth) const {
    if (const auto found = descs_.find(port.name); depth == 0 && found != descs_.end())
      return write_desc(found->second);
    if (port != TensorDesc{.name = port.name}) return write_desc(port);
    return make_message([&](pbf_writer& out) { out.add_string(1, port.name); });
  }

  std::string write_node(const Operator& op, int depth) {
    return make_message([&](pbf_writer& out) {
      out.add_string(1, op.name);
      out.add_string(2, op.definition->type);
      if (!op.definition->domain.empty()) out.add_string(3, op.definition->domain);
      out.add_int32(4, op.version);
      for (const TensorDesc& port : op.inputs) out.add_message(5, write_port(port, depth));
      for (const TensorDesc& port : op.outputs) out.add_message(6, write_port(port, depth));
      const auto write_body = [&](const Graph& body) { return write_graph(body, depth + 1); };
      for (const auto& [name, value] : op.attributes)
        out.add_message(7, write_attribute(name, value, weights_, write_body));
      if (const auto cases = captured_.find(&op); cases != captured_.end()) {
        out.add_message(8, write_expression(*op.definition, cases->second));
      }
    });
  }

  std::string write_expression(const Definition& definition, const Cases& cases) {
    return make_message([&](pbf_writer& out) {
      for (const Port& port : definition.inputs) out.add_string(1, spell(port));
      for (const Port& port : definition.outputs) out.add_string(2, spell(port));
      for (const auto& function : cases) out.add_message(3, write_function(*function, weights_));
    });
  }

  const ValueDescs& descs_;
  runtime::Section& weights_;
  Captured captured_;
};

void append_port(std::string_view text, std::vector<Port>& ports) {
  const bool optional = text.ends_with('?'), dynamic = text.ends_with('*');
  if (!ports.empty() && ports.back().kind == Port::Kind::dynamic) {
    fail(ErrorKind::value, "the port '{}' follows a dynamic one", text);
  }
  ports.push_back({std::string(text.substr(0, text.size() - (optional || dynamic ? 1 : 0))),
                   optional  ? Port::Kind::optional
                   : dynamic ? Port::Kind::dynamic
                             : Port::Kind::required});
}

void check_input(const Input& input) {
  const TensorDesc& desc = input.desc;
  if (desc.name.empty()) fail(ErrorKind::value, "an input has no name");
  for (const Dim& size : desc.shape) {
    const Atom* atom = as_atom(size);
    if (size.is_constant() || (atom != nullptr && atom->kind == AtomKind::size)) continue;
    fail(ErrorKind::value, "the input '{}' is {}; each dimension must be an integer or one name", desc.name,
         desc.str());
  }
  if (!input.default_value.defined()) return;
  if (input.default_value.dtype() != desc.dtype ||
      (input.has_shape && !graph::allows(desc.shape, input.default_value))) {
    fail(ErrorKind::value, "the input '{}' is {}, but its default is {}", desc.name, desc.str(),
         input.default_value.desc().str());
  }
}

class Reader {
 public:
  explicit Reader(const Bytes& weights)
      : constants_(weights, ConstantReader::Elements::shared),
        expression_constants_(weights, ConstantReader::Elements::copied) {}

  Graph read_graph(std::string_view message, int depth) {
    check_depth(depth);
    Graph graph;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: graph.name = fields.bytes(); break;
        case 2: graph.operators.push_back(read_node(fields.bytes(), depth)); break;
        case 3: graph.inputs.push_back(read_input(fields.bytes())); break;
        case 4: graph.outputs.emplace_back(fields.bytes()); break;
        case 5:
          if (const auto [entry, added] = graph.constants.insert(constants_.read(fields.bytes())); !added) {
            fail(ErrorKind::value, "the constant '{}' is defined twice", entry->first);
          }
          break;
        case 6: read_entry(fields.bytes(), graph.metadata); break;
        default: break;
      }
    }
    return graph;
  }

 private:
  Input read_input(std::string_view message) {
    Input input;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) input.desc = read_desc(fields.bytes());
      if (fields.tag() == 2) input.has_shape = fields.integer() == 0;
      if (fields.tag() == 3) input.default_value = constants_.read(fields.bytes()).second;
    }
    check_input(input);
    return input;
  }

  Operator read_node(std::string_view message, int depth) {
    Operator op;
    Definition named;
    std::optional<std::string_view> expression;
    const auto read_body = [&](std::string_view body) { return read_graph(body, depth + 1); };
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: op.name = fields.bytes(); break;
        case 2: named.type = fields.bytes(); break;
        case 3: named.domain = fields.bytes(); break;
        case 4:
          op.version = static_cast<int>(
              std::clamp<std::int64_t>(fields.integer(), 0, std::numeric_limits<int>::max()));
          break;
        case 5: op.inputs.push_back(read_desc(fields.bytes())); break;
        case 6: op.outputs.push_back(read_desc(fields.bytes())); break;
        case 7: read_attribute(fields.bytes(), constants_, read_body, op.attributes); break;
        case 8: expression = fields.bytes(); break;
        default: break;
      }
    }
    try {
      op.definition = expression ? read_expression(*expression, std::move(named), op.attributes)
                                 : find_definition(named.domain, named.type, op.version);
    } catch (const Error& error) {
      fail(error.kind(), "{} (node '{}')", error.what(), op.name);
    }
    return op;
  }

  std::shared_ptr<const Definition> read_expression(std::string_view message, Definition named,
                                                    const Attributes& attributes) {
    Cases cases;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) append_port(fields.bytes(), named.inputs);
      if (fields.tag() == 2) append_port(fields.bytes(), named.outputs);
      if (fields.tag() == 3) {
        cases.push_back(
            std::make_shared<const expr::Function>(read_function(fields.bytes(), expression_constants_)));
      }
    }
    if (cases.empty()) fail(ErrorKind::value, "its expression is empty");
    return define_by_cases(std::move(named), attributes, std::move(cases));
  }

  ConstantReader constants_;
  /// A definition hides its tensors, so whoever lets go of the file could not copy them later.
  ConstantReader expression_constants_;
};

}  // namespace

std::vector<runtime::Section> graph_sections(const graph::Graph& graph, const graph::ValueDescs& descs) {
  runtime::Section weights(runtime::weights_section);
  std::string manifest = Writer(graph, descs, weights).write_graph(graph, 0);
  if (manifest.size() > largest_manifest) {
    fail(ErrorKind::unsupported, "cannot save a graph that takes {} bytes without its weights, over 2 GiB",
         manifest.size());
  }
  return {runtime::Section(runtime::manifest_section, std::move(manifest)), std::move(weights)};
}

graph::Graph graph_in(const runtime::Sections& sections) {
  const auto manifest = sections.find(runtime::manifest_section);
  const auto weights = sections.find(runtime::weights_section);
  if (manifest == sections.end()) fail(ErrorKind::value, "it has no manifest");
  if (manifest->second.view.size() > largest_manifest)
    fail(ErrorKind::value, "its manifest is larger than 2 GiB");
  try {
    return Reader(weights != sections.end() ? weights->second : Bytes()).read_graph(manifest->second.view, 0);
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "its manifest is not a well-formed protobuf message");
  }
}

void save_graph(const graph::Graph& graph, const graph::ValueDescs& descs,
                const std::filesystem::path& path) {
  runtime::write_container(path, graph_sections(graph, descs));
}

graph::Graph load_graph(const std::filesystem::path& path) {
  return load_graph(map_file(path.string(), "a .kiln file"), fmt::format("'{}'", path.string()));
}

bool is_kiln(const std::filesystem::path& path) { return path.extension() == ".kiln"; }

graph::Graph load_graph(const Bytes& file, const std::string& subject) {
  const runtime::Sections sections = runtime::read_container(file, subject);
  try {
    return graph_in(sections);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", subject, error.what());
  }
}

}  // namespace tensorkiln::kiln
