#include "graph/definition.h"

#include <algorithm>

#include "base/error.h"
#include "graph/ports.h"
#include "os/fork.h"

namespace tensorkiln::graph {
namespace {

constinit std::mutex registries_mutex;
[[maybe_unused]] const bool is_fork_safe = hold_across_fork(registries_mutex);

}  // namespace

std::vector<Port> parse_ports(std::string_view text) {
  std::vector<Port> ports;
  for (std::string& word : words_of(text)) {
    const Port::Kind kind = word.ends_with('?')   ? Port::Kind::optional
                            : word.ends_with('*') ? Port::Kind::dynamic
                                                  : Port::Kind::required;
    if (kind != Port::Kind::required) word.pop_back();
    ports.push_back({std::move(word), kind});
  }
  return ports;
}

std::string port_label(std::span<const Port> ports, std::size_t position) {
  if (has_dynamic_port(ports) && position + 1 >= ports.size()) {
    return fmt::format("{}[{}]", ports.back().name, position + 1 - ports.size());
  }
  return position < ports.size() ? ports[position].name : std::to_string(position);
}

void Registry::add(Definition definition) {
  const std::tuple key(definition.domain, definition.type, definition.since);
  auto shared = std::make_shared<const Definition>(std::move(definition));
  const std::lock_guard lock(registries_mutex);
  // The old one is dropped after the lock, since that may wait for Python.
  definitions_[key].swap(shared);
}

std::shared_ptr<const Definition> Registry::find(const std::string& domain, const std::string& type,
                                                 int version) const {
  const std::lock_guard lock(registries_mutex);
  if (auto next = definitions_.upper_bound({domain, type, version}); next != definitions_.begin()) {
    const auto& candidate = std::prev(next)->second;
    if (candidate->domain == domain && candidate->type == type) return candidate;
  }
  return std::make_shared<const Definition>(Definition{.domain = domain, .type = type});
}

std::vector<std::shared_ptr<const Definition>> Registry::all() const {
  const std::lock_guard lock(registries_mutex);
  std::vector<std::shared_ptr<const Definition>> result;
  result.reserve(definitions_.size());
  for (const auto& entry : definitions_) result.push_back(entry.second);
  return result;
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(' ', start), text.size());
    if (end > start) words.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

}  // namespace tensorkiln::graph
