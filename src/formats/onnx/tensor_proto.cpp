#include "formats/onnx/tensor_proto.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/protobuf.h"
#include "expr/compute.h"
#include "ops/onnx_dtype.h"
#include "symbolic/symbolic.h"
#include "tensor/packed_elements.h"

namespace tensorkiln::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian elements");

constexpr std::int32_t string_type = 8;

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
  // The typed field has an entry for each element if they do not fill a byte evenly.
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

}  // namespace

NamedTensor read_tensor(const MessageParts& message, const std::shared_ptr<const void>& owner,
                        WeightFiles& files) {
  const TensorFields tensor = read_fields(message);
  try {
    return {tensor.name, make_tensor(tensor, owner, files)};
  } catch (const Error& error) {
    fail(error.kind(), "tensor '{}': {}", tensor.name, error.what());
  }
}

std::int32_t element_type(const MessageParts& message) {
  std::int32_t type = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::varint(2)) type = fields.integer32();
  }
  return type;
}

std::string_view tensor_name(const MessageParts& message) { return string_field(message, 8); }

std::optional<std::vector<std::string>> read_strings(const MessageParts& message) {
  if (element_type(message) != string_type) return std::nullopt;
  const MessageParts elements = fields_with_tag(message, 6);
  return std::vector<std::string>(elements.begin(), elements.end());
}

}  // namespace tensorkiln::onnx
