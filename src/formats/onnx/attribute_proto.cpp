#include "formats/onnx/attribute_proto.h"

#include <array>
#include <bit>
#include <bitset>

#include "base/error.h"
#include "base/text.h"

namespace tensorkiln::onnx {
namespace {

using Type = AttributeProto::Type;

/// By `Type`, as onnx.proto has them.
constexpr std::array type_names = {
    "UNDEFINED", "FLOAT",   "INT",    "STRING",        "TENSOR",         "GRAPH",      "FLOATS",     "INTS",
    "STRINGS",   "TENSORS", "GRAPHS", "SPARSE_TENSOR", "SPARSE_TENSORS", "TYPE_PROTO", "TYPE_PROTOS"};

/// A flag for each `Type`.
using Types = std::bitset<type_names.size()>;

Type first_of(const Types& types) { return static_cast<Type>(std::countr_zero(types.to_ulong())); }

/// Stores a value field in `attribute`, and returns its type. Returns `undefined` for any other field.
Type read_value(const Fields& field, AttributeProto& attribute) {
  switch (field.key()) {
    case wire::fixed32(2): attribute.real = field.real(); return Type::real;
    case wire::varint(3): attribute.integer = field.integer(); return Type::integer;
    case wire::bytes(4): attribute.text = field.bytes(); return Type::text;
    case wire::bytes(5): attribute.tensor.push_back(field.bytes()); return Type::tensor;
    case wire::bytes(6): attribute.graph.push_back(field.bytes()); return Type::graph;
    case wire::fixed32(7):
    case wire::bytes(7):
      for (std::string_view run = field.fixed_values(sizeof(float)); !run.empty();
           run.remove_prefix(sizeof(float)))
        attribute.reals.push_back(load_element<float>(run.data()));
      return Type::reals;
    case wire::varint(8):
    case wire::bytes(8): field.append_integers(attribute.integers); return Type::integers;
    case wire::bytes(9): attribute.texts.emplace_back(field.bytes()); return Type::texts;
    case wire::bytes(10): return Type::tensors;
    case wire::bytes(11): return Type::graphs;
    case wire::bytes(14): return Type::type;
    case wire::bytes(15): return Type::types;
    case wire::bytes(22): attribute.sparse_tensor.push_back(field.bytes()); return Type::sparse_tensor;
    case wire::bytes(23): return Type::sparse_tensors;
    default: return Type::undefined;
  }
}

}  // namespace

AttributeProto read_attribute(std::string_view message, bool in_function) {
  AttributeProto attribute;
  // A writer may store every field, or omit a zero, so only a field that is `filled` (not zero) is firm
  // evidence of the type.
  Types stored, filled;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::bytes(1)) {
      attribute.name = valid_utf8(fields.bytes());
    } else if (fields.key() == wire::bytes(21)) {
      attribute.reference = valid_utf8(fields.bytes());
    } else if (fields.key() == wire::varint(20)) {
      if (fields.integer32() >= 0 && fields.integer32() < std::ssize(type_names))
        attribute.type = static_cast<Type>(fields.integer32());
    } else if (const Type type = read_value(fields, attribute); type != Type::undefined) {
      stored.set(static_cast<std::size_t>(type));
      filled.set(static_cast<std::size_t>(type), !fields.is_zero());
    }
  }
  if (in_function && !attribute.reference.empty()) return attribute;

  if (attribute.type == Type::undefined) {
    const Types& candidates = filled.any() ? filled : stored;
    if (candidates.count() > 1)
      fail(ErrorKind::value, "the attribute '{}' has no type, and values of several", attribute.name);
    attribute.type = candidates.any() ? first_of(candidates) : Type::texts;
  }
  if (!stored[static_cast<std::size_t>(attribute.type)]) {
    if (filled.any()) {
      fail(ErrorKind::value, "the attribute '{}' has the type {}, but its value is of the type {}",
           attribute.name, type_names[static_cast<std::size_t>(attribute.type)],
           type_names[static_cast<std::size_t>(first_of(filled))]);
    }
    if (!attribute.reference.empty()) {
      fail(ErrorKind::value, "the attribute '{}' refers to '{}', but it is not in a function", attribute.name,
           attribute.reference);
    }
  }
  attribute.reference.clear();
  return attribute;
}

}  // namespace tensorkiln::onnx
