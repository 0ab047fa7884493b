#include "onnx/import.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/protobuf.h"
#include "core/utf8.h"
#include "onnx/graph_proto.h"

namespace tensorkiln::onnx {
namespace {

using namespace std::string_view_literals;

/// Protobuf's lengths have 32 bits.
constexpr std::size_t largest_model = 0xFFFF'FFFF;

/// What bytes that are not a model look like, to say so. Empty if they look like nothing known.
std::string_view recognise(std::string_view bytes) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> signatures = {{
      {"version https://git-lfs", "a Git LFS pointer (fetch the real file with 'git lfs pull')"},
      {"PK\3\4", "a zip archive, such as a PyTorch checkpoint (export the model with torch.onnx.export)"},
      {"\x80\2", "a Python pickle, such as a PyTorch checkpoint (export the model with torch.onnx.export)"},
      {"\x80\4", "a Python pickle"},
      {"\x1F\x8B", "a gzip archive (unpack it first)"},
      {"\x89HDF", "an HDF5 file, such as a Keras model"},
      {"\x93NUMPY", "a NumPy array"},
      {"GGUF", "a GGUF file"},
  }};
  for (const auto& [signature, what] : signatures) {
    if (bytes.starts_with(signature)) return what;
  }
  if (bytes.size() > 10 && bytes.substr(4, 4) == "TFL3") return "a TensorFlow Lite model";
  if (bytes.size() > 10 && bytes.substr(4, 4) == "ORTM") return "a model in ONNX Runtime's own format";
  if (bytes.size() > 10 && bytes.substr(5, 5) == "\0\0\0{\""sv)
    return "a safetensors file, which has weights but no graph";
  const std::string_view head = bytes.substr(0, 256);
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  if (std::ranges::any_of(head, is_control)) return "";
  const bool is_page = head.find("html") != head.npos || head.find("HTML") != head.npos;
  return is_page ? "an HTML page (a download may have saved a web page in its place)" : "text";
}

/// A model starts with its IR version: field 1, a small integer.
bool starts_like_a_model(std::string_view bytes) {
  return bytes[0] == '\x08' && (bytes.size() == 1 || (bytes[1] > 0 && bytes[1] < 64));
}

[[noreturn]] void refuse(const std::string& subject, std::string_view bytes, std::string_view fault) {
  if (starts_like_a_model(bytes)) {
    fail(ErrorKind::value, "{} is cut off or damaged: {}; expected a complete ONNX model", subject, fault);
  }
  const std::string_view what = recognise(bytes);
  fail(ErrorKind::value, "{} is not an ONNX model{}{}; expected an ONNX model in binary form", subject,
       what.empty() ? "" : ": it is ", what);
}

graph::Graph read_model(const Bytes& bytes, WeightFiles& files, const std::string& subject) {
  Model model{.owner = bytes.owner};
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
    for (const auto& [key, value] : metadata) graph.metadata.emplace(valid_utf8(key), valid_utf8(value));
    return graph;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", subject, error.what());
  }
}

graph::Graph import_model(const Bytes& bytes, const std::string& path,
                          std::vector<std::string>* weight_files = nullptr) {
  const std::string subject = path.empty() ? "the model's data" : fmt::format("'{}'", path);
  if (bytes.view.empty()) fail(ErrorKind::value, "{} is empty; expected an ONNX model", subject);
  if (bytes.view.size() > largest_model) {
    refuse(subject, bytes.view, "it is larger than a protobuf message can be, so weights must be external");
  }
  try {
    WeightFiles files(path);
    graph::Graph graph = read_model(bytes, files, subject);
    if (weight_files != nullptr) *weight_files = files.paths();
    return graph;
  } catch (const protozero::end_of_buffer_exception&) {
    refuse(subject, bytes.view, fmt::format("a field runs past the end of its {} bytes", bytes.view.size()));
  } catch (const protozero::exception&) {
    refuse(subject, bytes.view, "a field is malformed");
  }
}

}  // namespace

graph::Graph import_file(const std::string& path, std::vector<std::string>* weight_files) {
  return import_model(map_file(path, "an ONNX model file"), path, weight_files);
}

graph::Graph import_bytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  return import_model({{reinterpret_cast<const char*>(bytes.data()), bytes.size()}, std::move(owner)}, "");
}

}  // namespace tensorkiln::onnx
