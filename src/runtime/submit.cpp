// Runs that the caller does not wait for.
#include "base/error.h"
#include "os/task_queue.h"
#include "tensorkiln/program.h"

namespace tensorkiln {

void Program::start(std::map<std::string, Tensor> inputs, RunOptions options, Callback done) const {
  if (!done) fail(ErrorKind::value, "submit: the callback is empty");
  run_in_background([program = *this, inputs = std::move(inputs), options = std::move(options),
                     done = std::move(done)]() mutable {
    Outputs outputs;
    std::exception_ptr error;
    try {
      outputs = program.run(inputs, options);
    } catch (...) {
      error = std::current_exception();
    }
    // Whoever is told that the run is done may then count on its tensors being released.
    inputs.clear();
    options.out.clear();
    try {
      done(std::move(outputs), error);
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
    }
  });
}

std::future<Outputs> Program::submit(std::map<std::string, Tensor> inputs, RunOptions options) const {
  auto promise = std::make_shared<std::promise<Outputs>>();
  std::future<Outputs> future = promise->get_future();
  start(std::move(inputs), std::move(options), [promise](Outputs outputs, const std::exception_ptr& error) {
    error ? promise->set_exception(error) : promise->set_value(std::move(outputs));
  });
  return future;
}

}  // namespace tensorkiln
