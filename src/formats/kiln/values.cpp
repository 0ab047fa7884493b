#include "formats/kiln/values.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "base/dtype.h"
#include "base/unaligned.h"
#include "lower/shape_env.h"
#include "symbolic/dim_terms.h"
#include "tensor/attribute.h"
#include "tensor/format.h"
#include "tensor/packed_elements.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::kiln {
namespace {

using protozero::pbf_writer;

/// In atoms. Everything that handles a Dim recurses on it, and a table of sums can double it at each step.
constexpr int most_complex_formula = 2000;

// A position in these is the number in the file.
constexpr std::array formats = {Format::ND,      Format::NCHW,      Format::NHWC,
                                Format::NC1HWC0, Format::FRACTAL_Z, Format::FRACTAL_NZ};
constexpr std::array factor_kinds = {AtomKind::size,     AtomKind::integer, AtomKind::variable,
                                     AtomKind::floordiv, AtomKind::mod,     AtomKind::min,
                                     AtomKind::max};

template <typename T, std::size_t n>
std::uint32_t position_in(const std::array<T, n>& table, T value) {
  const auto* found = std::ranges::find(table, value);
  TK_ASSERT(found != table.end());
  return static_cast<std::uint32_t>(found - table.begin());
}

Format read_format(std::int64_t number) {
  if (number < 0 || number >= std::ssize(formats)) {
    fail(ErrorKind::unsupported, "it has the tensor format {}, which this release does not know", number);
  }
  return formats[number];
}

Dim checked_formula(Dim x) {
  if (graph::complexity(x, most_complex_formula) > most_complex_formula) {
    fail(ErrorKind::value, "the formula for a size or an index has more than {} terms", most_complex_formula);
  }
  return x;
}

/// A formula is a flat table, since protobuf's parsers limit nesting.
class FormulaWriter {
 public:
  FormulaWriter(pbf_writer& out, Leaves& leaves) : out_(out), leaves_(leaves) {}

  std::uint64_t add_sum(const Dim& x) {
    if (const auto known = positions_.find(x); known != positions_.end()) return known->second;
    const std::string sum = make_message([&](pbf_writer& out) {
      if (constant_term(x) != 0) out.add_int64(1, constant_term(x));
      for (const Term& term : terms(x)) out.add_message(2, write_term(term));
    });
    out_.add_message(1, sum);
    return positions_.emplace(x, positions_.size()).first->second;
  }

 private:
  std::string write_term(const Term& term) {
    return make_message([&](pbf_writer& out) {
      out.add_int64(1, term.coefficient);
      for (const AtomPtr& factor : term.factors) out.add_message(2, write_factor(factor));
    });
  }

  std::string write_factor(const AtomPtr& atom) {
    return make_message([&](pbf_writer& out) {
      out.add_uint32(1, position_in(factor_kinds, atom->kind));
      if (atom->kind == AtomKind::variable) {
        out.add_uint64(3, leaves_.number_of(atom));
      } else if (atom->is_leaf()) {
        out.add_string(2, leaves_.name_of(*atom));
      } else {
        out.add_uint64(3, add_sum(atom->a));
        out.add_uint64(4, add_sum(atom->b));
      }
    });
  }

  pbf_writer& out_;
  Leaves& leaves_;
  std::unordered_map<Dim, std::uint64_t, DimHash> positions_;
};

Dim read_factor(std::string_view message, const Shape& sums, const Shape& variables) {
  std::int64_t kind = 0, a = 0, b = 0;
  std::string_view name;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 1: kind = fields.integer(); break;
      case 2: name = fields.bytes(); break;
      case 3: a = fields.integer(); break;
      case 4: b = fields.integer(); break;
      default: break;
    }
  }
  if (kind < 0 || kind >= std::ssize(factor_kinds)) {
    fail(ErrorKind::unsupported, "a size has a factor of kind {}, which this release does not know", kind);
  }
  switch (factor_kinds[kind]) {
    case AtomKind::size: return Dim(name);
    case AtomKind::integer: return signed_symbol(name);
    case AtomKind::variable: return entry_of(variables, a, "variable");
    default:
      return detail::make_operation(factor_kinds[kind], entry_of(sums, a, "sum"), entry_of(sums, b, "sum"));
  }
}

Dim read_term(std::string_view message, const Shape& sums, const Shape& variables) {
  std::int64_t coefficient = 0;
  Dim factors = 1;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) coefficient = fields.integer();
    if (fields.tag() == 2) factors = checked_formula(factors * read_factor(fields.bytes(), sums, variables));
  }
  return factors * coefficient;
}

Dim read_formula(std::string_view message, const Shape& variables) {
  Shape sums;
  for (Fields table(message); table.next();) {
    if (table.tag() != 1) continue;
    std::vector<Term> sum;
    for (Fields fields(table.bytes()); fields.next();) {
      if (fields.tag() == 1) sum.push_back({fields.integer(), {}});
      if (fields.tag() != 2) continue;
      const Dim term = read_term(fields.bytes(), sums, variables);
      sum.push_back({constant_term(term), {}});
      sum.insert(sum.end(), terms(term).begin(), terms(term).end());
    }
    sums.push_back(checked_formula(detail::make_polynomial(0, std::move(sum))));
  }
  if (sums.empty()) fail(ErrorKind::value, "the formula for a size is empty");
  return sums.back();
}

std::pair<std::string, DimRange> read_range(std::string_view message) {
  std::pair<std::string, DimRange> range;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) range.first = fields.bytes();
    if (fields.tag() == 2) range.second.low = fields.integer();
    if (fields.tag() == 3) range.second.high = fields.integer();
  }
  return range;
}

bool are_bools(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char byte) { return (byte & ~1) == 0; });
}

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

std::uint64_t Leaves::number_of(const AtomPtr& variable) {
  const auto [entry, added] = numbers_.emplace(variable->id, variables_.size());
  if (added) variables_.push_back(variable);
  return entry->second;
}

const std::string& Leaves::name_of(const Atom& symbol) {
  const auto [entry, added] = names_.try_emplace({symbol.name, symbol.id}, symbol.name);
  while (added && !taken_.insert(entry->second).second) entry->second += fmt::format("#{}", names_.size());
  return entry->second;
}

std::string write_dim(const Dim& x, Leaves& leaves) {
  return make_message([&](pbf_writer& out) {
    const Atom* atom = as_atom(x);
    if (x.is_constant()) return out.add_int64(1, x.value());
    if (atom != nullptr && atom->kind == AtomKind::size) return out.add_string(2, leaves.name_of(*atom));
    out.add_message(3, make_message([&](pbf_writer& formula) {
                      FormulaWriter(formula, leaves).add_sum(checked_formula(x));
                    }));
  });
}

Dim read_dim(std::string_view message, const std::vector<Dim>& variables) {
  Dim x;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) x = fields.integer();
    if (fields.tag() == 2) x = Dim(fields.bytes());
    if (fields.tag() == 3) x = read_formula(fields.bytes(), variables);
  }
  return x;
}

std::string write_desc(const TensorDesc& desc) {
  Leaves leaves;
  return make_message([&](pbf_writer& out) {
    if (!desc.name.empty()) out.add_string(1, desc.name);
    out.add_string(2, std::string(dtype_name(desc.dtype)));
    for (const Dim& size : desc.shape) out.add_message(3, write_dim(size, leaves));
    if (desc.format != Format::ND) out.add_uint32(4, position_in(formats, desc.format));
    for (const auto& range : desc.ranges) {
      out.add_message(5, make_message([&](pbf_writer& entry) {
                        entry.add_string(1, range.first);
                        entry.add_int64(2, range.second.low);
                        entry.add_int64(3, range.second.high);
                      }));
    }
    for (const Dim& size : desc.origin_shape) out.add_message(6, write_dim(size, leaves));
    if (desc.origin_format != Format::ND) out.add_uint32(7, position_in(formats, desc.origin_format));
  });
}

TensorDesc read_desc(std::string_view message) {
  TensorDesc desc;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 1: desc.name = fields.bytes(); break;
      case 2: desc.dtype = dtype_from_name(fields.bytes()); break;
      case 3: desc.shape.push_back(read_dim(fields.bytes())); break;
      case 4: desc.format = read_format(fields.integer()); break;
      case 5: desc.ranges.push_back(read_range(fields.bytes())); break;
      case 6: desc.origin_shape.push_back(read_dim(fields.bytes())); break;
      case 7: desc.origin_format = read_format(fields.integer()); break;
      default: break;
    }
    if (std::max(desc.shape.size(), desc.origin_shape.size()) > max_tensor_rank) {
      fail(ErrorKind::value, "'{}' has more than {} axes", desc.name, max_tensor_rank);
    }
  }
  return desc;
}

std::string write_constant(const Tensor& tensor, runtime::Section& weights, const std::string& name) {
  Tensor stored = tensor;
  if (tensor.dtype() == DType::bool_) {
    const Bytes bytes = stored_elements(tensor);
    const void* first = bytes.view.data();
    if (!are_bools(bytes.view)) stored = from_blob(first, tensor.shape(), DType::uint8).to(DType::bool_);
  }
  TensorDesc desc = tensor.desc();
  desc.name = name;
  return make_message([&](pbf_writer& out) {
    out.add_message(1, write_desc(desc));
    out.add_uint64(2, weights.append(stored));
    out.add_uint64(3, packed_size(tensor.numel(), tensor.dtype()));
  });
}

std::pair<std::string, Tensor> ConstantReader::read(std::string_view message) {
  TensorDesc desc;
  std::uint64_t offset = 0, size = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) desc = read_desc(fields.bytes());
    if (fields.tag() == 2) offset = fields.integer();
    if (fields.tag() == 3) size = fields.integer();
  }
  std::vector<std::int64_t> shape;
  shape.reserve(desc.shape.size());
  for (const Dim& extent : desc.shape) shape.push_back(extent.value());
  const std::int64_t count = checked_numel(shape, desc.dtype);
  const std::uint64_t needed = count * itemsize(desc.dtype);
  const bool is_packed = size < needed && size == packed_size(count, desc.dtype);
  if (size != needed && !is_packed) {
    fail(ErrorKind::value, "the constant '{}' has {} bytes of data, but {} needs {}", desc.name, size,
         desc.str(), needed);
  }
  if (offset > weights_.view.size() || size > weights_.view.size() - offset) {
    fail(ErrorKind::value, "the constant '{}' needs {} bytes at offset {}, but the weights have {}",
         desc.name, size, offset, weights_.view.size());
  }
  const std::string_view bytes = weights_.view.substr(offset, size);
  if (desc.dtype == DType::bool_) check_bools(bytes);
  Tensor tensor = size == 0   ? empty(shape, desc.dtype)
                  : is_packed ? unpack(bytes, shape, desc.dtype)
                              : from_blob(static_cast<const void*>(bytes.data()), shape, desc.dtype,
                                          [keep = weights_.owner](void*) {});
  if (elements_ == Elements::copied) {
    Tensor& copy = copies_[message];
    if (!copy.defined()) copy = tensor.clone();
    tensor = copy;
  }
  if (desc.format == Format::ND) return {desc.name, tensor};
  check_format(desc);
  return {desc.name, with_format_of(desc, tensor)};
}

/// Constants may share their bytes, so a small file could otherwise unpack to any size.
Tensor ConstantReader::unpack(std::string_view bytes, std::span<const std::int64_t> shape, DType dtype) {
  // Equal bytes are stored once, but may stand for any of the small dtypes.
  constexpr std::size_t most_readings = 16;
  Tensor& tensor = unpacked_[{bytes.data(), checked_numel(shape, dtype), dtype}];
  if (!tensor.defined()) {
    unpacked_bytes_ += bytes.size();
    if (unpacked_bytes_ / most_readings > weights_.view.size())
      fail(ErrorKind::value, "its constants overlap");
    tensor = unpack_elements(bytes, shape, dtype);
  }
  return tensor.reshape(shape);
}

/// Generated code relies on a bool being 0 or 1. Overlapping constants could make this check quadratic.
void ConstantReader::check_bools(std::string_view bytes) {
  std::size_t& checked = checked_bools_[bytes.data()];
  if (checked >= bytes.size()) return;
  checked = bytes.size();
  checked_bytes_ += bytes.size();
  if (checked_bytes_ > weights_.view.size()) fail(ErrorKind::value, "its constants overlap");
  if (!are_bools(bytes)) fail(ErrorKind::value, "a bool constant has a byte that is neither 0 nor 1");
}

std::string write_attribute(const std::string& name, const Attribute& attribute, runtime::Section& weights,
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
        out.add_message(5, write_constant(value, weights));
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

}  // namespace tensorkiln::kiln
