#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

namespace tensorkiln {

/// The roots and all that they reach, depth first, each once and after its sources. It uses no recursion.
/// `sources_of(node)` gives a vector of nodes, and `key_of(node)` what tells nodes apart.
/// `on_cycle(node, source)` is called for an edge that closes a cycle, and should throw.
template <typename Node, typename SourcesOf, typename OnCycle, typename KeyOf = std::identity>
std::vector<Node> post_order(std::span<const Node> roots, SourcesOf sources_of, OnCycle on_cycle,
                             KeyOf key_of = {}) {
  struct Step {
    Node node;
    std::vector<Node> sources;
    std::size_t next = 0;
  };
  std::vector<Step> path;
  std::unordered_map<std::decay_t<std::invoke_result_t<KeyOf, const Node&>>, bool> is_on_path;
  const auto enter = [&](Node node) {
    const auto [entry, is_new] = is_on_path.try_emplace(key_of(node), true);
    if (is_new) {
      std::vector<Node> sources = sources_of(node);
      path.push_back({std::move(node), std::move(sources)});
    } else if (entry->second) {
      on_cycle(path.back().node, node);
    }
  };

  std::vector<Node> order;
  for (const Node& root : roots) {
    enter(root);
    while (!path.empty()) {
      Step& last = path.back();
      if (last.next < last.sources.size()) {
        enter(std::move(last.sources[last.next++]));
        continue;
      }
      is_on_path[key_of(last.node)] = false;
      order.push_back(std::move(last.node));
      path.pop_back();
    }
  }
  return order;
}

}  // namespace tensorkiln
