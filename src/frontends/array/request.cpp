#include "frontends/array/request.h"

#include <algorithm>

#include "frontends/array/shortcuts.h"
#include "ops/registry.h"
#include "os/fork.h"

namespace tensorkiln::array {
namespace {

constexpr std::size_t operands_described = 8;

graph::Operator use_of(const std::shared_ptr<const graph::Definition>& definition, Attributes attributes) {
  return {
      .name = definition->type, .definition = definition, .version = 1, .attributes = std::move(attributes)};
}

std::function<Tensors(Call&)> as_compute(Formula formula) {
  return [formula = std::move(formula)](Call& call) { return Tensors{formula(call)}; };
}

const FunctionTable& functions() {
  return lazy([] {
    auto* made = new FunctionTable;
    for (const auto define : {define_creation, define_elementwise, define_fft, define_indexing, define_layers,
                              define_manipulation, define_rearranging, define_reductions, define_sorting})
      define(*made);
    return made;
  });
}

/// "sum: axis 2 is out of range for 2 axes: x is f32[8, 64]".
std::string describe(const graph::Definition& function, const Operands& operands, std::string_view what) {
  std::vector<std::string> types;
  for (std::size_t i = 0; i < std::min(operands.size(), operands_described); ++i) {
    if (!operands[i].defined() || operands[i].is_weak()) continue;
    types.push_back(fmt::format("{} is {}{}", graph::port_label(function.inputs, i),
                                short_name(dtype_of_operand(operands[i])), to_string(shape_of(operands[i]))));
  }
  return fmt::format("{}: {}{}{}", function.type, what, types.empty() ? "" : ": ", join(types));
}

void check_operands(const graph::Definition& function, Operands& operands) {
  const std::vector<graph::Port>& ports = function.inputs;
  if (operands.size() < ports.size()) operands.resize(ports.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].defined() || ports[std::min(i, ports.size() - 1)].kind == graph::Port::Kind::optional)
      continue;
    const bool is_list = ports.back().kind == graph::Port::Kind::dynamic && operands.size() == 1;
    fail(is_list ? ErrorKind::value : ErrorKind::type, "{} is missing", graph::port_label(ports, i));
  }
}

}  // namespace

Ints Request::integers(std::string_view option, Ints otherwise) const {
  const auto found = options.find(option);
  if (found == options.end()) return otherwise;
  if (const auto* one = found->second.get_if<std::int64_t>()) return {*one};
  return attribute_as<Ints>(found->second, option);
}

ops::Axes Request::axes() const {
  return has("axis") ? ops::to_axes(integers("axis"), rank()) : ops::axis_range(0, rank());
}

DType Request::dtype(DType otherwise) const {
  return has("dtype") ? dtype_from_name(get<std::string>("dtype", "")) : otherwise;
}

Operand Request::delivered(const Operand& result) const {
  const DType wanted = dtype(dtype_of_operand(result));
  return result.is_traced() ? cast(result, wanted) : result.tensor().to(device(), wanted);
}

Operands Request::compute_all(std::size_t results, Attributes attributes) const {
  return evaluate(use_of(definition_, std::move(attributes)), operands, results);
}

std::optional<Operand> Request::try_rearranged(Rearranged rearranged) const {
  try {
    const auto results = try_kernel(
        {use_of(definition_, std::move(rearranged.attributes)), rearranged.inputs, rearranged.fixed});
    if (results)
      return rearranged.result_shape ? results->front().reshape(*rearranged.result_shape) : results->front();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::value) throw;
  }
  return std::nullopt;
}

Operand Request::trace(Formula formula) const {
  graph::Definition definition = *definition_;
  definition.compute = as_compute(std::move(formula));
  return evaluate(use_of(std::make_shared<const graph::Definition>(std::move(definition)), {}), operands,
                  1)[0];
}

void FunctionTable::add(std::string_view name, std::string_view ports, Body body, std::string_view attributes,
                        Formula formula) {
  // As an expression, it is never specialised on the values of its operands.
  graph::Definition definition{.type = std::string(name),
                               .inputs = graph::parse_ports(ports),
                               .outputs = graph::parse_ports("result"),
                               .attributes = graph::words_of(attributes),
                               .compute = as_compute(std::move(formula)),
                               .source = graph::Definition::Source::expression};
  entries_[name] = {std::make_shared<const graph::Definition>(std::move(definition)), std::move(body)};
}

void FunctionTable::add_several(std::string_view name, std::string_view ports, Body body, Formulas formulas) {
  add(name, ports, std::move(body));
  graph::Definition definition = *at(name).definition;
  definition.outputs = graph::parse_ports("results*");
  definition.compute = std::move(formulas);
  entries_[name].definition = std::make_shared<const graph::Definition>(std::move(definition));
}

const FunctionTable::Entry& FunctionTable::at(std::string_view name) const {
  const auto found = entries_.find(name);
  TK_ASSERT(found != entries_.end());
  return found->second;
}

expr::Tensor use_operator(Call& call, const std::string& type, Tensors inputs, Attributes attributes) {
  const graph::Operator op{.definition = ops::registry().find("", type, ops::newest_opset),
                           .version = ops::newest_opset,
                           .outputs = {{.name = "result"}},
                           .attributes = std::move(attributes)};
  Call inner(op, std::move(inputs), call.shape_env, call.scope);
  return op.definition->compute(inner)[0];
}

expr::Tensor truths_of(const expr::Tensor& x) {
  return x.dtype() == DType::bool_ ? x : ops::map(x, [](const PrimExpr& v) { return ne(v, 0); }, "truth");
}

Tensors inputs_as(const Call& call, DType dtype) {
  Tensors inputs = call.inputs();
  for (expr::Tensor& input : inputs) input = input.defined() ? ops::cast_to(dtype, input) : input;
  return inputs;
}

}  // namespace tensorkiln::array

namespace tensorkiln::detail {

std::vector<Operand> call_function(std::string_view name, std::vector<Operand> operands,
                                   const Attributes& options, std::span<const Dim> sizes) {
  const array::Arguments arguments{name, operands, options, sizes};
  if (Tensor result = array::take_shortcut(arguments); result.defined()) return {std::move(result)};
  array::ShortcutFinder finder(arguments);
  const auto& [definition, body] = array::functions().at(name);
  array::Request request(definition, std::move(operands), options, sizes);
  try {
    array::check_operands(*definition, request.operands);
    array::device_of(request.operands);
    std::vector<Operand> results = body(request);
    finder.finish(request.operands, results);
    return results;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(definition->type + ':')) throw;
    throw Error(error.kind(), array::describe(*definition, request.operands, error.what()));
  }
}

void throw_traced_result() {
  fail(ErrorKind::type, "an optional operand is a te::Tensor, so the first must be one too");
}

}  // namespace tensorkiln::detail
