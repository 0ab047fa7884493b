#pragma once

#include "tensorkiln/tensor.h"

namespace tensorkiln {

/// Lends a tensor's memory to another library. It waits for pending work, and while it lives no more is
/// queued on that memory, since the borrower would not wait for it. What is already in a device's queue is
/// the lender's to hand over.
class TENSORKILN_API Loan {
 public:
  explicit Loan(Tensor tensor);
  Loan(Loan&&) noexcept = default;
  ~Loan();

  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

}  // namespace tensorkiln
