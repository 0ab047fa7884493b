// Writing Graphviz's language.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorkiln::graph {

/// Names and labels may hold any bytes, and stay text. A label that is too long for Graphviz is cut short.
class Digraph {
 public:
  using Label = std::vector<std::string>;  ///< Its lines.

  explicit Digraph(std::string_view name);

  /// Nodes are numbered from 0. `style` is attributes, as in "shape=ellipse".
  std::size_t add_node(std::string_view style, const Label& label);
  void add_edge(std::size_t from, std::size_t to, const Label& label);
  /// The nodes that are added between these two are drawn in a frame. Frames nest.
  void open_frame(const Label& label);
  void close_frame();

  std::size_t size() const { return nodes_; }
  std::string finish();

 private:
  /// Edges come last, since one inside a frame would pull both of its nodes in.
  std::string text_, edges_;
  std::size_t nodes_ = 0, frames_ = 0;
};

}  // namespace tensorkiln::graph
