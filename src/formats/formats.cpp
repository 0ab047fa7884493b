#include "formats/formats.h"

#include "base/error.h"
#include "formats/kiln/kiln.h"
#include "formats/onnx/import.h"

namespace tensorkiln {

graph::Graph read_model_file(const std::filesystem::path& path, std::vector<std::string>* weight_files,
                             const onnx::Overrides& overrides) {
  if (!kiln::is_kiln(path)) return onnx::import_file(path.string(), weight_files, overrides);
  if (!overrides.initializers.empty())
    fail(ErrorKind::unsupported, "initializers can be added only to an ONNX model");
  return kiln::load_graph(path);
}

}  // namespace tensorkiln
