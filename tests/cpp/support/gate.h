// Pending work that the test itself completes, so that nothing depends on timing.
#pragma once

#include <atomic>
#include <memory>

#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::support {

class Gate final : public Event {
 public:
  /// Stands for work that is still to fill `tensor`.
  static std::shared_ptr<Gate> before(const Tensor& tensor) {
    auto gate = std::make_shared<Gate>();
    impl_of(tensor).storage->set_writer(gate);
    return gate;
  }

  void open(bool failed = false) {
    state_ = failed ? State::failed : State::done;
    state_.notify_all();
  }
  bool is_done() const override { return state_ != State::shut; }
  void wait() const override {
    state_.wait(State::shut);
    if (state_ == State::failed) throw Error(ErrorKind::runtime, "the device was lost");
  }

 private:
  enum class State { shut, done, failed };
  std::atomic<State> state_{State::shut};
};

}  // namespace tensorkiln::support
