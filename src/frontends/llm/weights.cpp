#include "frontends/llm/weights.h"

#include "base/error.h"
#include "base/text.h"
#include "expr/compute.h"
#include "frontends/te/handles.h"
#include "os/mapped_files.h"
#include "quantise/codes.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::llm {
namespace {

std::string text_of(const std::vector<std::int64_t>& shape) {
  return to_string(Shape(shape.begin(), shape.end()));
}

te::Tensor shared(const Tensor& data, const std::string& name) {
  return api::wrap(expr::constant(data, name));
}

}  // namespace

const StoredTensor& Weights::at(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail(ErrorKind::value, "it lacks the tensor '{}', as GGUF names it", name);
  return found->second;
}

std::int64_t Weights::rows(const std::string& name) const {
  const std::vector<std::int64_t>& shape = at(name).shape;
  if (shape.size() != 2 || shape[0] == 0)
    fail(ErrorKind::value, "the tensor '{}' is {}, expected a matrix", name, text_of(shape));
  return shape[0];
}

StoredTensor Weights::take(const std::string& name, const std::vector<std::int64_t>& shape) {
  if (at(name).shape != shape)
    fail(ErrorKind::value, "the tensor '{}' is {}, but the configuration calls for {}", name,
         text_of(at(name).shape), text_of(shape));
  return std::move(tensors_.extract(name).mapped());
}

void Weights::split(const std::string& name, const std::vector<std::pair<std::string, std::int64_t>>& parts) {
  if (!has(name)) return;
  std::vector<std::int64_t> shape = at(name).shape;
  if (shape.size() < (at(name).format.empty() ? 1 : 2))
    fail(ErrorKind::value, "the tensor '{}' has no rows", name);
  shape[0] = 0;
  for (const auto& [part, count] : parts) shape[0] += count;
  const StoredTensor whole = take(name, shape);
  for (std::int64_t first = 0; const auto& [part, count] : parts) {
    shape[0] = count;
    tensors_[part] = {shape, whole.format, whole.data.slice(0, first, first + count)};
    first += count;
  }
}

te::Tensor Weights::vector(const std::string& name, std::int64_t size) {
  const StoredTensor tensor = take(name, {size});
  if (!tensor.format.empty())
    fail(ErrorKind::unsupported, "the vector '{}' is quantised, which is not supported", name);
  return shared(tensor.data.to(DType::float32), name);
}

te::Tensor Weights::matrix(const std::string& name, std::int64_t rows, std::int64_t columns) {
  StoredTensor tensor = take(name, {rows, columns});
  if (four_bits_ && name.starts_with("blk.") && columns % 32 == 0) {
    const Tensor blocks = quantise::round_to_q4_0(tensor.data, threads_);
    release_mapped_pages(tensor.data.raw_data(), tensor.data.nbytes());
    if (blocks.defined()) tensor = {tensor.shape, "gguf:q4_0", blocks};
  }
  const te::Tensor stored = shared(tensor.data, name);
  return tensor.format.empty() ? astype(stored, DType::float32)
                               : op("GgufWeights", {stored}, {{"format", tensor.format}})[0].traced();
}

Weights::Table Weights::table(const std::string& name, std::int64_t rows, std::int64_t columns) {
  const StoredTensor tensor = take(name, {rows, columns});
  const te::Tensor input = te::placeholder({rows, tensor.data.size(1)}, tensor.data.dtype(), name);
  if (tensor.format.empty()) return {input, astype(input, DType::float32)};
  return {input, op("DequantizePacked", {reshape(input, {-1})},
                    {{"format", tensor.format}, {"shape", tensor.shape}})[0]
                     .traced()};
}

void Weights::require_all_taken() const {
  if (!tensors_.empty())
    fail(ErrorKind::unsupported, "it has a tensor that this architecture has no use for: '{}'",
         tensors_.begin()->first);
}

}  // namespace tensorkiln::llm
