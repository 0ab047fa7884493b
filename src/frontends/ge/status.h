// Turning exceptions into status codes.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/function_ref.h"
#include "tensorkiln/ge/types.h"

namespace tensorkiln::ge::detail {

/// Where a thread's `GEGetErrorMsg` looks.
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

/// What `action` gives, or else a default value.
template <typename F>
auto value_or_default(F action) {
  decltype(action()) result{};
  attempt([&] { result = action(); });
  return result;
}

inline std::string text_of(const AscendString& text) { return {text.GetString(), text.GetLength()}; }

}  // namespace tensorkiln::ge::detail
