#include "formats/kiln/kiln.h"

#include <limits>

#include "base/error.h"
#include "formats/kiln/manifest.h"
#include "ops/registry.h"

namespace tensorkiln::api {
namespace {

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

}  // namespace

std::vector<runtime::Section> graph_sections(const graph::Graph& graph, const graph::ValueDescs& descs) {
  runtime::Section weights(runtime::weights_section);
  std::string manifest =
      graph::manifest::write(graph, descs, [&](Bytes bytes) { return weights.append(std::move(bytes)); });
  if (manifest.size() > largest_manifest) {
    fail(ErrorKind::unsupported, "cannot save a graph that takes {} bytes without its weights, over 2 GiB",
         manifest.size());
  }
  return {{runtime::manifest_section, std::move(manifest)}, std::move(weights)};
}

graph::Graph graph_in(const runtime::Sections& sections) {
  const auto manifest = sections.find(runtime::manifest_section);
  const auto weights = sections.find(runtime::weights_section);
  if (manifest == sections.end()) fail(ErrorKind::value, "it has no manifest");
  if (manifest->second.view.size() > largest_manifest)
    fail(ErrorKind::value, "its manifest is larger than 2 GiB");
  const auto find = [](const auto&... key) { return find_definition(key...); };
  return graph::manifest::read(manifest->second.view, weights != sections.end() ? weights->second : Bytes(),
                               find);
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

}  // namespace tensorkiln::api
