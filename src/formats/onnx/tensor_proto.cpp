#include "formats/onnx/tensor_proto.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <protozero/exception.hpp>
#include <vector>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/protobuf.h"
#include "base/text.h"
#include "expr/compute.h"
#include "ops/dtype_codes.h"
#include "symbolic/symbolic.h"
#include "tensor/packed_elements.h"

namespace tensorkiln::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// The folders that an external data file may resolve into, once links are followed. One that does not exist
/// is an empty path.
std::vector<fs::path> allowed_folders(const fs::path& model) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(model.parent_path() / ".", ignored);
  std::vector<fs::path> folders = {folder, fs::canonical(model, ignored).parent_path()};
  if (!fs::is_symlink(model, ignored)) return folders;
  // A Hugging Face snapshot links to its repository's blobs, each of which may link on to a store that all
  // repositories share.
  const fs::path blobs = fs::canonical((folder / fs::read_symlink(model, ignored)).parent_path(), ignored);
  const fs::path store = blobs.parent_path().parent_path() / "blobs";
  folders.push_back(blobs);
  if (fs::exists(store / ".huggingface-shared-blobs", ignored)) folders.push_back(store);
  return folders;
}

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian elements");

struct TensorFields {
  std::string name;
  std::vector<std::int64_t> shape;
  std::int32_t type = 0;
  std::optional<std::string_view> raw;
  // The typed fields. Only the one for the element type counts.
  std::vector<std::string_view> floats, doubles;      ///< Runs of elements.
  std::vector<std::int64_t> int32s, int64s, uint64s;  ///< `int32s` also has the bits of narrow floats.
  std::map<std::string, std::string> external;
  bool is_external = false, is_segment = false;
};

TensorFields read_fields(const MessageParts& message) {
  TensorFields tensor;
  for (Fields fields(message); fields.next();) {
    switch (fields.key()) {
      case wire::varint(1):
      case wire::bytes(1): fields.append_integers(tensor.shape); break;
      case wire::varint(2): tensor.type = fields.integer32(); break;
      case wire::bytes(3): tensor.is_segment = true; break;
      case wire::fixed32(4):
      case wire::bytes(4): tensor.floats.push_back(fields.fixed_values(sizeof(float))); break;
      case wire::varint(5):
      case wire::bytes(5): fields.append_integers(tensor.int32s); break;
      case wire::varint(7):
      case wire::bytes(7): fields.append_integers(tensor.int64s); break;
      case wire::bytes(8): tensor.name = fields.bytes(); break;
      case wire::bytes(9): tensor.raw = fields.bytes(); break;
      case wire::fixed64(10):
      case wire::bytes(10): tensor.doubles.push_back(fields.fixed_values(sizeof(double))); break;
      case wire::varint(11):
      case wire::bytes(11): fields.append_integers(tensor.uint64s); break;
      case wire::bytes(13): read_entry(fields.bytes(), tensor.external); break;
      case wire::varint(14):
        // A value that the enum lacks is an unknown field.
        if (fields.integer32() == 0 || fields.integer32() == 1) tensor.is_external = fields.integer32() == 1;
        break;
      default: break;
    }
  }
  return tensor;
}

std::size_t size_in_bytes(std::span<const std::int64_t> shape, DType dtype) {
  if (shape.size() > expr::max_rank) {
    fail(ErrorKind::value, "it has {} axes; the limit is {}", shape.size(), expr::max_rank);
  }
  std::int64_t size = itemsize(dtype);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(size, std::max<std::int64_t>(extent, 1), &size)) {
      fail(extent < 0 ? ErrorKind::value : ErrorKind::overflow, "its shape {} {}",
           to_string(Shape(shape.begin(), shape.end())), extent < 0 ? "has a negative size" : "overflows");
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : size;
}

Bytes external_bytes(const TensorFields& tensor, std::size_t needed, WeightFiles& files) {
  const auto number = [&](const char* key) -> std::size_t {
    const auto entry = tensor.external.find(key);
    if (entry == tensor.external.end()) return 0;
    const std::string& text = entry->second;
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      fail(ErrorKind::value, "its {} is '{}', expected a number of bytes", key, text);
    }
    return value;
  };
  const std::string location = tensor.external.contains("location") ? tensor.external.at("location") : "";
  const Bytes& file = files.open(location);
  // As in ONNX Runtime, a length of 0 is one that is not given.
  const std::size_t offset = number("offset"), length = number("length") != 0 ? number("length") : needed;
  if (offset > file.view.size() || length > file.view.size() - offset) {
    fail(ErrorKind::value, "it needs {} bytes at offset {} of '{}', which is cut off at {} bytes", length,
         offset, location, file.view.size());
  }
  return {file.view.substr(offset, length), file.owner};
}

/// The elements that are in typed fields, as they would be in `raw_data`.
Bytes typed_bytes(const TensorFields& tensor, DType dtype, const std::shared_ptr<const void>& owner) {
  const auto joined = std::make_shared<std::string>();
  if (dtype == DType::float32 || dtype == DType::float64 || is_complex(dtype)) {
    const auto& runs = dtype == DType::float32 || dtype == DType::complex64 ? tensor.floats : tensor.doubles;
    if (runs.size() == 1) return {runs[0], owner};
    for (const std::string_view run : runs) joined->append(run);
  } else {
    const auto& values = dtype == DType::int64                              ? tensor.int64s
                         : dtype == DType::uint32 || dtype == DType::uint64 ? tensor.uint64s
                                                                            : tensor.int32s;
    for (std::int64_t value : values) {
      if (dtype == DType::bool_) value = static_cast<std::int32_t>(value) != 0 ? 1 : 0;
      joined->append(reinterpret_cast<const char*>(&value), itemsize(dtype));
    }
  }
  return {*joined, joined};
}

Tensor make_tensor(const TensorFields& tensor, const std::shared_ptr<const void>& owner, WeightFiles& files) {
  const DType dtype = ops::dtype_from_onnx(tensor.type);
  // Sub-byte elements are bit-packed, except in a typed field when their width does not divide 8.
  const bool packed = bit_width(dtype) < 8 && (tensor.is_external || tensor.raw || 8 % bit_width(dtype) == 0);
  const std::size_t unpacked = size_in_bytes(tensor.shape, dtype),
                    needed = packed ? packed_size(unpacked, dtype) : unpacked;
  const Bytes bytes = tensor.is_external ? external_bytes(tensor, needed, files)
                      : tensor.raw       ? Bytes{*tensor.raw, owner}
                                         : typed_bytes(tensor, dtype, owner);
  if (bytes.view.size() != needed) {
    if (tensor.is_segment) fail(ErrorKind::unsupported, "it is stored in segments, which is not supported");
    fail(ErrorKind::value, "it has {} bytes of data, but {}{} needs {}", bytes.view.size(), short_name(dtype),
         to_string(Shape(tensor.shape.begin(), tensor.shape.end())), needed);
  }
  if (needed == 0) return empty(tensor.shape, dtype);
  if (packed) return unpack_elements(bytes.view, tensor.shape, dtype);
  const auto share = [&](DType as) {
    return from_blob(static_cast<const void*>(bytes.view.data()), tensor.shape, as,
                     [keep = bytes.owner](void*) {});
  };
  // Any byte but 0 is true in the file, but generated code relies on 1.
  const bool untidy =
      dtype == DType::bool_ && std::ranges::any_of(bytes.view, [](char c) { return (c & ~1) != 0; });
  return untidy ? share(DType::uint8).to(DType::bool_) : share(dtype);
}

/// A limit on decompression: a few bytes can describe a sparse tensor of any size.
constexpr std::int64_t most_dense_bytes = 1 << 30;

/// Scatters `values` into `dense`. Each index is a row-major offset, or a coordinate for each axis.
void fill(const Tensor& dense, const Tensor& values, const Tensor& indices, const std::string& name) {
  const std::int64_t total = dense.numel(), width = itemsize(values.dtype());
  const std::span extents = indices.ndim() == 1 ? std::span(&total, 1) : dense.shape();
  const Tensor aligned = indices.clone();
  const std::int64_t* index = aligned.data<const std::int64_t>();
  for (std::int64_t i = 0; i < values.numel(); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      if (*index < 0 || *index >= extent)
        fail(ErrorKind::value, "the sparse tensor '{}' has the index {} for a size of {}", name, *index,
             extent);
      position = position * extent + *index++;
    }
    std::memcpy(static_cast<char*>(dense.mutable_raw_data()) + position * width,
                static_cast<const char*>(values.raw_data()) + i * width, width);
  }
}

}  // namespace

const Bytes& WeightFiles::open(const std::string& location) {
  if (const auto known = opened_.find(location); known != opened_.end()) return known->second;
  if (model_path_.empty()) {
    fail(ErrorKind::value, "its weights are in the separate file '{}'; give the model's path, not its bytes",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path file = fs::path(model_path_).parent_path() / relative;
  std::error_code missing;
  const fs::path target = fs::canonical(file, missing);
  const bool stays =
      missing || std::ranges::any_of(allowed_folders(model_path_),
                                     [&](const fs::path& folder) { return is_inside(target, folder); });
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." || !stays) {
    fail(ErrorKind::value, "the location of its weights, '{}', is not inside the model's folder", location);
  }
  Bytes bytes = map_file(file.string(), "a file of the model's weights");
  // Raw weights have no magic number, so only a Git LFS pointer can be recognised safely. Without this check,
  // a small tensor would be read from its text.
  if (is_lfs_pointer(bytes.view))
    fail(ErrorKind::value, "the file of its weights, '{}', is {}", location, recognise_file(bytes.view));
  return opened_[location] = std::move(bytes);
}

std::vector<std::string> WeightFiles::paths() const {
  std::vector<std::string> paths;
  paths.reserve(opened_.size());
  for (const auto& file : opened_) paths.push_back(fs::path(model_path_).parent_path() / file.first);
  return paths;
}

NamedTensor read_tensor(const MessageParts& message, const std::shared_ptr<const void>& owner,
                        WeightFiles& files) {
  const TensorFields tensor = read_fields(message);
  try {
    return {tensor.name, make_tensor(tensor, owner, files)};
  } catch (const Error& error) {
    fail(error.kind(), "tensor '{}': {}", tensor.name, error.what());
  }
}

TensorDesc read_tensor_type(const MessageParts& message) {
  const TensorFields tensor = read_fields(message);
  return {.shape = {tensor.shape.begin(), tensor.shape.end()}, .dtype = ops::dtype_from_onnx(tensor.type)};
}

std::int32_t element_type(const MessageParts& message) {
  std::int32_t type = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::varint(2)) type = fields.integer32();
  }
  return type;
}

std::string_view tensor_name(const MessageParts& message) { return string_field(message, 8); }

std::optional<StringTensor> read_strings(const MessageParts& message) {
  if (element_type(message) != string_type) return std::nullopt;
  const MessageParts elements = fields_with_tag(message, 6);
  return StringTensor{{elements.begin(), elements.end()}, read_fields(message).shape};
}

NamedTensor SparseReader::read(const MessageParts& message, const std::shared_ptr<const void>& owner,
                               WeightFiles& files) {
  const MessageParts given_values = fields_with_tag(message, 1), given_indices = fields_with_tag(message, 2);
  const auto [name, values] = given_values.empty() ? NamedTensor() : read_tensor(given_values, owner, files);
  const Tensor indices =
      given_indices.empty() ? empty({0}, DType::int64) : read_tensor(given_indices, owner, files).tensor;
  std::vector<std::int64_t> shape;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::varint(3) || fields.key() == wire::bytes(3)) fields.append_integers(shape);
  }
  const bool by_axis = indices.ndim() == 2 && indices.size(1) == std::ssize(shape);
  if (!values.defined() || values.ndim() != 1 || indices.dtype() != DType::int64 ||
      (indices.ndim() != 1 && !by_axis) || indices.size(0) != values.numel()) {
    fail(ErrorKind::value, "the sparse tensor '{}' must have a list of values, and an int64 index for each",
         name);
  }
  std::int64_t bytes = itemsize(values.dtype());
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::value, "the sparse tensor '{}' has the size {}", name, size);
    bytes = std::min(bytes * std::min(size, most_dense_bytes + 1), most_dense_bytes + 1);
  }
  bytes_made_ += bytes;
  if (bytes_made_ > most_dense_bytes) {
    fail(ErrorKind::unsupported, "with '{}', the sparse tensors would take more than {} bytes once dense",
         name, most_dense_bytes);
  }
  const Tensor dense = zeros(shape, values.dtype());
  fill(dense, values.contiguous(), indices, name);
  return {name, dense};
}

NamedTensor read_tensor_file(const std::string& path) {
  const Bytes file = map_file(path, "an ONNX tensor file");
  if (file.view.empty()) fail(ErrorKind::value, "'{}' is empty; expected an ONNX tensor", path);
  try {
    if (element_type({file.view}) != 0) {
      WeightFiles files(path);
      const auto [name, tensor] = read_tensor({file.view}, file.owner, files);
      return {valid_utf8(name), tensor.clone()};
    }
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "'{}' is cut off, or is not an ONNX tensor (a TensorProto)", path);
  } catch (const Error& error) {
    fail(error.kind(), "'{}': {}", path, error.what());
  }
  fail(ErrorKind::value, "'{}' is not an ONNX tensor (a TensorProto): it has no element type", path);
}

}  // namespace tensorkiln::onnx
