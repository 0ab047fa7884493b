#include "base/edge.h"

#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "base/protobuf.h"

namespace tensorkiln {
namespace {

// The entry is a protobuf message, and part of the .kiln format.
enum EdgeField : std::uint32_t { string_tag = 1, type_tag };
enum TypeField : std::uint32_t { name_tag = 1, kind_tag, strings_tag, string_keys_tag, keys_tag };

Edge::Type read_type(std::string_view message) {
  Edge::Type type;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case kind_tag:
        if (fields.integer() < 0 || fields.integer() > static_cast<int>(Edge::Kind::rows))
          throw protozero::invalid_tag_exception();
        type.kind = static_cast<Edge::Kind>(fields.integer());
        break;
      case strings_tag: type.has_strings = fields.integer() != 0; break;
      case string_keys_tag: type.has_string_keys = fields.integer() != 0; break;
      case keys_tag: fields.append_integers(type.keys); break;
      default: break;
    }
  }
  return type;
}

}  // namespace

std::vector<std::string> Edge::Type::parts(const std::string& name) const {
  if (kind == Kind::sequence) return {name + "#elements", name + "#shapes"};
  if (kind == Kind::map) return {name + "#keys", name + "#values"};
  return {name};
}

Edge Edge::take_from(std::map<std::string, std::string>& metadata) {
  Edge edge;
  const auto entry = metadata.extract(metadata_key);
  try {
    for (Fields fields(entry ? std::string_view(entry.mapped()) : ""); fields.next();) {
      if (fields.tag() == string_tag) edge.strings.emplace_back(fields.bytes());
      if (fields.tag() == type_tag)
        edge.types.emplace(string_field({fields.bytes()}, name_tag), read_type(fields.bytes()));
    }
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "the metadata '{}' is damaged", metadata_key);
  }
  return edge;
}

std::string Edge::encode() const {
  std::string bytes;
  protozero::pbf_writer message(bytes);
  for (const std::string& string : strings) message.add_string(string_tag, string);
  for (const auto& [name, type] : types) {
    protozero::pbf_writer entry(message, type_tag);
    entry.add_string(name_tag, name);
    entry.add_int32(kind_tag, static_cast<int>(type.kind));
    entry.add_bool(strings_tag, type.has_strings);
    entry.add_bool(string_keys_tag, type.has_string_keys);
    entry.add_packed_int64(keys_tag, type.keys.begin(), type.keys.end());
  }
  return bytes;
}

}  // namespace tensorkiln
