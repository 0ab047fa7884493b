#include "frontends/ge/translation.h"

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "frontends/ge/node.h"
#include "frontends/graph/state.h"
#include "graph/conversion.h"
#include "graph/definition.h"
#include "ops/dtype_codes.h"
#include "ops/registry.h"
#include "tensor/format.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::ge::detail {
namespace {

constexpr std::pair<Format, std::string_view> formats[] = {
    {FORMAT_ND, "ND"},           {FORMAT_NCHW, "NCHW"},           {FORMAT_NHWC, "NHWC"},
    {FORMAT_NC1HWC0, "NC1HWC0"}, {FORMAT_FRACTAL_Z, "FRACTAL_Z"}, {FORMAT_FRACTAL_NZ, "FRACTAL_NZ"},
    {FORMAT_HWCN, "HWCN"}};

std::vector<Dim> named_sizes(const Shape& shape, const std::string& name) {
  std::vector<Dim> sizes;
  for (const int64_t size : shape.GetDims()) {
    if (size < UNKNOWN_DIM) fail(ErrorKind::value, "'{}' has the shape {}", name, list_text(shape.GetDims()));
    sizes.push_back(size == UNKNOWN_DIM ? Dim(fmt::format("{}.{}", name, sizes.size())) : size);
  }
  return sizes;
}

Shape numbered_sizes(const std::vector<Dim>& shape) {
  std::vector<int64_t> sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(),
                         [](const Dim& size) { return size.is_constant() ? size.value() : UNKNOWN_DIM; });
  return Shape(std::move(sizes));
}

void copy_format(const TensorDesc& desc, tk::TensorDesc& result) {
  if (desc.GetFormat() == FORMAT_ND) return;
  tk::TensorDesc formatted = result;
  try {
    formatted.format = format_from_name(name_of(desc.GetFormat()));
    if (is_blocked(formatted.format)) {
      formatted.origin_shape = named_sizes(desc.GetOriginShape(), result.name);
      formatted.origin_format = format_from_name(name_of(desc.GetOriginFormat()));
    }
    check_format(formatted);
  } catch (const Error&) {
    return;
  }
  result = std::move(formatted);
}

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

/// Graph Engine's annotations get `graph::note_prefix`. `compile` refuses any other attribute that the
/// definition does not read.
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
                     tensor != nullptr ? from_ge(*tensor).clone() : std::get<Attribute>(value));
    }
  }
  return result;
}

bool is_image(Format format) { return format == FORMAT_NCHW || format == FORMAT_NHWC; }

/// The format set on the port wins, then the attribute if it was set, then the source's format. ND means that
/// the attribute applies.
Format format_of_input(const Node& node, std::size_t input, Format source_formats,
                       const std::string& attribute) {
  return given_format(node.inputs[node.inputs.find(input)],
                      node.attributes.contains(attribute) ? FORMAT_ND : source_formats);
}

void settle_format(const Node& node, std::size_t input, Format source_formats, const std::string& name,
                   Attributes& attributes) {
  const Format format = format_of_input(node, input, source_formats, name);
  if (format != FORMAT_ND) attributes[name] = name_of(format);
}

Format format_in(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  const auto* text = found != attributes.end() ? found->second.get_if<std::string>() : nullptr;
  return text != nullptr ? format_named(*text) : FORMAT_ND;
}

/// A pool's `ksize` is in the order of `data_format`, so an image in another would be pooled along its
/// channels.
void check_pool_format(const Node& node, Format source_formats, const Attributes& attributes) {
  const Format given = format_of_input(node, 0, source_formats, "data_format"),
               read = format_in(attributes, "data_format");
  if (is_image(given) && is_image(read) && given != read) {
    fail(ErrorKind::value, "{}: its input is {}, but its data_format is {}", node.title(), name_of(given),
         name_of(read));
  }
}

Format result_format(const Node& node, const graph::Operator& op, std::span<const Format> source_formats) {
  if (graph::is_conversion(op)) return format_in(op.attributes, "dst_format");
  constexpr std::array reordering = {"BatchMatMul", "Flatten",   "MatMul",    "MatMulV2",
                                     "Reshape",     "Transpose", "TransposeD"};
  if (std::ranges::count(reordering, node.type) > 0) return FORMAT_ND;
  if (const Format format = format_in(op.attributes, "data_format");
      is_image(format) && node.type != "BiasAdd")
    return format;
  for (std::size_t i = 0; i < source_formats.size(); ++i) {
    const Format format = given_format(node.inputs[node.inputs.find(i)], source_formats[i]);
    if (format != FORMAT_ND) return format;
  }
  return FORMAT_ND;
}

}  // namespace

std::string name_of(Format format) {
  const auto* found = std::ranges::find(formats, format, &std::pair<Format, std::string_view>::first);
  return found != std::end(formats) ? std::string(found->second) : std::to_string(format);
}

Format format_named(std::string_view name) {
  const auto* found = std::ranges::find(formats, name, &std::pair<Format, std::string_view>::second);
  return found != std::end(formats) ? found->first : FORMAT_ND;
}

bool has_rank(const TensorDesc& desc) { return desc.GetShape().GetDims() != std::vector{UNKNOWN_DIM_NUM}; }

tk::TensorDesc from_ge(const TensorDesc& desc, const std::string& name) {
  tk::TensorDesc result{.dtype = ops::dtype_from_ge(desc.GetDataType()), .name = name};
  if (!has_rank(desc)) return result;
  result.shape = named_sizes(desc.GetShape(), name);
  std::vector<std::pair<int64_t, int64_t>> ranges;
  desc.GetShapeRange(ranges);
  if (!ranges.empty() && ranges.size() != result.shape.size()) {
    fail(ErrorKind::value, "'{}' has {} axes, but a shape range for {}", name, result.shape.size(),
         ranges.size());
  }
  for (std::size_t axis = 0; axis < ranges.size(); ++axis) {
    if (result.shape[axis].is_constant()) continue;
    const auto [low, high] = ranges[axis];
    const DimRange range(std::max<int64_t>(low, 0), high == UNKNOWN_DIM ? Interval().high : high);
    if (range.low > range.high)
      fail(ErrorKind::value, "axis {} of '{}' has the range {} to {}", axis, name, low, high);
    result.ranges.emplace_back(result.shape[axis].str(), range);
  }
  copy_format(desc, result);
  return result;
}

TensorDesc to_ge(const tk::TensorDesc& desc) {
  TensorDesc result(numbered_sizes(desc.shape), format_named(format_name(desc.format)),
                    static_cast<DataType>(ops::dtype_to_ge(desc.dtype)));
  const bool blocked = is_blocked(desc.format);
  result.SetOriginShape(numbered_sizes(blocked ? desc.origin_shape : desc.shape));
  result.SetOriginFormat(format_named(format_name(blocked ? desc.origin_format : desc.format)));
  if (std::ranges::all_of(desc.shape, &Dim::is_constant)) return result;
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const Dim& size : desc.shape) {
    const auto given = std::ranges::find(desc.ranges, size.str(), &std::pair<std::string, DimRange>::first);
    const Interval range =
        given != desc.ranges.end() ? Interval{given->second.low, given->second.high} : range_of(size);
    ranges.emplace_back(std::max<int64_t>(range.low, 0),
                        range.high == Interval().high ? UNKNOWN_DIM : range.high);
  }
  result.SetShapeRange(ranges);
  return result;
}

tk::Tensor from_ge(const Tensor& tensor) {
  const auto& [desc, bytes] = Access::state(tensor);
  const DType dtype = ops::dtype_from_ge(desc.GetDataType());
  const std::vector<int64_t> shape = desc.GetShape().GetDims();
  const int64_t needed = checked_numel(shape, dtype) * itemsize(dtype);
  if (std::cmp_not_equal(needed, tensor.GetSize())) {
    fail(ErrorKind::value, "the tensor's description, {}{}, needs a size of {} bytes, but it has {}",
         dtype_name(dtype), list_text(shape), needed, tensor.GetSize());
  }
  return with_format_of(from_ge(desc, ""),
                        from_blob(tensor.GetData(), shape, dtype, [keep = bytes](void*) {}));
}

Tensor to_ge(const tk::Tensor& tensor) {
  Tensor result(to_ge(tensor.desc()));
  result.MutableTensorDesc().SetSize(tensor.nbytes());
  Access::state(result).bytes = tensor.is_read_only() ? tensor.clone() : tensor.contiguous();
  return result;
}

Format given_format(const Slot& slot, Format otherwise) {
  if (slot.known != Slot::Known::given) return otherwise;
  for (const Format format : {slot.desc.GetFormat(), slot.desc.GetOriginFormat()}) {
    if (format != FORMAT_ND && format != FORMAT_RESERVED) return format;
  }
  return otherwise;
}

TranslatedNode translate(const Node& node, std::span<const Format> source_formats) {
  check_attributes(node);
  graph::Operator op{.name = node.name,
                     .definition = node.loaded ? node.loaded->definition : definition_of(node)};
  op.version = node.loaded                     ? node.loaded->version
               : op.definition->domain.empty() ? ops::newest_opset
                                               : op.definition->since;
  op.attributes = attributes_of(node, *op.definition);
  if (op.definition->domain == graph::ge_domain && !source_formats.empty()) {
    if (node.type == "Conv2D" || node.type == "PRelu")
      settle_format(node, 0, source_formats[0], "data_format", op.attributes);
    if (node.type == "Conv2D" && source_formats.size() >= 2)
      settle_format(node, 1, source_formats[1], "filter_format", op.attributes);
    if (op.attributes.contains("ksize") && !node.loaded)
      check_pool_format(node, source_formats[0], op.attributes);
  }
  if (graph::is_conversion(op) && !source_formats.empty()) {
    const Slot& source = node.inputs[node.inputs.find(std::size_t{0})];
    if (source.known == Slot::Known::given)
      graph::complete_conversion(op.attributes, from_ge(source.desc, node.name));
  }
  const Format format = result_format(node, op, source_formats);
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
