#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorkiln/ge/operator.h"

namespace tensorkiln::ge {

/// A graph: every operator that is connected to its inputs, its outputs or an operator added by `AddOp`.
/// Copies share it.
class TENSORKILN_API Graph {
 public:
  Graph() : Graph("") {}
  explicit Graph(const AscendString& name);
  explicit Graph(const char* name) : Graph(AscendString(name)) {}
  // It has no move constructor, so no handle is ever empty.
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  std::string GetName() const;
  graphStatus GetName(AscendString& name) const;
  /// Whether it has an operator.
  bool IsValid() const;

  /// The `Data` operators, in the order that a run feeds them, unless their `index` attributes give one.
  Graph& SetInputs(const std::vector<Operator>& inputs);
  /// All the outputs of each. A graph that has none set gives those of the operators that nothing reads.
  Graph& SetOutputs(const std::vector<Operator>& outputs);
  /// The outputs with these indexes, or all if there are none.
  Graph& SetOutputs(const std::vector<std::pair<Operator, std::vector<size_t>>>& outputs);
  Graph& SetOutputs(std::initializer_list<std::pair<Operator, std::vector<size_t>>> outputs);
  /// The output of that name.
  Graph& SetOutputs(const std::vector<std::pair<Operator, std::string>>& outputs);
  graphStatus AddOp(const Operator& op);

  graphStatus FindOpByName(const AscendString& name, Operator& op) const;
  graphStatus FindOpByType(const AscendString& type, std::vector<Operator>& ops) const;
  graphStatus GetAllOpName(std::vector<std::string>& names) const;
  graphStatus GetAllOpName(std::vector<AscendString>& names) const;

  /// Writes the inputs, and what the outputs need, as a .kiln file.
  graphStatus SaveToFile(const AscendString& path) const;
  /// Replaces the contents by those of any .kiln file, with every port described.
  graphStatus LoadFromFile(const AscendString& path);

 private:
  friend struct detail::Access;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tensorkiln::ge
