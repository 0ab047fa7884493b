#include "graph/check.h"

#include <algorithm>

#include "base/error.h"
#include "graph/definition.h"
#include "graph/ports.h"

namespace tensorkiln::graph {
namespace {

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
