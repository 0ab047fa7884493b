#include "formats/safetensors/safetensors.h"

#include "base/error.h"
#include "base/unaligned.h"
#include "formats/metadata.h"

namespace tensorkiln::safetensors {
namespace {

DType dtype_named(std::string_view type, std::string_view tensor) {
  if (type == "F32") return DType::float32;
  if (type == "F16") return DType::float16;
  if (type == "BF16") return DType::bfloat16;
  if (type == "F64") return DType::float64;
  fail(ErrorKind::unsupported,
       "the tensor '{}' has the type {}, which is not supported; F32, F16, BF16 and F64 are", tensor, type);
}

}  // namespace

StoredTensors read(const Bytes& file) {
  constexpr std::size_t prefix = sizeof(std::uint64_t);
  require_file_kind(file.view.size() > prefix && file.view[prefix] == '{', file.view, "a safetensors file");
  const auto length = load_element<std::uint64_t>(file.view.data());
  if (length > file.view.size() - prefix)
    fail(ErrorKind::value, "it is cut off or damaged: its header runs past its end");
  const Metadata header = Metadata::from_json(file.view.substr(prefix, length));
  const Bytes elements{file.view.substr(prefix + length), file.owner};

  StoredTensors tensors;
  std::map<std::int64_t, std::int64_t> ends;  // By start.
  for (const auto& [name, entry] : header.fields()) {
    if (name == "__metadata__") continue;
    StoredTensor& tensor = tensors[name] = {entry.at<std::vector<std::int64_t>>("shape")};
    const auto offsets = entry.at<std::vector<std::int64_t>>("data_offsets");
    const DType dtype = dtype_named(entry.at<std::string>("dtype"), name);
    if (offsets.size() != 2 || tensor.place(elements, offsets[0], dtype, name) + offsets[0] != offsets[1])
      fail(ErrorKind::value, "it is damaged: the offsets of the tensor '{}' do not suit its shape", name);
    if (offsets[0] < offsets[1] && !ends.emplace(offsets[0], offsets[1]).second)
      fail(ErrorKind::value, "it is damaged: two tensors overlap");
  }
  std::int64_t reached = 0;
  for (const auto& [start, end] : ends) {
    if (start < std::exchange(reached, end)) fail(ErrorKind::value, "it is damaged: two tensors overlap");
  }
  return tensors;
}

}  // namespace tensorkiln::safetensors
