#include "onnx/tensor_proto.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "core/error.h"
#include "core/packed_elements.h"
#include "core/protobuf.h"
#include "core/symbolic.h"
#include "expr/compute.h"
#include "ops/onnx_dtype.h"

namespace tensorkiln::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian elements");

struct TensorFields {
  std::string name;
  std::vector<std::int64_t> shape;
  std::int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<std::string_view> reals;  ///< Runs of floats or doubles.
  std::vector<std::int64_t> integers;   ///< Also the bits of narrow floats.
  std::map<std::string, std::string> external;
  bool is_external = false, is_segment = false;
};

TensorFields read_fields(std::string_view message) {
  TensorFields tensor;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 1: fields.append_integers(tensor.shape); break;
      case 2: tensor.type = fields.integer(); break;
      case 3: tensor.is_segment = true; break;
      case 4: tensor.reals.push_back(fields.fixed_values(sizeof(float))); break;
      case 5:
      case 7:
      case 11: fields.append_integers(tensor.integers); break;
      case 8: tensor.name = fields.bytes(); break;
      case 9: tensor.raw = fields.bytes(); break;
      case 10: tensor.reals.push_back(fields.fixed_values(sizeof(double))); break;
      case 13: tensor.external.insert(read_entry(fields.bytes())); break;
      case 14: tensor.is_external = fields.integer() == 1; break;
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
  const auto number = [&](const char* key, std::size_t otherwise) {
    const auto entry = tensor.external.find(key);
    if (entry == tensor.external.end()) return otherwise;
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
  const std::size_t offset = number("offset", 0), length = number("length", needed);
  if (offset > file.view.size() || length > file.view.size() - offset) {
    fail(ErrorKind::value, "it needs {} bytes at offset {} of '{}', which is cut off at {} bytes", length,
         offset, location, file.view.size());
  }
  return {file.view.substr(offset, length), file.owner};
}

/// The elements that are in typed fields, as they would be in `raw_data`.
Bytes typed_bytes(const TensorFields& tensor, DType dtype, const std::shared_ptr<const void>& owner) {
  const bool in_reals = dtype == DType::float32 || dtype == DType::float64 || is_complex(dtype);
  if (in_reals && tensor.reals.size() == 1) return {tensor.reals[0], owner};
  const auto joined = std::make_shared<std::string>();
  if (in_reals) {
    for (const std::string_view run : tensor.reals) joined->append(run);
  } else {
    for (std::int64_t value : tensor.integers) {
      if (dtype == DType::bool_) value = value != 0 ? 1 : 0;
      joined->append(reinterpret_cast<const char*>(&value), itemsize(dtype));
    }
  }
  return {*joined, joined};
}

Tensor make_tensor(const TensorFields& tensor, const std::shared_ptr<const void>& owner, WeightFiles& files) {
  if (tensor.is_segment) fail(ErrorKind::unsupported, "it is stored in segments, which is not supported");
  const DType dtype = ops::dtype_from_onnx(tensor.type);
  // The typed field has an entry for each element if they do not fill a byte evenly.
  const bool packed = bit_width(dtype) < 8 && (tensor.is_external || tensor.raw || 8 % bit_width(dtype) == 0);
  const std::size_t unpacked = size_in_bytes(tensor.shape, dtype),
                    needed = packed ? packed_size(unpacked, dtype) : unpacked;
  const Bytes bytes = tensor.is_external ? external_bytes(tensor, needed, files)
                      : tensor.raw       ? Bytes{*tensor.raw, owner}
                                         : typed_bytes(tensor, dtype, owner);
  if (bytes.view.size() != needed) {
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

NamedTensor read_tensor(std::string_view message, const std::shared_ptr<const void>& owner,
                        WeightFiles& files) {
  const TensorFields tensor = read_fields(message);
  try {
    return {tensor.name, make_tensor(tensor, owner, files)};
  } catch (const Error& error) {
    fail(error.kind(), "tensor '{}': {}", tensor.name, error.what());
  }
}

}  // namespace tensorkiln::onnx
