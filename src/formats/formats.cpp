#include "formats/formats.h"

#include "formats/kiln/kiln.h"
#include "formats/onnx/import.h"

namespace tensorkiln {

graph::Graph read_model_file(const std::filesystem::path& path, std::vector<std::string>* weight_files) {
  if (kiln::is_kiln(path)) return kiln::load_graph(path);
  return onnx::import_file(path.string(), weight_files);
}

}  // namespace tensorkiln
