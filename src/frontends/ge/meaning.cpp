#include "frontends/ge/meaning.h"

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "frontends/ge/convert.h"
#include "frontends/graph/state.h"
#include "graph/check.h"
#include "graph/conversion.h"
#include "ops/registry.h"

namespace tensorkiln::ge::detail {
namespace {

using graph::Definition;

std::shared_ptr<const Definition> definition_of(const Node& node) {
  auto own = ops::registry().find(graph::ge_domain, node.type, 1);
  if (is_built_in(node.type)) return own;
  std::set<std::string> domains;
  for (const auto& definition : ops::registry().all()) {
    if (definition->type == node.type && definition->source != Definition::Source::built_in)
      domains.insert(definition->domain);
  }
  if (domains.empty()) return own;
  if (domains.size() > 1) {
    fail(ErrorKind::value, "{}: the domains '{}' and '{}' both define that type", node.title(),
         *domains.begin(), *std::next(domains.begin()));
  }
  return ops::registry().find(*domains.begin(), node.type, INT_MAX);
}

/// Annotations become notes. Any other attribute that the definition does not read is refused by `compile`.
Attributes attributes_of(const Node& node, const Definition& definition) {
  const auto takes = [&](std::string_view name) {
    return std::ranges::count(definition.attributes, name) > 0;
  };
  Attributes result;
  for (const auto* values : {&node.attributes, &node.defaults}) {
    for (const auto& [name, value] : *values) {
      const bool was_note =
          node.loaded && node.loaded->attributes.contains(std::string(graph::note_prefix) + name);
      const bool is_note = (was_note || is_annotation(name)) && !takes(name) && !takes(graph::any_attribute);
      const Tensor* tensor = std::get_if<Tensor>(&value);
      if (is_note && tensor != nullptr && tensor->IsValid() != GRAPH_SUCCESS) continue;
      if (tensor != nullptr && tensor->GetData() == nullptr && values == &node.defaults) continue;
      result.emplace(is_note ? std::string(graph::note_prefix) + name : name,
                     tensor != nullptr ? to_ours(*tensor).clone() : std::get<Attribute>(value));
    }
  }
  return result;
}

bool is_image(Format format) { return format == FORMAT_NCHW || format == FORMAT_NHWC; }

/// A format on the port comes first, then the attribute if it was set, then the source's format. ND leaves
/// it to the attribute.
Format format_of_input(const Node& node, std::size_t input, Format arriving, const std::string& attribute) {
  return given_format(node.inputs[node.inputs.find(input)],
                      node.attributes.contains(attribute) ? FORMAT_ND : arriving);
}

void settle_format(const Node& node, std::size_t input, Format arriving, const std::string& name,
                   Attributes& attributes) {
  const Format format = format_of_input(node, input, arriving, name);
  if (format != FORMAT_ND) attributes[name] = name_of(format);
}

Format format_in(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  const auto* text = found != attributes.end() ? found->second.get_if<std::string>() : nullptr;
  return text != nullptr ? format_named(*text) : FORMAT_ND;
}

/// A pool's `ksize` is in the order of `data_format`, so an image in another would be pooled along its
/// channels.
void check_pool_format(const Node& node, Format arriving, const Attributes& attributes) {
  const Format given = format_of_input(node, 0, arriving, "data_format"),
               read = format_in(attributes, "data_format");
  if (is_image(given) && is_image(read) && given != read) {
    fail(ErrorKind::value, "{}: its input is {}, but its data_format is {}", node.title(), name_of(given),
         name_of(read));
  }
}

Format result_format(const Node& node, const graph::Operator& op, std::span<const Format> arriving) {
  if (graph::is_conversion(op)) return format_in(op.attributes, "dst_format");
  constexpr std::array reordering = {"BatchMatMul", "Flatten",   "MatMul",    "MatMulV2",
                                     "Reshape",     "Transpose", "TransposeD"};
  if (std::ranges::count(reordering, node.type) > 0) return FORMAT_ND;
  if (const Format format = format_in(op.attributes, "data_format");
      is_image(format) && node.type != "BiasAdd")
    return format;
  for (std::size_t i = 0; i < arriving.size(); ++i) {
    const Format format = given_format(node.inputs[node.inputs.find(i)], arriving[i]);
    if (format != FORMAT_ND) return format;
  }
  return FORMAT_ND;
}

}  // namespace

Format given_format(const Slot& slot, Format otherwise) {
  if (slot.known != Slot::Known::given) return otherwise;
  for (const Format format : {slot.desc.GetFormat(), slot.desc.GetOriginFormat()}) {
    if (format != FORMAT_ND && format != FORMAT_RESERVED) return format;
  }
  return otherwise;
}

Meaning meaning_of(const Node& node, std::span<const Format> arriving) {
  check_attributes(node);
  graph::Operator op{.name = node.name,
                     .definition = node.loaded ? node.loaded->definition : definition_of(node)};
  op.version = node.loaded                     ? node.loaded->version
               : op.definition->domain.empty() ? ops::newest_opset
                                               : op.definition->since;
  op.attributes = attributes_of(node, *op.definition);
  if (op.definition->domain == graph::ge_domain && !arriving.empty()) {
    if (node.type == "Conv2D" || node.type == "PRelu")
      settle_format(node, 0, arriving[0], "data_format", op.attributes);
    if (node.type == "Conv2D" && arriving.size() >= 2)
      settle_format(node, 1, arriving[1], "filter_format", op.attributes);
    if (op.attributes.contains("ksize") && !node.loaded) check_pool_format(node, arriving[0], op.attributes);
  }
  if (graph::is_conversion(op) && !arriving.empty()) {
    const Slot& source = node.inputs[node.inputs.find(std::size_t{0})];
    if (source.known == Slot::Known::given)
      graph::complete_conversion(op.attributes, to_ours(source.desc, node.name));
  }
  const Format format = result_format(node, op, arriving);
  return {std::move(op), format};
}

tk::Graph finish(graph::Graph graph) {
  tk::detail::GraphState::Definitions saved;
  for (const graph::Operator& op : graph.operators) {
    const Definition& definition = *op.definition;
    if (definition.source == Definition::Source::expression &&
        op.definition != ops::registry().find(definition.domain, definition.type, op.version)) {
      saved.insert(op.definition);
    }
  }
  const tk::Graph result = tk::detail::GraphAccess::adopt(std::move(graph), std::move(saved));
  for (tk::Operator op : result.operators()) {
    if (op.type() != "TransData" || op.domain() != graph::ge_domain || op.inputs().empty()) continue;
    Attributes attributes = op.attributes();
    const std::optional<tk::TensorDesc> source = tk::detail::GraphAccess::try_desc(result, op.inputs()[0]);
    if (attributes.contains("origin_shape") || !source || source->origin_shape.empty()) continue;
    graph::complete_conversion(attributes, *source);
    op.set_attribute("origin_shape", attributes.at("origin_shape"));
  }
  return result;
}

}  // namespace tensorkiln::ge::detail
