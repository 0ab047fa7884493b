#include "formats/onnx/exposed_values.h"

#include <protozero/pbf_writer.hpp>
#include <set>

#include "base/error.h"
#include "base/protobuf.h"
#include "formats/onnx/value_info.h"
#include "os/mapped_files.h"

namespace tensorkiln::onnx {
namespace {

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
