#include "edge.h"

#include <algorithm>

#include "tensor/tensor_impl.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {

namespace {

using Kind = Edge::Kind;

/// A name that is not listed is a plain tensor's.
Edge::Type type_of(const Edge& edge, const std::string& name) {
  const auto found = edge.types.find(name);
  return found != edge.types.end() ? found->second : Edge::Type();
}

}  // namespace

std::vector<std::string> EdgeValues::names_of(std::span<const TensorDesc> ports) const {
  std::vector<std::string> names;
  for (const TensorDesc& port : ports) {
    const auto whole = state_.edge.types.find(std::string_view(port.name).substr(0, port.name.rfind('#')));
    const bool is_part = whole != state_.edge.types.end() &&
                         std::ranges::count(whole->second.parts(whole->first), port.name) > 0;
    if (!is_part || names.empty() || names.back() != whole->first)
      names.push_back(is_part ? whole->first : port.name);
  }
  return names;
}

nb::list EdgeValues::declared(std::span<const TensorDesc> ports) const {
  return to_list(names_of(ports), [&](const std::string& name) {
    const Edge::Type type = type_of(state_.edge, name);
    const std::vector<std::string> parts = type.parts(name);
    const auto port = std::ranges::find(ports, type.kind == Kind::sequence ? parts.front() : parts.back(),
                                        &TensorDesc::name);
    if (port == ports.end()) fail(ErrorKind::value, "the program lacks a part of '{}'", name);
    const nb::object desc = nb::cast(*port), dtype = desc.attr("dtype");
    std::string text =
        type.has_strings ? "tensor(string)" : fmt::format("tensor({})", nb::str(dtype.attr("name")).c_str());
    if (type.kind == Kind::map || type.kind == Kind::rows)
      text = fmt::format("map({},{})", type.has_string_keys ? "string" : "int64", text);
    if (type.kind == Kind::sequence || type.kind == Kind::rows) text = fmt::format("seq({})", text);
    return nb::make_tuple(text_of(name), type.is_plain() ? dtype : text_of(text),
                          type.kind == Kind::tensor ? nb::list(desc.attr("shape")) : nb::list());
  });
}

std::int64_t EdgeValues::code_of(nb::handle string) {
  // As in ONNX Runtime, any other object in an array counts as its text. A missing value is then "nan" or
  // "None".
  const nb::object text = PyBytes_Check(string.ptr()) ? string.attr("decode")() : nb::str(string);
  const std::string_view utf8 = as_text(text, "a string");
  if (const auto known = state_.codes.find(utf8); known != state_.codes.end()) return known->second;
  const auto [entry, is_new] =
      others_.try_emplace(std::string(utf8), state_.edge.strings.size() + others_.size());
  if (is_new) objects_[entry->second] = text;
  return entry->second;
}

nb::handle EdgeValues::string_at(std::int64_t code) {
  nb::object& object = objects_[code];
  if (object.is_valid()) return object;
  if (code < 0 || code >= std::ssize(state_.edge.strings))
    fail(ErrorKind::value, "no string has the code {}", code);
  return object = text_of(state_.edge.strings[code]);
}

DType EdgeValues::dtype_of_port(const std::string& name) const {
  const auto found = std::ranges::find(state_.required_inputs, name, &TensorDesc::name);
  return found != state_.required_inputs.end() ? found->dtype : DType::float64;
}

Tensor EdgeValues::to_tensor(nb::handle array, bool has_strings) {
  if (!has_strings) return as_tensor(array);
  if (is_array(array) &&
      (!is_numpy(array) || std::string_view("OUST").find(nb::str(array.attr("dtype").attr("kind")).c_str()) ==
                               std::string_view::npos))
    fail(ErrorKind::type, "expected strings, got numbers");
  const nb::object objects = numpy_module().attr("asarray")(array, "O");
  Tensor codes = empty(as_integers(objects.attr("shape"), "shape"), DType::int64);
  auto* next = codes.data<std::int64_t>();
  for (const nb::handle string : nb::list(objects.attr("ravel")().attr("tolist")()))
    *next++ = code_of(string);
  return codes;
}

nb::object EdgeValues::to_array(const Tensor& tensor, bool has_strings) {
  if (!has_strings) return to_python(tensor);
  const Tensor codes = convert(tensor, Device(), DType::int64).contiguous();
  const nb::list strings = to_list(std::span(codes.data<const std::int64_t>(), codes.numel()),
                                   [&](std::int64_t code) { return string_at(code); });
  return numpy_module().attr("array")(strings, "O").attr("reshape")(to_tuple(codes.shape()));
}

std::pair<Tensor, Tensor> EdgeValues::flatten_sequence(nb::handle objects, const Edge::Type& type,
                                                       std::span<const std::string> parts) {
  if (!is_list(objects)) fail(ErrorKind::type, "expected a list of arrays, got {}", class_of(objects));
  std::vector<Tensor> items;
  std::int64_t count = 0;
  for (const nb::handle object : objects)
    count += items.emplace_back(to_tensor(object, type.has_strings)).numel();
  const auto port = std::ranges::find(state_.required_inputs, parts[1], &TensorDesc::name);
  const bool has_rank = port != state_.required_inputs.end() && port->shape[1].is_constant();
  const std::int64_t rank = !items.empty() ? items[0].ndim() : has_rank ? port->shape[1].value() : 1;
  const Tensor elements = empty({count}, items.empty() ? dtype_of_port(parts[0]) : items[0].dtype()),
               shapes = empty({std::ssize(items), rank}, DType::int64);
  auto* sizes = shapes.data<std::int64_t>();
  std::int64_t start = 0;
  for (const Tensor& item : items) {
    if (item.ndim() != rank || item.dtype() != elements.dtype())
      fail(ErrorKind::value, "the items differ in rank or dtype");
    sizes = std::ranges::copy(item.shape(), sizes).out;
    elements.slice(0, start, start + item.numel()).reshape(item.shape()).copy_from(item);
    start += item.numel();
  }
  return {elements, shapes};
}

std::pair<Tensor, Tensor> EdgeValues::flatten_map(nb::handle map, const Edge::Type& type, DType dtype) {
  // ONNX Runtime takes a list of one map too.
  const nb::dict given =
      as_dict(is_list(map) && nb::len(map) == 1 ? nb::object(map[0]) : nb::borrow(map), "a map");
  std::map<std::int64_t, nb::object> sorted;
  for (const auto [key, value] : given) {
    if (type.has_string_keys) as_text(key, "a key");
    sorted[type.has_string_keys ? code_of(key) : as_integer(key, "a key")] = nb::borrow(value);
  }
  const Tensor keys = empty({std::ssize(sorted)}, DType::int64);
  std::ranges::transform(sorted, keys.data<std::int64_t>(), [](const auto& entry) { return entry.first; });
  const nb::list values = to_list(sorted, [](const auto& entry) { return entry.second; });
  return {keys, type.has_strings ? to_tensor(values, true) : from_nested(values, dtype)};
}

bool EdgeValues::flatten(std::string_view name, nb::handle value, std::map<std::string, Tensor>& tensors) {
  const auto found = state_.edge.types.find(name);
  if (found == state_.edge.types.end()) return false;
  const Edge::Type& type = found->second;
  const std::vector<std::string> parts = type.parts(found->first);
  if (type.kind == Kind::sequence) {
    std::tie(tensors[parts[0]], tensors[parts[1]]) = flatten_sequence(value, type, parts);
  } else if (type.kind == Kind::map) {
    std::tie(tensors[parts[0]], tensors[parts[1]]) = flatten_map(value, type, dtype_of_port(parts[1]));
  } else {
    tensors[parts[0]] = to_tensor(value, type.has_strings);
  }
  return true;
}

nb::list EdgeValues::to_sequence(const Tensor& elements, const Tensor& given_shapes, bool has_strings) {
  const Tensor shapes = convert(given_shapes, Device(), DType::int64).contiguous();
  nb::list items;
  for (std::int64_t k = 0, start = 0; k < shapes.size(0); ++k) {
    const IntList shape = std::span(shapes.data<const std::int64_t>() + k * shapes.size(1), shapes.size(1));
    const std::int64_t first = std::exchange(start, start + checked_numel(shape, elements.dtype()));
    items.append(to_array(elements.slice(0, first, start).reshape(shape), has_strings));
  }
  return items;
}

nb::list EdgeValues::to_maps(const Tensor& given, const Edge::Type& type) {
  const Tensor rows = convert(given, Device(), DType::float32).contiguous();
  if (rows.ndim() != 2 || rows.size(1) != std::ssize(type.keys))
    fail(ErrorKind::value, "a map's values do not fit its keys");
  std::vector<nb::object> keys;
  keys.reserve(type.keys.size());
  for (const std::int64_t key : type.keys)
    keys.push_back(type.has_string_keys ? nb::borrow(string_at(key)) : nb::int_(key));
  nb::list sorted = to_list(keys, std::identity());
  sorted.sort();
  nb::dict blank;
  for (const nb::handle key : sorted) blank[key] = nb::none();
  const float* value = rows.data<const float>();
  nb::list maps;
  for (std::int64_t row = 0; row < rows.size(0); ++row) {
    // A copy needs no growing.
    const nb::object map = checked(PyDict_Copy(blank.ptr()));
    for (const nb::object& key : keys) {
      if (PyDict_SetItem(map.ptr(), key.ptr(), checked(PyFloat_FromDouble(*value++)).ptr()) != 0)
        throw nb::python_error();
    }
    maps.append(map);
  }
  return maps;
}

nb::dict EdgeValues::restore(const Outputs& outputs) {
  nb::dict results;
  if (is_plain()) {
    for (const auto [name, tensor] : outputs) results[text_of(name)] = to_python(tensor);
    return results;
  }
  for (const std::string& name : names_of(*state_.outputs)) {
    const Edge::Type type = type_of(state_.edge, name);
    const std::vector<std::string> parts = type.parts(name);
    results[text_of(name)] = type.kind == Kind::sequence
                                 ? to_sequence(outputs[parts[0]], outputs[parts[1]], type.has_strings)
                             : type.kind == Kind::rows ? to_maps(outputs[name], type)
                                                       : to_array(outputs[name], type.has_strings);
  }
  return results;
}

}  // namespace tensorkiln::python
