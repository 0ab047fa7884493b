#include "api/kiln.h"

#include <array>
#include <limits>

#include "core/error.h"
#include "graph/manifest/manifest.h"
#include "ops/registry.h"
#include "runtime/container.h"

namespace tensorkiln::api {
namespace {

constexpr const char *manifest_section = "manifest", *weights_section = "weights";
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

void save_graph(const graph::Graph& graph, const graph::ValueDescs& descs,
                const std::filesystem::path& path) {
  std::array sections = {runtime::Section(manifest_section), runtime::Section(weights_section)};
  const std::string manifest =
      graph::manifest::write(graph, descs, [&](Bytes bytes) { return sections[1].append(std::move(bytes)); });
  if (manifest.size() > largest_manifest) {
    fail(ErrorKind::unsupported,
         "cannot write '{}': without its weights the graph takes {} bytes, over 2 GiB", path.string(),
         manifest.size());
  }
  sections[0].append({manifest});
  runtime::write_container(path, sections);
}

graph::Graph load_graph(const std::filesystem::path& path) {
  return load_graph(map_file(path.string(), "a .kiln file"), fmt::format("'{}'", path.string()));
}

bool is_kiln(const std::filesystem::path& path) {
  return path.extension() == ".kiln" ||
         runtime::starts_like_a_container(map_file(path.string(), "an ONNX model file").view);
}

graph::Graph load_graph(const Bytes& file, const std::string& subject) {
  auto sections = runtime::read_container(file, subject);
  try {
    if (!sections.contains(manifest_section)) fail(ErrorKind::value, "it has no manifest");
    const std::string_view manifest = sections[manifest_section].view;
    if (manifest.size() > largest_manifest) fail(ErrorKind::value, "its manifest is larger than 2 GiB");
    const auto find = [](const auto&... key) { return find_definition(key...); };
    return graph::manifest::read(manifest, sections[weights_section], find);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", subject, error.what());
  }
}

}  // namespace tensorkiln::api
