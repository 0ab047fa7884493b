// Incremental shape and type inference.
#pragma once

#include <deque>
#include <unordered_set>

#include "lower/inputs.h"
#include "lower/scope.h"

namespace tensorkiln::graph {

/// The type of each value that inference reaches, by name.
using ValueDescs = std::map<std::string, TensorDesc, std::less<>>;

/// It lowers each operator, so it cannot disagree with a compile. A failure affects only the values that
/// depend on it.
class Inference {
 public:
  struct Failure {
    Error error;
    const Operator* op;  ///< Null for an input whose rank is unknown.
  };

  /// Starts from the graph's inputs. Constants may be added to the graph later. Its operators are ignored
  /// until they are passed to `add`.
  explicit Inference(const Graph& graph);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  /// False if the input narrows a size that is already in use, so that inference has to start again.
  bool add(const Input& input);
  /// The operator's producers must have been added, and it must not change afterwards. Returns its failure or
  /// a producer's, or null.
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
  /// Descriptions with more than a shape and a dtype: those of inputs, and of results that have a format.
  std::map<std::string, TensorDesc, std::less<>> described_;
  std::deque<Failure> failures_;
  std::map<std::string, const Failure*, std::less<>> stopped_by_;
};

}  // namespace tensorkiln::graph
