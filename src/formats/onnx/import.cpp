#include "formats/onnx/import.h"

#include <protozero/pbf_writer.hpp>
#include <set>

#include "base/edge.h"
#include "base/error.h"
#include "base/file_kinds.h"
#include "base/protobuf.h"
#include "base/text.h"
#include "formats/onnx/graph_proto.h"
#include "formats/onnx/signature.h"
#include "os/mapped_files.h"

namespace tensorkiln::onnx {
namespace {

/// Protobuf's lengths have 32 bits.
constexpr std::size_t largest_model = 0xFFFF'FFFF;

/// A model starts with its IR version: field 1, a small integer.
bool starts_like_a_model(std::string_view bytes) {
  return bytes[0] == '\x08' && (bytes.size() == 1 || (bytes[1] > 0 && bytes[1] < 64));
}

[[noreturn]] void refuse(const std::string& subject, std::string_view bytes, std::string_view fault) {
  const std::string_view what = recognise_file(bytes);
  if (what.empty() && starts_like_a_model(bytes)) {
    fail(ErrorKind::value, "{} is cut off or damaged: {}; expected a complete ONNX model", subject, fault);
  }
  fail(ErrorKind::value, "{} is not an ONNX model{}{}; expected an ONNX model in binary form", subject,
       what.empty() ? "" : ": it is ", what);
}

graph::Graph read_model(const Bytes& bytes, WeightFiles& files, const std::string& subject,
                        const Overrides& overrides) {
  Model model{.owner = bytes.owner, .overrides = overrides};
  std::map<std::string, std::string> metadata;
  for (Fields fields(bytes.view); fields.next();) {
    switch (fields.key()) {
      case wire::varint(1): model.ir_version = fields.integer(); break;
      case wire::bytes(7): model.graph.push_back(fields.bytes()); break;
      case wire::bytes(8): read_opset(fields.bytes(), model.opsets); break;
      case wire::bytes(14): read_entry(fields.bytes(), metadata); break;
      case wire::bytes(25): model.functions.push_back(fields.bytes()); break;
      default: break;
    }
  }
  if (model.graph.empty()) refuse(subject, bytes.view, "it has no graph");
  if (model.opsets.empty()) {
    // Opsets came with version 3. They follow the graph in the file.
    if (model.ir_version < 1 || model.ir_version >= 3) refuse(subject, bytes.view, "it names no opset");
    model.opsets[""] = 1;
  }
  try {
    graph::Graph graph = read_graph(model, files);
    metadata.erase(Edge::metadata_key);
    for (const auto& [key, value] : metadata) graph.metadata.emplace(valid_utf8(key), valid_utf8(value));
    return graph;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", subject, error.what());
  }
}

graph::Graph import_model(const Bytes& bytes, const std::string& path, const Overrides& overrides,
                          std::vector<std::string>* weight_files = nullptr) {
  const std::string subject = path.empty() ? "the model's data" : fmt::format("'{}'", path);
  if (bytes.view.empty()) fail(ErrorKind::value, "{} is empty; expected an ONNX model", subject);
  if (bytes.view.size() > largest_model) {
    refuse(subject, bytes.view, "it is larger than a protobuf message can be, so weights must be external");
  }
  try {
    WeightFiles files(path);
    graph::Graph graph = read_model(bytes, files, subject, overrides);
    if (weight_files != nullptr) *weight_files = files.paths();
    return graph;
  } catch (const protozero::end_of_buffer_exception&) {
    refuse(subject, bytes.view, fmt::format("a field runs past the end of its {} bytes", bytes.view.size()));
  } catch (const protozero::exception&) {
    refuse(subject, bytes.view, "a field is malformed");
  }
}

constexpr std::uint32_t model_graph = 7, graph_node = 1, graph_output = 12, node_output = 2, value_name = 1;

std::set<std::string_view> hidden_values(std::string_view model) {
  std::set<std::string_view> names;
  const MessageParts graph = fields_with_tag({model}, model_graph);
  for (const std::string_view node : fields_with_tag(graph, graph_node)) {
    for (const std::string_view name : fields_with_tag({node}, node_output)) names.insert(name);
  }
  for (const std::string_view output : fields_with_tag(graph, graph_output))
    names.erase(read_value_name(output));
  names.erase("");
  return names;
}

}  // namespace

graph::Graph import_file(const std::string& path, std::vector<std::string>* weight_files,
                         const Overrides& overrides) {
  return import_model(map_file(path, "an ONNX model file"), path, overrides, weight_files);
}

graph::Graph import_bytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                          const Overrides& overrides) {
  return import_model({{reinterpret_cast<const char*>(bytes.data()), bytes.size()}, std::move(owner)}, "",
                      overrides);
}

std::string with_every_value_exposed(const std::string& path) {
  const Bytes file = map_file(path, "an ONNX model file");
  std::string model(file.view);
  try {
    // Protobuf merges a message that occurs twice, so a second graph with only outputs adds to the first.
    protozero::pbf_writer root(model);
    protozero::pbf_writer graph(root, model_graph);
    for (const std::string_view name : hidden_values(file.view))
      protozero::pbf_writer(graph, graph_output).add_string(value_name, name.data(), name.size());
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "'{}' is damaged; expected an ONNX model", path);
  }
  return model;
}

}  // namespace tensorkiln::onnx
