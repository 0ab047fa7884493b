#pragma once

#include <stdexcept>
#include <string>

#include "tensorkiln/export.h"

namespace tensorkiln {

/// What went wrong. In Python each kind is also the built-in exception named beside it.
enum class ErrorKind {
  value,           ///< ValueError
  type,            ///< TypeError
  index,           ///< IndexError
  overflow,        ///< OverflowError
  buffer,          ///< BufferError
  memory,          ///< MemoryError
  file_not_found,  ///< FileNotFoundError
  io,              ///< OSError
  unsupported,     ///< NotImplementedError: valid input that this release cannot handle
  runtime,         ///< RuntimeError
  internal,        ///< RuntimeError: a bug in Tensorkiln
  cancelled,       ///< RuntimeError: a run that was asked to stop
};

/// Every failure that the library reports.
class TENSORKILN_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace tensorkiln
