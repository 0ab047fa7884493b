// `tk::op`: any registered operator, by name.
#include "frontends/array/named_operator.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <set>

#include "base/domain.h"
#include "base/error.h"
#include "expr/compute.h"
#include "frontends/array/evaluate.h"
#include "frontends/array/promotion.h"
#include "graph/conversion.h"
#include "graph/definition.h"
#include "ops/dtype_codes.h"
#include "ops/registry.h"

namespace tensorkiln {
namespace array {
namespace {

using graph::Port;

/// The domain and type that a name with no domain beside it stands for.
std::pair<std::string, std::string> resolve(std::string_view name) {
  const std::string whole(name);
  const auto standard = ops::registry().find("", whole, std::numeric_limits<int>::max());
  if (standard->compute && !standard->is_experimental) return {"", whole};
  if (const std::size_t dot = name.find_last_of(".:"); dot != name.npos)
    return {whole.substr(0, name.find_last_not_of(':', name[dot] == ':' ? dot : dot - 1) + 1),
            whole.substr(dot + 1)};
  std::set<std::string> domains;
  for (const auto& definition : ops::registry().all()) {
    if (definition->type == name) domains.insert(definition->domain);
  }
  // Graph Engine's names and the experimental ones are common, and must not get in the way of a user's.
  if (domains.size() > 1) domains.erase(graph::ge_domain);
  if (domains.size() > 1) domains.erase("");
  if (domains.size() > 1)
    fail(ErrorKind::value, "op: '{}' is in the domains {}; say which with domain=", name,
         quoted_list(domains));
  return {domains.empty() ? "" : *domains.begin(), whole};
}

Operand constant_from(const Attribute& attribute, std::string_view port) {
  const auto list = []<typename T>(const std::vector<T>& values) {
    return Operand(from_blob(values.data(), {std::ssize(values)}, dtype_of<T>).clone()).weak();
  };
  if (const auto* tensor = attribute.get_if<Tensor>()) return *tensor;
  if (const auto* integer = attribute.get_if<std::int64_t>()) return *integer;
  if (const auto* real = attribute.get_if<double>()) return *real;
  if (const auto* integers = attribute.get_if<std::vector<std::int64_t>>()) return list(*integers);
  if (const auto* reals = attribute.get_if<std::vector<double>>()) return list(*reals);
  fail(ErrorKind::type, "op: the input {} is {}, expected numbers", port, attribute.str());
}

/// 0 where the definition decides.
std::size_t default_output_count(const graph::Operator& op, const Operands& inputs) {
  const std::vector<Port>& ports = op.definition->outputs;
  const std::size_t required = std::ranges::count(ports, Port::Kind::required, &Port::kind);
  if (!graph::has_dynamic_port(ports)) return std::max<std::size_t>(required, 1);
  // Only the user's function knows, so `graph::apply_operator` is asked for all that it gives.
  if (op.definition->source != graph::Definition::Source::built_in) return 0;
  // A split says in one of three ways how many parts it has.
  if (const auto count = op.attributes.find("num_outputs"); count != op.attributes.end())
    return static_cast<std::size_t>(std::max<std::int64_t>(count->second.as<std::int64_t>(), 1));
  if (const auto sizes = op.attributes.find("split"); sizes != op.attributes.end())
    return sizes->second.as<std::vector<std::int64_t>>().size();
  if (const auto port = input_port(op, "split"); port && *port < inputs.size() && inputs[*port].defined())
    return product(shape_of(inputs[*port])).value();
  fail(ErrorKind::value, "op: {} has any number of outputs; say how many with outputs=", op.definition->type);
}

/// Definitions do not say what dtypes their ports have, so a literal's is found by trial. A float takes that
/// of the data. An integer does too if its rank is below `adopting_ranks`, and otherwise stays an int64.
Operands typed_literals(const graph::Operator& op, Operands inputs, int adopting_ranks) {
  const auto is_data = [](const Operand& x) {
    return x.defined() && !x.is_weak() && dtype_of_operand(x) != DType::bool_;
  };
  const auto first = std::ranges::find_if(inputs, is_data);
  const DType data = first != inputs.end() ? dtype_of_operand(*first) : DType::float32;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Operand& input = inputs[i];
    if (!input.is_weak()) continue;
    const DType given = dtype_of_operand(input);
    const std::string port = graph::port_label(op.definition->inputs, i);
    const bool is_ratio = port == "scales" || port == "roi";  // Resize's, which are float32 beside any data.
    if (!is_ratio && !is_float(given) && !(is_integer(given) && rank_of(input) < adopting_ranks)) continue;
    const DType dtype = is_ratio || (is_float(given) && !is_inexact(data)) ? DType::float32 : data;
    // A number is a run-time value, and a list a constant.
    if (rank_of(input) == 0) {
      settle(std::span(&input, 1), dtype);
    } else {
      input = cast(input, dtype).weak();
    }
  }
  return inputs;
}

}  // namespace

graph::Operator find_operator(std::string_view name, const OpOptions& options) {
  auto [domain, type] = options.domain ? std::pair(*options.domain, std::string(name)) : resolve(name);
  domain = canonical_domain(domain);
  if (options.version < 0) fail(ErrorKind::value, "op: version is {}, expected at least 1", options.version);
  auto definition = ops::registry().find(
      domain, type, options.version > 0 ? options.version : std::numeric_limits<int>::max());
  if (!definition->compute) {
    fail(ErrorKind::value, "op: there is no operator '{}'{}{}", type,
         domain.empty() ? "" : fmt::format(" in the domain '{}'", domain),
         options.version > 0 ? fmt::format(" at version {}", options.version) : "");
  }
  const int newest = domain.empty() ? std::max(ops::newest_opset, definition->since) : definition->since;
  return {.name = type,
          .definition = std::move(definition),
          .version = options.version > 0 ? options.version : newest};
}

std::optional<std::size_t> input_port(const graph::Operator& op, std::string_view name) {
  const std::vector<Port>& ports = op.definition->inputs;
  auto found = std::ranges::find(ports, name, &Port::name);
  // ONNX capitalises some names and not others: TopK's attribute k became its input K.
  if (found == ports.end() && op.definition->source == graph::Definition::Source::built_in) {
    const auto lower = [](unsigned char c) { return std::tolower(c); };
    found = std::ranges::find_if(
        ports, [&](const Port& port) { return std::ranges::equal(port.name, name, {}, lower); });
  }
  return found == ports.end() ? std::nullopt : std::optional<std::size_t>(found - ports.begin());
}

void feed(const graph::Operator& op, Operands& inputs, std::size_t port, Operand value) {
  if (inputs.size() <= port) inputs.resize(port + 1);
  if (inputs[port].defined()) {
    fail(ErrorKind::type, "{}: the input {} is given twice, by position and by name", op.definition->type,
         op.definition->inputs[port].name);
  }
  inputs[port] = std::move(value);
}

Operands call_operator(graph::Operator op, Operands inputs, int outputs, bool traced) {
  const graph::Definition& definition = *op.definition;
  std::erase_if(op.attributes, [&](const auto& attribute) {
    const auto& [name, value] = attribute;
    if (std::ranges::count(definition.attributes, name) > 0) return false;
    const auto port = input_port(op, name);
    if (!port && std::ranges::count(definition.attributes, graph::any_attribute) > 0) return false;
    if (!port) {
      fail(ErrorKind::type,
           "{}: there is no attribute or input '{}'; the attributes are {} and the inputs {}",
           definition.type, name, quoted_list(definition.attributes),
           quoted_list(definition.inputs, &Port::name));
    }
    feed(op, inputs, *port, constant_from(value, name));
    return true;
  });
  // ONNX's attributes name a dtype by number.
  for (auto& [name, value] : op.attributes) {
    const std::string* text = value.get_if<std::string>();
    if (text != nullptr && definition.domain.empty() && (name == "to" || name.ends_with("dtype")))
      value = ops::onnx_code_of(dtype_from_name(*text));
  }
  while (!inputs.empty() && !inputs.back().defined()) inputs.pop_back();
  try {
    if (!traced) device_of(inputs);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", definition.type, error.what());
  }

  constexpr std::size_t most_outputs = 1 << 16;
  const std::size_t count = outputs != 0 ? outputs : default_output_count(op, inputs);
  if (count > most_outputs)
    fail(ErrorKind::value, "{}: the number of outputs must be from 1 to {}", definition.type, most_outputs);

  const auto is_integer_literal = [](const Operand& x) {
    return x.is_weak() && is_integer(dtype_of_operand(x));
  };
  std::exception_ptr first_error;
  for (const int adopting_ranks : {0, 1, expr::max_rank + 1}) {
    try {
      return evaluate(op, typed_literals(op, inputs, adopting_ranks), count, traced);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::type || std::ranges::none_of(inputs, is_integer_literal)) throw;
      if (!first_error) first_error = std::current_exception();
    }
  }
  std::rethrow_exception(first_error);
}

}  // namespace array

std::vector<Operand> op(std::string_view name, std::vector<Operand> inputs, Attributes attributes,
                        const OpOptions& options) {
  graph::Operator found = array::find_operator(name, options);
  found.attributes = std::move(attributes);
  return array::call_operator(std::move(found), std::move(inputs), options.outputs);
}

}  // namespace tensorkiln
