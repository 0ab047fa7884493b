// Copies that the caller does not wait for.
#pragma once

#include "tensor/backend.h"

namespace tensorkiln {

/// Has another thread call `backend.copy` once `after`, which may be null, is done. Holds both tensors until
/// then.
std::shared_ptr<Event> queue_copy(Backend& backend, const Tensor& target, const Tensor& source,
                                  std::shared_ptr<Event> after);

/// Waits for the queued copies that involve a device other than the CPU. `fork` waits for the others, but
/// not for these, which in the child have failed.
TENSORKILN_API void finish_device_copies();

}  // namespace tensorkiln
