// Operators that users define by a formula.
#include <algorithm>

#include "base/domain.h"
#include "base/error.h"
#include "expr/compute.h"
#include "frontends/te/state.h"
#include "graph/definition.h"
#include "lower/call.h"
#include "lower/inline_function.h"
#include "ops/registry.h"

namespace tensorkiln {
namespace {

std::vector<graph::Port> as_ports(const std::vector<std::string>& names, const std::string& type) {
  std::vector<graph::Port> ports = graph::parse_ports(join(names, " "));
  const auto dynamic = std::ranges::find(ports, graph::Port::Kind::dynamic, &graph::Port::kind);
  if (ports.size() != names.size() || ports.end() - dynamic > 1) {
    fail(ErrorKind::value,
         "custom_op: the ports of {} are {}, expected single words, of which only the last ends in *", type,
         quoted_list(names));
  }
  return ports;
}

/// The formula sees placeholders for the inputs, so what it gives is a function that inlines like any other:
/// it can use no size or tensor but theirs.
graph::Tensors apply_formula(const OpFormula& formula, std::size_t ports, graph::Call& call) {
  te::Tensors given(std::max(ports, call.inputs().size())), placeholders;
  graph::Tensors arguments;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!call.has_input(i)) continue;
    const expr::Tensor& input = call.input(i);
    if (input->is_data()) {
      given[i] = api::wrap(input);
      continue;
    }
    placeholders.push_back(given[i] =
                               api::wrap(expr::placeholder(input.shape(), input.dtype(), call.label(i))));
    arguments.push_back(input);
  }
  Attributes attributes = call.attributes();
  std::erase_if(attributes, [](const auto& entry) { return entry.first.starts_with(graph::note_prefix); });
  const te::Tensors outputs = formula(given, attributes);
  return graph::inline_function(te::detail::collect(placeholders, outputs), arguments, call.shape_env);
}

}  // namespace

void custom_op(const std::string& domain, const std::string& name, OpFormula formula,
               const CustomOpOptions& options) {
  if (name.empty() || !formula || options.outputs.empty())
    fail(ErrorKind::value, "custom_op: an operator needs a name, a formula and an output");
  if (options.version < 1)
    fail(ErrorKind::value, "custom_op: the version of {} is {}, expected at least 1", name, options.version);
  const std::string own_domain = canonical_domain(domain);
  // The definition that this replaces must not die under the registry's lock: that may run Python code.
  const auto replaced = ops::registry().find(own_domain, name, options.version);
  ops::registry().add({.domain = own_domain,
                       .type = name,
                       .since = options.version,
                       .inputs = as_ports(options.inputs, name),
                       .outputs = as_ports(options.outputs, name),
                       .attributes = options.attributes,
                       .compute = [formula = std::move(formula), ports = options.inputs.size()](
                                      graph::Call& call) { return apply_formula(formula, ports, call); },
                       .source = graph::Definition::Source::expression});
}

}  // namespace tensorkiln
