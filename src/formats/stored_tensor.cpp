#include "formats/stored_tensor.h"

#include "base/error.h"
#include "base/file_kinds.h"
#include "ops/gguf.h"

namespace tensorkiln {

std::int64_t StoredTensor::place(const Bytes& bytes, std::uint64_t offset, DType dtype,
                                 std::string_view name) {
  constexpr std::size_t most_axes = 8;
  constexpr std::int64_t longest_axis = std::int64_t{1} << 40;
  if (shape.size() > most_axes)
    fail(ErrorKind::value, "the tensor '{}' has {} axes, and the limit is {}", name, shape.size(), most_axes);
  for (const std::int64_t size : shape) {
    if (size < 0 || size > longest_axis)
      fail(ErrorKind::value, "the tensor '{}' has an axis of size {}", name, size);
  }
  std::vector<std::int64_t> stored = shape;
  if (!format.empty()) {
    const ops::BlockSize block = ops::block_size_of(format);
    if (shape.empty() || shape.back() % block.elements != 0)
      fail(ErrorKind::value, "the rows of the tensor '{}' are not whole blocks of {} elements", name,
           block.elements);
    stored.back() = shape.back() / block.elements * block.bytes;
  }
  auto count = static_cast<double>(itemsize(dtype));
  for (const std::int64_t size : stored) count *= static_cast<double>(size);
  if (offset > bytes.view.size() || count > static_cast<double>(bytes.view.size() - offset))
    fail(ErrorKind::value, "it is cut off or damaged: the tensor '{}' runs past its end", name);
  data = from_blob(static_cast<const void*>(bytes.view.data() + offset), stored, dtype,
                   [keep = bytes.owner](void*) {});
  return data.nbytes();
}

void require_file_kind(bool is_right, std::string_view bytes, std::string_view expected) {
  if (is_right) return;
  const std::string_view kind = bytes.empty() ? "empty" : recognise_file(bytes);
  if (kind.empty()) fail(ErrorKind::value, "it is not {}", expected);
  fail(ErrorKind::value, "it is not {}, but {}", expected, kind);
}

}  // namespace tensorkiln
