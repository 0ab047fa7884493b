#include "base/file_kinds.h"

#include <algorithm>
#include <array>

namespace tensorkiln {
namespace {

using namespace std::string_view_literals;

struct Kind {
  std::size_t offset;
  std::string_view signature, description;
};

constexpr std::string_view pickle =
    "a Python pickle, such as a PyTorch checkpoint (export the model with torch.onnx.export)";

constexpr auto kinds = std::to_array<Kind>({
    {0, kiln_signature, "a .kiln file, which may hold code (if you trust it, name it .kiln or use load)"},
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint (export the model with torch.onnx.export)"},
    {0, "\x80\2", pickle},
    {0, "\x80\3", pickle},
    {0, "\x80\4", pickle},
    {0, "\x80\5", pickle},
    {0, "\x1F\x8B", "a gzip archive (unpack it first)"},
    {0, "\x28\xB5\x2F\xFD", "a Zstandard archive (unpack it first)"},
    {0, "\3757zXZ", "an xz archive (unpack it first)"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "GGUF", "a GGUF file"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "a model in ONNX Runtime's own format"},
    {257, "ustar", "a tar archive (unpack it first)"},
});

/// The 64-bit length of a header, and then that JSON object. The length may start like any other file.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() >= 10 && bytes.substr(4, 5) == "\0\0\0\0{"sv &&
         "\"} \n\r\t"sv.find(bytes[9]) != bytes.npos;
}

}  // namespace

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

std::string_view recognise_file(std::string_view bytes) {
  if (is_safetensors(bytes)) return "a safetensors file, which has weights but no graph";
  if (is_lfs_pointer(bytes)) return "a Git LFS pointer (fetch the real file with 'git lfs pull')";
  for (const auto& [offset, signature, description] : kinds) {
    if (bytes.size() > offset && bytes.substr(offset).starts_with(signature)) return description;
  }
  const std::string_view head = bytes.substr(0, 1024);
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  if (head.empty() || std::ranges::any_of(head, is_control)) return "";
  const bool is_page = head.find("html") != head.npos || head.find("HTML") != head.npos;
  return is_page ? "an HTML page (a download may have saved a web page in its place)" : "text";
}

}  // namespace tensorkiln
