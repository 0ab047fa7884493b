// What an operator means, and the table in which definitions are found by name.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/text.h"
#include "expr/function.h"

namespace tensorkiln::graph {

class Call;
using Tensors = std::vector<expr::Tensor>;

struct Port {
  enum class Kind { required, optional, dynamic };

  std::string name;
  Kind kind = Kind::required;  ///< Only the last port can be dynamic.
};

/// The ports in a list such as "X W B?" or "inputs*": `?` marks an optional one and `*` a dynamic one.
std::vector<Port> parse_ports(std::string_view text);
/// The port of the value at `position`, as in "B" or "inputs[2]".
std::string port_label(std::span<const Port> ports, std::size_t position);

struct Definition {
  std::string domain;  ///< Empty for ONNX's own.
  std::string type;
  /// It applies from this version of the domain until a later definition's.
  int since = 1;
  std::vector<Port> inputs, outputs;
  /// The attributes that `compute` handles. Any other is refused.
  std::vector<std::string> attributes;
  /// Gives a tensor for each output that is wanted. Empty for an operator that is named but not defined.
  std::function<Tensors(Call&)> compute;
  /// What it cannot do, for the manual.
  std::string limits;
  /// Whether an input may be a sequence or an optional.
  bool takes_aggregates = false;
  /// An input whose exact dtype decides the result, so that no float32 may stand in for a half type there.
  std::optional<std::size_t> typed_input;
  /// It is in the default domain but not in the standard, so a user's operator may have the same name.
  bool is_experimental = false;

  /// Where it comes from, which decides how it is saved.
  enum class Source {
    built_in,    ///< Saved by domain, type and version.
    kernel,      ///< An extension's C++ function. Saved in the same way.
    expression,  ///< A user's tensor expression. Saved as what it gives for the operator's inputs.
  };
  Source source = Source::built_in;
  /// For an expression that no longer depends on its operator's attributes or its inputs' ranks: what
  /// `compute` inlines.
  std::shared_ptr<const expr::Function> function;
};

/// Safe to use from several threads.
class Registry {
 public:
  /// Replaces any definition with the same domain, type and `since`. Graphs keep the one that they have.
  void add(Definition definition);
  /// The definition in force at that version of the domain, or else one with no `compute`.
  std::shared_ptr<const Definition> find(const std::string& domain, const std::string& type,
                                         int version) const;
  /// Ordered by domain, type and version.
  std::vector<std::shared_ptr<const Definition>> all() const;

 private:
  std::map<std::tuple<std::string, std::string, int>, std::shared_ptr<const Definition>> definitions_;
};

/// The words of a text, split at spaces.
std::vector<std::string> words_of(std::string_view text);

}  // namespace tensorkiln::graph
