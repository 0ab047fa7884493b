#include "frontends/ge/status.h"

namespace tensorkiln::ge::detail {

const std::shared_ptr<LastError>& LastError::of_this_thread() {
  thread_local const auto instance = std::make_shared<LastError>();
  return instance;
}

void LastError::set(std::string message) {
  const std::scoped_lock lock(mutex_);
  message_ = std::move(message);
}

std::string LastError::get() const {
  const std::scoped_lock lock(mutex_);
  return message_;
}

graphStatus attempt(FunctionRef<void()> action, graphStatus failure) noexcept {
  try {
    action();
    return GRAPH_SUCCESS;
  } catch (const std::exception& error) {
    LastError::of_this_thread()->set(error.what());
  } catch (...) {
    LastError::of_this_thread()->set("an exception of an unknown type was thrown");
  }
  return failure;
}

}  // namespace tensorkiln::ge::detail

std::string tensorkiln::ge::GEGetErrorMsg() { return detail::LastError::of_this_thread()->get(); }
