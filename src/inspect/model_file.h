// Inspecting a model file without compiling it, for the command line.
#pragma once

#include <filesystem>
#include <optional>

#include "graph/graph.h"
#include "lower/inference.h"
#include "os/mapped_files.h"
#include "tensorkiln/program.h"

namespace tensorkiln::inspect {

using Shapes = std::map<std::string, std::vector<std::int64_t>>;

/// An ONNX or .kiln file, which stays mapped. It may have operators that cannot be compiled.
class TENSORKILN_API ModelFile {
 public:
  /// The uses of one operator, in nested graphs too.
  struct OperatorCount {
    std::string domain, type;
    int version;
    std::int64_t nodes;
    bool is_defined;
  };

  /// An initializer, an input's default, or a tensor that is a node's attribute.
  struct Weight {
    TensorDesc desc;
    std::int64_t bytes;
  };

  /// A node's result.
  struct Value {
    std::string name, node, type;
    /// The end of its live range: the position in `values` of its last reader's result, or past the end for
    /// an output.
    std::size_t needed_until;
  };

  /// `shapes` fixes those of inputs, as for `compile`.
  ModelFile(const std::filesystem::path& path, Shapes shapes);

  bool is_kiln() const { return is_kiln_; }
  /// The model's own file, and those of its external weights.
  const std::vector<std::string>& files() const { return files_; }
  const graph::Graph& graph() const { return graph_; }

  /// Each output's type as inferred, or else as declared, if either says.
  std::vector<std::pair<std::string, std::optional<TensorDesc>>> outputs() const;
  /// The most used first.
  std::vector<OperatorCount> operators() const;
  /// The largest first.
  std::vector<Weight> weights() const;
  /// The message of the error that lowering gives, or an empty string.
  std::string problem() const;
  /// The main graph's values that the outputs need, in topological order.
  std::vector<Value> values() const;

  // In Graphviz's language.
  std::string draw_operators() const;
  std::string draw_kernels(Device device) const;

 private:
  graph::ValueDescs inferred() const;

  bool is_kiln_;
  mutable FileWatch watch_;
  std::vector<std::string> files_;
  graph::Graph graph_;
};

/// An ONNX tensor's name, which may be empty, and its elements.
TENSORKILN_API std::pair<std::string, Tensor> read_onnx_tensor(const std::filesystem::path& path);
/// As `onnx::with_every_value_exposed`.
TENSORKILN_API std::string expose_onnx_values(const std::filesystem::path& path);

}  // namespace tensorkiln::inspect
