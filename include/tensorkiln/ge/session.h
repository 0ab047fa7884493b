#pragma once

#include <concepts>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tensorkiln/ge/graph.h"

namespace tensorkiln::ge {

namespace detail {

/// Most of Graph Engine's options configure its devices, and have no effect. One that would change a graph's
/// inputs or outputs is refused.
struct Options {
  Options() = default;
  Options(std::initializer_list<std::pair<AscendString, AscendString>> options) : entries(options) {}
  template <std::convertible_to<AscendString> Text>
  Options(const std::map<Text, Text>& options) : entries(options.begin(), options.end()) {}

  std::vector<std::pair<AscendString, AscendString>> entries;
};

}  // namespace detail

// The library needs no setting up, so a Session works without these.
TENSORKILN_API Status GEInitialize(const detail::Options& options);
inline Status GEFinalize() { return SUCCESS; }

using RunAsyncCallback = std::function<void(Status, std::vector<Tensor>&)>;

/// Graphs by number. Many threads may use one at once.
class TENSORKILN_API Session {
 public:
  /// If an option is refused, `AddGraph` says so.
  explicit Session(detail::Options options = {});
  explicit Session(std::initializer_list<std::pair<AscendString, AscendString>> options)
      : Session(detail::Options(options)) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  /// Waits for the asynchronous runs.
  ~Session();

  /// Takes the graph as it is now. It is compiled at its first run.
  Status AddGraph(uint32_t id, const Graph& graph, const detail::Options& options = {});
  Status RemoveGraph(uint32_t id);
  /// Compiles it now. The inputs give the types of any `Data` operators that have none.
  Status BuildGraph(uint32_t id, const std::vector<Tensor>& inputs);
  /// Replaces `outputs`, unless it fails.
  Status RunGraph(uint32_t id, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs);
  /// Copies the inputs and queues the run. If it gives SUCCESS, `callback` is called once, on another thread,
  /// in the order of the calls.
  Status RunGraphAsync(uint32_t id, const std::vector<Tensor>& inputs, RunAsyncCallback callback);

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tensorkiln::ge
