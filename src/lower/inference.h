// The dtypes and shapes of a graph's values, found one operator at a time.
#pragma once

#include <deque>
#include <unordered_set>

#include "lower/ranges.h"
#include "lower/scope.h"

namespace tensorkiln::graph {

/// By name, for the values that inference reaches.
using ValueDescs = std::map<std::string, TensorDesc, std::less<>>;

/// Inference is lowering, so it cannot disagree with a compile. An operator that fails stops only what
/// depends on it.
class Inference {
 public:
  struct Failure {
    Error error;
    const Operator* op;  ///< Null for an input whose rank is unknown.
  };

  /// Starts from the graph's inputs. The graph may gain constants meanwhile; its operators are not looked at.
  explicit Inference(const Graph& graph);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  /// False if the input narrows a size that is already in use, so that inference has to start again.
  bool add(const Input& input);
  /// Its sources must have been added, and it must stay as it is. Gives what it, or one of them, failed with.
  const Failure* add(const Operator& op);
  bool has(const Operator& op) const { return added_.contains(&op); }

  /// Whether `desc` knows the value.
  bool reaches(std::string_view value);
  /// Throws the error that kept inference from the value.
  TensorDesc desc(std::string_view value);
  /// In the order that they were met.
  const std::deque<Failure>& failures() const { return failures_; }

 private:
  void define(const Input& input, const expr::Tensor& placeholder);
  void run(const Operator& op);

  const Graph& graph_;
  Ranges ranges_;
  expr::Function function_;
  ShapeEnv shape_env_;
  Scope scope_;
  std::unordered_set<std::string> symbols_;
  std::unordered_set<const Operator*> added_;
  /// The values of which more is known than their expression says: inputs, and results in a format.
  std::map<std::string, TensorDesc, std::less<>> described_;
  std::deque<Failure> failures_;
  std::map<std::string, const Failure*, std::less<>> stopped_by_;
};

}  // namespace tensorkiln::graph
