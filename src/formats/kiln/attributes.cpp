#include "formats/kiln/attributes.h"

#include <functional>
#include <optional>

#include "base/unaligned.h"
#include "tensor/attribute.h"

namespace tensorkiln::graph::manifest {
namespace {

using protozero::pbf_writer;

template <typename T, typename Append>
std::vector<T> read_list(std::string_view message, Append append) {
  std::vector<T> values;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) append(fields, values);
  }
  return values;
}

void append_doubles(Fields& fields, std::vector<double>& values) {
  const std::string_view bytes = fields.fixed_values(sizeof(double));
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(double)) {
    values.push_back(load_element<double>(bytes.data() + offset));
  }
}

void append_text(Fields& fields, std::vector<std::string>& values) { values.emplace_back(fields.bytes()); }

}  // namespace

std::string write_attribute(const std::string& name, const Attribute& attribute, ConstantWriter& constants,
                            FunctionRef<std::string(const Graph&)> write_graph) {
  return make_message([&](pbf_writer& out) {
    out.add_string(1, name);
    const auto write = [&]<typename T>(const T& value) {
      if constexpr (std::is_same_v<T, std::int64_t>) {
        out.add_int64(2, value);
      } else if constexpr (std::is_same_v<T, double>) {
        out.add_double(3, value);
      } else if constexpr (std::is_same_v<T, std::string>) {
        out.add_bytes(4, value);
      } else if constexpr (std::is_same_v<T, Tensor>) {
        out.add_message(5, constants.write(value));
      } else if constexpr (std::is_same_v<T, std::vector<std::int64_t>>) {
        out.add_message(
            6, make_message([&](pbf_writer& list) { list.add_packed_int64(1, value.begin(), value.end()); }));
      } else if constexpr (std::is_same_v<T, std::vector<double>>) {
        out.add_message(7, make_message([&](pbf_writer& list) {
                          list.add_packed_double(1, value.begin(), value.end());
                        }));
      } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
        out.add_message(8, make_message([&](pbf_writer& list) {
                          for (const std::string& text : value) list.add_bytes(1, text);
                        }));
      } else {
        out.add_message(9, write_graph(*value));
      }
    };
    std::visit(write, detail::AttributeAccess::value(attribute));
  });
}

void read_attribute(std::string_view message, ConstantReader& constants,
                    FunctionRef<Graph(std::string_view)> read_graph, Attributes& attributes) {
  std::string name;
  std::optional<Attribute> value;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 1: name = fields.bytes(); break;
      case 2: value = fields.integer(); break;
      case 3: value = fields.real64(); break;
      case 4: value = std::string(fields.bytes()); break;
      case 5: value = constants.read(fields.bytes()).second; break;
      case 6: value = read_list<std::int64_t>(fields.bytes(), std::mem_fn(&Fields::append_integers)); break;
      case 7: value = read_list<double>(fields.bytes(), append_doubles); break;
      case 8: value = read_list<std::string>(fields.bytes(), append_text); break;
      case 9: value = std::make_shared<const Graph>(read_graph(fields.bytes())); break;
      default: break;
    }
  }
  if (!value) {
    fail(ErrorKind::unsupported, "the attribute '{}' is of a kind that this release does not know", name);
  }
  if (!attributes.emplace(name, std::move(*value)).second) {
    fail(ErrorKind::value, "a node has the attribute '{}' twice", name);
  }
}

}  // namespace tensorkiln::graph::manifest
