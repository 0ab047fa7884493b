// The conversion of exceptions to status codes.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/function_ref.h"
#include "tensorkiln/ge/graph.h"

namespace tensorkiln::ge::detail {

/// The message that a thread's `GEGetErrorMsg` returns.
class LastError {
 public:
  static const std::shared_ptr<LastError>& of_this_thread();

  void set(std::string message);
  std::string get() const;

 private:
  mutable std::mutex mutex_;
  std::string message_;
};

/// GRAPH_SUCCESS, or `failure` with the exception's message kept for `GEGetErrorMsg`.
graphStatus attempt(FunctionRef<void()> action, graphStatus failure = GRAPH_FAILED) noexcept;

/// The result of `action`, or a default-constructed one if it throws.
template <typename F>
auto value_or_default(F action) {
  decltype(action()) result{};
  attempt([&] { result = action(); });
  return result;
}

}  // namespace tensorkiln::ge::detail
