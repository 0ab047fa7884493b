// A checkpoint's tensors as the operands of formulas.
#pragma once

#include "formats/stored_tensor.h"
#include "tensorkiln/te.h"

namespace tensorkiln::llm {

/// Names are GGUF's. A tensor that is missing, or has another shape, is an error that names it. Each is taken
/// once, and shares the file's memory.
class Weights {
 public:
  /// With `four_bits`, the float matrices of the layers are rounded to Q4_0.
  Weights(StoredTensors tensors, bool four_bits, int threads)
      : tensors_(std::move(tensors)), four_bits_(four_bits), threads_(threads) {}

  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// Of a matrix.
  std::int64_t rows(const std::string& name) const;
  /// Makes a tensor of each run of a tensor's rows, if it is there.
  void split(const std::string& name, const std::vector<std::pair<std::string, std::int64_t>>& parts);
  void share(const std::string& name, const std::string& copy) { tensors_[copy] = tensors_.at(name); }

  /// As float32.
  te::Tensor vector(const std::string& name, std::int64_t size);
  te::Tensor matrix(const std::string& name, std::int64_t rows, std::int64_t columns);
  /// A matrix that each run is fed, and so is read where it lies: only the rows that are looked up take
  /// memory.
  struct Table {
    te::Tensor input, values;
  };
  Table table(const std::string& name, std::int64_t rows, std::int64_t columns);

  /// Throws if a tensor has not been taken, since the model must then be of a kind that we do not know.
  void require_all_taken() const;

 private:
  const StoredTensor& at(const std::string& name) const;
  StoredTensor take(const std::string& name, const std::vector<std::int64_t>& shape);

  StoredTensors tensors_;
  bool four_bits_;
  int threads_;
};

}  // namespace tensorkiln::llm
