#include "graph/definition.h"

#include <algorithm>

#include "base/error.h"
#include "os/fork.h"

namespace tensorkiln::graph {
namespace {

constinit std::mutex registries_mutex;
[[maybe_unused]] const bool is_fork_safe = hold_across_fork(registries_mutex);

constexpr std::size_t nodes_named = 3;

std::string full_name(const Operator& op) {
  const Definition& definition = *op.definition;
  return fmt::format("{}{}{} (opset {})", definition.domain, definition.domain.empty() ? "" : ".",
                     definition.type, op.version);
}

void check_side(const char* word, std::span<const Port> ports, std::span<const TensorDesc> values) {
  const bool dynamic = has_dynamic_port(ports);
  for (std::size_t i = 0; i < std::max(ports.size(), values.size()); ++i) {
    const bool given = i < values.size() && !values[i].name.empty();
    if (i >= ports.size() && !dynamic) {
      if (given)
        fail(ErrorKind::value, "it has {} {}s, expected at most {}", values.size(), word, ports.size());
      continue;
    }
    const Port::Kind kind = ports[std::min(i, ports.size() - 1)].kind;
    const bool needed =
        kind == Port::Kind::required || (kind == Port::Kind::dynamic && ports.size() == 1 && values.empty());
    if (needed && !given) fail(ErrorKind::value, "the {} {} is missing", word, port_label(ports, i));
  }
}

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
  // The old definition is destroyed after the lock is released, since its destructor may wait for Python's
  // GIL.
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

std::size_t PortList::size() const {
  const auto is_single = [](const Port& port) { return port.kind != Port::Kind::dynamic; };
  return std::max<std::size_t>(values_.size(), std::ranges::count_if(ports_, is_single));
}

bool PortList::is_connected(std::size_t position) const {
  return position < values_.size() && !values_[position].name.empty();
}

std::size_t PortList::position(std::string_view port) const {
  for (std::size_t i = 0; i < size(); ++i) {
    if (port_label(ports_, i) == port) return i;
  }
  if (!ports_.empty() && ports_.back().name == port) {
    refuse(ErrorKind::value, fmt::format("has the dynamic {} '{}', which needs an index", word_, port));
  }
  refuse(ErrorKind::value, fmt::format("has no {} '{}'", word_, port));
}

std::size_t PortList::position(std::size_t index) const {
  if (index >= size()) {
    refuse(ErrorKind::index, fmt::format("has no {} {}", word_, static_cast<std::int64_t>(index)));
  }
  return index;
}

std::size_t PortList::position(std::string_view port, std::size_t index) const {
  if (!has_dynamic_port(ports_) || ports_.back().name != port) {
    refuse(ErrorKind::value, fmt::format("has no dynamic {} '{}'", word_, port));
  }
  const std::size_t first = ports_.size() - 1;
  if (index >= size() - first) {
    refuse(ErrorKind::index,
           fmt::format("has no {} '{}[{}]'", word_, port, static_cast<std::int64_t>(index)));
  }
  return first + index;
}

const std::string& PortList::value(std::size_t position) const {
  if (!is_connected(position)) {
    refuse(ErrorKind::value, fmt::format("has nothing on its {} '{}'", word_, port_label(ports_, position)));
  }
  return values_[position].name;
}

void PortList::refuse(ErrorKind kind, const std::string& fault) const {
  constexpr std::size_t most = 32;
  std::vector<std::string> real;
  for (std::size_t i = 0; i < std::min(size(), most); ++i) {
    real.push_back(port_label(ports_, i) + (is_connected(i) ? "" : " (left out)"));
  }
  if (size() > most) real.push_back(fmt::format("and {} more", size() - most));
  fail(kind, "{} {}; its {}s are {} (node '{}')", op_.definition->type, fault, word_,
       real.empty() ? "none" : join(real), op_.name);
}

void check_supported(std::span<const Operator* const> operators) {
  std::map<std::string, std::vector<const Operator*>> faults;
  for (const Operator* op : operators) {
    if (!op->definition->compute) {
      faults[full_name(*op)].push_back(op);
      continue;
    }
    if (std::ranges::count(op->definition->attributes, any_attribute) != 0) continue;
    for (const auto& [name, value] : op->attributes) {
      if (!name.starts_with(note_prefix) && std::ranges::count(op->definition->attributes, name) == 0) {
        faults[fmt::format("{} with the attribute '{}'", full_name(*op), name)].push_back(op);
      }
    }
  }
  if (faults.empty()) return;

  std::vector<std::string> entries;
  for (const auto& [fault, nodes] : faults) {
    const auto named = std::span(nodes).first(std::min(nodes.size(), nodes_named));
    entries.push_back(fmt::format("{} at node{} {}", fault, nodes.size() > 1 ? "s" : "",
                                  quoted_list(named, &Operator::name)));
    if (nodes.size() > nodes_named) entries.back() += fmt::format(" and {} more", nodes.size() - nodes_named);
  }
  fail(ErrorKind::unsupported, "unsupported operator{}: {}", entries.size() > 1 ? "s" : "",
       join(entries, "; "));
}

void check_ports(const Operator& op) {
  check_side("input", op.definition->inputs, op.inputs);
  check_side("output", op.definition->outputs, op.outputs);
}

}  // namespace tensorkiln::graph
