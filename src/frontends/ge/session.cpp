#include "tensorkiln/ge/session.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "frontends/ge/node.h"
#include "frontends/ge/translation.h"
#include "os/fork.h"
#include "os/task_queue.h"

namespace tensorkiln::ge {

using detail::attempt;
using detail::LastError;

namespace {

void check_options(const detail::Options& options) {
  // These add preprocessing, choose other outputs, convert inputs or outputs, or quantise. Each has a name
  // for a session and one for the offline builder.
  constexpr std::array<std::string_view, 12> changing = {
      "ge.insertOpFile",        "insert_op_conf", "ge.outputNodeName",          "out_nodes",
      "ge.outputDatatype",      "output_type",    "ge.INPUT_NODES_SET_FP16",    "input_fp16_nodes",
      "ge.calibrationConfFile", "cal_conf",       "ge.compressionOptimizeConf", "compression_optimize_conf"};
  for (const auto& [key, value] : options.entries) {
    if (value.GetLength() > 0 && std::ranges::count(changing, detail::text_of(key)) > 0) {
      fail(ErrorKind::unsupported, "the option '{}' would change the results, and is not supported",
           detail::text_of(key));
    }
  }
}

/// A graph that was added, and its programs.
class Runner {
 public:
  explicit Runner(detail::Model model) : model_(std::move(model)) {}

  /// One program serves every size. Only a Data with no rank calls for another, when its rank or dtype
  /// changes.
  Program program_for(const std::vector<Tensor>& inputs) {
    std::vector<graph::Input> ports = model_.graph.inputs;
    std::string key;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (std::exchange(ports[i].has_shape, true)) continue;
      check_count(inputs);
      TensorDesc desc = inputs[i].GetTensorDesc();
      desc = TensorDesc(Shape(std::vector(desc.GetShape().GetDimNum(), UNKNOWN_DIM)), FORMAT_ND,
                        desc.GetDataType());
      ports[i].desc = detail::from_ge(desc, ports[i].desc.name);
      key += ports[i].desc.str();
    }
    const std::scoped_lock lock(mutex_);
    if (const auto found = programs_.find(key); found != programs_.end()) return found->second;
    graph::Graph graph = model_.graph;
    graph.inputs = std::move(ports);
    Program program = compile(detail::finish(std::move(graph)));
    // The program has the weights now, and there will be no other.
    if (key.empty()) model_.graph.constants.clear();
    return programs_.emplace(key, std::move(program)).first->second;
  }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) {
    check_count(inputs);
    std::vector<tk::Tensor> arguments;
    arguments.reserve(inputs.size());
    for (const Tensor& input : inputs) arguments.push_back(argument(arguments.size(), input));
    const Outputs results = program_for(inputs)(arguments);
    std::vector<Tensor> outputs;
    std::unordered_set<std::string_view> given;
    for (const auto& [name, format] : model_.outputs) {
      const tk::Tensor result = results[name];
      TensorDesc& desc =
          outputs.emplace_back(detail::to_ge(given.insert(name).second ? result : result.clone()))
              .MutableTensorDesc();
      desc.SetFormat(format);
      desc.SetName(name);
    }
    return outputs;
  }

 private:
  void check_count(const std::vector<Tensor>& inputs) const {
    const std::vector<graph::Input>& ports = model_.graph.inputs;
    if (inputs.size() == ports.size()) return;
    fail(ErrorKind::value, "the graph '{}' got {} inputs, but has {}: {}", model_.graph.name, inputs.size(),
         ports.size(), quoted_list(ports, [](const graph::Input& port) { return port.desc.name; }));
  }

  tk::Tensor argument(std::size_t index, const Tensor& input) const {
    try {
      const Format format = input.GetTensorDesc().GetFormat(), expected = model_.input_formats[index];
      if (format != expected && format != FORMAT_ND && expected != FORMAT_ND) {
        fail(ErrorKind::value, "its format is {}, expected {}", detail::name_of(format),
             detail::name_of(expected));
      }
      return detail::from_ge(input);
    } catch (const Error& error) {
      fail(error.kind(), "input {} ('{}'): {}", index, model_.graph.inputs[index].desc.name, error.what());
    }
  }

  detail::Model model_;
  ForkAwareMutex mutex_;
  std::map<std::string, Program> programs_;
};

}  // namespace

struct Session::State {
  struct Job {
    std::shared_ptr<Runner> runner;
    std::vector<Tensor> inputs;
    RunAsyncCallback callback;
    std::shared_ptr<LastError> caller;

    void run() const {
      std::vector<Tensor> outputs;
      const Status status = attempt([&] { outputs = runner->run(inputs); });
      if (status != SUCCESS) caller->set(GEGetErrorMsg());
      if (attempt([&] { callback(status, outputs); }) != SUCCESS)
        caller->set("the callback threw: " + GEGetErrorMsg());
    }
  };

  detail::Options options;
  std::mutex mutex;
  std::map<uint32_t, std::shared_ptr<Runner>> graphs;
  /// The front job is running, or about to.
  std::deque<std::optional<Job>> jobs;
  std::thread::id worker;
  std::condition_variable idle;

  std::shared_ptr<Runner> find(uint32_t id) {
    const std::scoped_lock lock(mutex);
    const auto found = graphs.find(id);
    if (found == graphs.end()) fail(ErrorKind::value, "the session has no graph with the id {}", id);
    return found->second;
  }

  void run_jobs() {
    std::unique_lock lock(mutex);
    worker = std::this_thread::get_id();
    for (; !jobs.empty(); jobs.pop_front()) {
      std::optional<Job> job = std::exchange(jobs.front(), std::nullopt);
      lock.unlock();
      if (job) job->run();
      // Its callback may own the session.
      job.reset();
      lock.lock();
    }
    worker = {};
    idle.notify_all();
  }
};

Status GEInitialize(const detail::Options& options) {
  return attempt([&] { check_options(options); });
}

Session::Session(detail::Options options) : state_(std::make_shared<State>()) {
  state_->options = std::move(options);
}

Session::~Session() {
  std::unique_lock lock(state_->mutex);
  state_->idle.wait(lock,
                    [&] { return state_->jobs.empty() || state_->worker == std::this_thread::get_id(); });
}

Status Session::AddGraph(uint32_t id, const Graph& graph, const detail::Options& options) {
  return attempt([&] {
    check_options(state_->options);
    check_options(options);
    auto runner = std::make_shared<Runner>(detail::to_model(detail::Access::state(graph)));
    const std::scoped_lock lock(state_->mutex);
    if (!state_->graphs.emplace(id, std::move(runner)).second) {
      fail(ErrorKind::value, "the session already has a graph with the id {}", id);
    }
  });
}

Status Session::RemoveGraph(uint32_t id) {
  return attempt([&] {
    const std::shared_ptr<Runner> runner = state_->find(id);
    const std::scoped_lock lock(state_->mutex);
    state_->graphs.erase(id);
  });
}

Status Session::BuildGraph(uint32_t id, const std::vector<Tensor>& inputs) {
  return attempt([&] { state_->find(id)->program_for(inputs); });
}

Status Session::RunGraph(uint32_t id, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs) {
  return attempt([&] { outputs = state_->find(id)->run(inputs); });
}

Status Session::RunGraphAsync(uint32_t id, const std::vector<Tensor>& inputs, RunAsyncCallback callback) {
  return attempt([&] {
    if (!callback) fail(ErrorKind::value, "RunGraphAsync: the callback is empty");
    State::Job job{state_->find(id), {}, std::move(callback), LastError::of_this_thread()};
    for (const Tensor& input : inputs) job.inputs.push_back(input.Clone());
    const std::scoped_lock lock(state_->mutex);
    if (state_->jobs.empty()) run_in_background([state = state_] { state->run_jobs(); });
    state_->jobs.emplace_back(std::move(job));
  });
}

}  // namespace tensorkiln::ge
