#include "runtime/serialize.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/dtype.h"
#include "base/error.h"
#include "symbolic/dim_terms.h"
#include "tensor/attribute.h"
#include "tensor/packed_elements.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::runtime {
namespace {

using protozero::pbf_reader;
using protozero::pbf_writer;
using Tag = protozero::pbf_tag_type;

constexpr int max_nesting = 500;

// What stands in for the types that are not plain structs.

struct FactorRecord {
  AtomKind kind;
  std::string name;
  std::vector<Dim> operands;
};
struct TermRecord {
  std::int64_t coefficient;
  std::vector<FactorRecord> factors;
};
struct DimRecord {
  std::int64_t constant;
  std::vector<TermRecord> terms;
};
struct TensorRecord {
  bool defined;
  DType dtype;
  std::vector<std::int64_t> shape;
  std::uint64_t offset;
  std::uint64_t source = 0;  ///< What that is in: 0 for the weights, and then each of the `Sources`.
};
template <typename T>
struct ListRecord {
  std::vector<T> items;
  bool is_list = true;
};
struct AttributeRecord {
  std::string name;
  std::variant<std::int64_t, double, std::string, Tensor, ListRecord<std::int64_t>, ListRecord<double>,
               ListRecord<std::string>>
      value;
};

// The schema. A field's number is its position, from 1; a variant's alternative likewise.

auto fields(FactorRecord& x) { return std::tie(x.kind, x.name, x.operands); }
auto fields(TermRecord& x) { return std::tie(x.coefficient, x.factors); }
auto fields(DimRecord& x) { return std::tie(x.constant, x.terms); }
auto fields(TensorRecord& x) { return std::tie(x.defined, x.dtype, x.shape, x.offset, x.source); }
template <typename T>
auto fields(ListRecord<T>& x) {
  return std::tie(x.items, x.is_list);
}
auto fields(AttributeRecord& x) { return std::tie(x.name, x.value); }
auto fields(std::pair<std::string, DimRange>& x) { return std::tie(x.first, x.second.low, x.second.high); }
auto fields(TensorDesc& x) {
  return std::tie(x.shape, x.dtype, x.format, x.name, x.ranges, x.origin_shape, x.origin_format);
}
auto fields(Guard& x) { return std::tie(x.condition, x.message, x.kind); }
auto fields(Buffer& x) { return std::tie(x.space, x.index, x.dtype, x.shape, x.offset, x.device); }
auto fields(Allocate& x) { return std::tie(x.space, x.index, x.keeps); }
auto fields(Check& x) { return std::tie(x.guard); }
auto fields(Launch& x) {
  return std::tie(x.kernel, x.buffers, x.dims, x.chunks, x.scratch_bytes, x.cost, x.checks, x.origins,
                  x.flops, x.integer_ops, x.bytes, x.flushes_subnormals);
}
auto fields(HostCall& x) { return std::tie(x.name, x.inputs, x.outputs, x.origin, x.attributes); }
auto fields(Bind& x) { return std::tie(x.symbol, x.buffer, x.element); }
auto fields(Copy& x) { return std::tie(x.from, x.to); }
auto fields(Assign& x) { return std::tie(x.symbols, x.values); }
auto fields(Swap& x) { return std::tie(x.first, x.second); }
auto fields(Update& x) {
  return std::tie(x.input, x.output, x.axis, x.rows, x.starts, x.pads, x.input_spare_capacity,
                  x.output_spare_capacity);
}
auto fields(If& x) { return std::tie(x.condition, x.if_true, x.if_false); }
auto fields(Loop& x) { return std::tie(x.counter, x.limit, x.condition, x.body); }
auto fields(CodeImage::Import& x) { return std::tie(x.name, x.slot); }
auto fields(CodeImage& x) { return std::tie(x.target, x.bytes, x.entries, x.imports); }
auto fields(TemplateUse& x) { return std::tie(x.kind, x.tile, x.detail, x.stages); }
auto fields(KernelSummary& x) {
  return std::tie(x.templates, x.declined, x.is_ptx, x.registers, x.spilled_bytes, x.stack_bytes);
}
auto fields(Report::Step& x) {
  return std::tie(x.kind, x.outputs, x.origins, x.kernel, x.summary, x.why_not_fused, x.flushes_subnormals,
                  x.name, x.copies_to_cpu, x.body, x.else_body, x.input, x.output, x.axis, x.overwrites);
}
auto fields(Report& x) {
  return std::tie(x.deferred_because, x.target, x.launches, x.kernels, x.code_bytes, x.weight_bytes,
                  x.arena_bytes, x.has_dots, x.steps);
}
auto fields(KernelObject& x) {
  return std::tie(x.code, x.symbols, x.chunks, x.scratch_bytes, x.cost, x.flops, x.integer_ops, x.bytes,
                  x.summary, x.workgroup_size, x.routines);
}
auto fields(Plan::Input& x) { return std::tie(x.desc, x.default_value); }
auto fields(Plan& x) {
  return std::tie(x.inputs, x.outputs, x.constants, x.segments, x.buffers, x.steps, x.code);
}
auto fields(std::pair<std::string, std::string>& x) { return std::tie(x.first, x.second); }
auto fields(PackedPart::Axis& x) { return std::tie(x.extent, x.weight_stride, x.packed_stride); }
auto fields(PackedPart& x) {
  return std::tie(x.weight, x.dtype, x.constant, x.offset, x.axes, x.columns, x.panel_width, x.panel_stride,
                  x.column_stride);
}
auto fields(WeightPacking& x) { return std::tie(x.plan, x.source_ids, x.outputs, x.ids, x.parts); }
// The last field is always present, so bytes that were cut off are refused.
auto fields(SavedCode& x) {
  return std::tie(x.plan, x.packing, x.graph_ids, x.metadata, x.report, x.defaults_taken, x.has_assumed);
}

constexpr ErrorKind last_value(ErrorKind) { return ErrorKind::internal; }
constexpr auto last_value(Template) { return template_texts.size() - 1; }
constexpr auto last_value(Report::Step::Kind) { return Report::Step::Kind::update; }
constexpr auto last_value(AtomKind) { return AtomKind::max; }
constexpr auto last_value(DType) { return dtype_count - 1; }
constexpr auto last_value(Format) { return Format::FRACTAL_NZ; }
constexpr auto last_value(Buffer::MemorySpace) { return Buffer::MemorySpace::segment; }

template <typename T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;
template <typename T>
concept Record = requires(T& x) { fields(x); };

// Writing. Every message has a field that is always present, as protozero drops an empty one.

struct Writer {
  Section* weights;  ///< Null for a record that has no tensors.
  Sources sources;

  template <Record T>
  void write_fields(pbf_writer& message, const T& x) {
    Tag tag = 0;
    std::apply([&](const auto&... field) { (write(message, ++tag, field), ...); }, fields(const_cast<T&>(x)));
  }

  void write(pbf_writer& out, Tag tag, Number auto x) { out.add_sint64(tag, static_cast<std::int64_t>(x)); }
  void write(pbf_writer& out, Tag tag, double x) { out.add_double(tag, x); }
  void write(pbf_writer& out, Tag tag, const Device& x) { write(out, tag, x.str()); }
  void write(pbf_writer& out, Tag tag, const std::string& x) { out.add_string(tag, x); }
  void write(pbf_writer& out, Tag tag, const std::vector<std::byte>& x) {
    out.add_bytes(tag, reinterpret_cast<const char*>(x.data()), x.size());
  }
  void write(pbf_writer& out, Tag tag, const Record auto& x) {
    pbf_writer message(out, tag);
    write_fields(message, x);
  }
  template <typename T>
  void write(pbf_writer& out, Tag tag, const std::vector<T>& items) {
    for (const T& item : items) write(out, tag, item);
  }
  template <typename... Ts>
  void write(pbf_writer& out, Tag tag, const std::variant<Ts...>& x) {
    pbf_writer message(out, tag);
    std::visit([&](const auto& choice) { write(message, static_cast<Tag>(x.index() + 1), choice); }, x);
  }

  void write(pbf_writer& out, Tag tag, const Attributes& attributes) {
    for (const auto& entry : attributes) {
      const auto write_value = [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, std::shared_ptr<const graph::Graph>>) {
          fail(ErrorKind::unsupported, "cannot serialise a kernel's attribute '{}', which is a graph",
               entry.first);
        } else if constexpr (std::is_constructible_v<decltype(AttributeRecord::value), T>) {
          write(out, tag, AttributeRecord{entry.first, value});
        } else {
          write(out, tag, AttributeRecord{entry.first, ListRecord<typename T::value_type>{value}});
        }
      };
      std::visit(write_value, detail::AttributeAccess::value(entry.second));
    }
  }

  void write(pbf_writer& out, Tag tag, const Dim& x) {
    DimRecord record{constant_term(x), {}};
    for (const Term& term : terms(x)) {
      TermRecord& part = record.terms.emplace_back(TermRecord{term.coefficient, {}});
      for (const AtomPtr& atom : term.factors) {
        TK_ASSERT(atom->kind != AtomKind::variable);
        part.factors.push_back({atom->kind, atom->name, atom->is_leaf() ? Shape() : Shape{atom->a, atom->b}});
      }
    }
    write(out, tag, record);
  }

  void write(pbf_writer& out, Tag tag, const Tensor& x) {
    if (!x.defined()) return write(out, tag, TensorRecord{});
    TensorRecord record{true, x.dtype(), {x.shape().begin(), x.shape().end()}, 0};
    for (std::size_t i = 0; i < sources.size() && record.source == 0 && x.is_contiguous(); ++i) {
      record.offset = reinterpret_cast<std::uintptr_t>(x.raw_data()) -
                      reinterpret_cast<std::uintptr_t>(sources[i].data());
      if (record.offset < sources[i].size() && bit_width(x.dtype()) >= 8) record.source = i + 1;
    }
    if (record.source == 0) record.offset = weights->append(x);
    write(out, tag, record);
  }
};

// Reading

void require(bool condition, const char* fault) {
  if (!condition) throw Error(ErrorKind::value, fault);
}

class Reader {
 public:
  Reader(std::string_view weights, Sources sources) : weights_(weights), sources_(sources) {}

  template <Record T>
  void read_fields(const pbf_reader& message, T& x) {
    Tag tag = 0;
    std::apply([&](auto&... field) { (read_field(message, ++tag, field), ...); }, fields(x));
  }

 private:
  template <typename T>
  void read_field(pbf_reader message, Tag tag, T& x) {
    require(message.next(tag), "a field is missing");
    read(message, x);
  }
  template <typename T>
    requires(!std::is_same_v<T, std::byte>)
  void read_field(pbf_reader message, Tag tag, std::vector<T>& items) {
    while (message.next(tag)) read(message, items.emplace_back());
  }

  void read_field(const pbf_reader& message, Tag tag, Attributes& attributes) {
    std::vector<AttributeRecord> records;
    read_field(message, tag, records);
    const auto to_attribute = [](const auto& value) {
      if constexpr (requires { value.items; }) {
        return Attribute(value.items);
      } else if constexpr (requires { value.clone(); }) {
        return Attribute(value.clone());
      } else {
        return Attribute(value);
      }
    };
    for (const AttributeRecord& record : records)
      attributes[record.name] = std::visit(to_attribute, record.value);
  }

  static std::string_view bytes(pbf_reader& in) {
    require(in.wire_type() == protozero::pbf_wire_type::length_delimited, "a field has the wrong type");
    const protozero::data_view view = in.get_view();
    return {view.data(), view.size()};
  }

  static pbf_reader message(pbf_reader& in) {
    const std::string_view content = bytes(in);
    return {content.data(), content.size()};
  }

  template <Number T>
  void read(pbf_reader& in, T& x) {
    require(in.wire_type() == protozero::pbf_wire_type::varint, "a field has the wrong type");
    const std::int64_t value = in.get_sint64();
    if constexpr (std::is_enum_v<T>) {
      require(value >= 0 && value <= static_cast<std::int64_t>(last_value(T())), "a value is out of range");
    }
    x = static_cast<T>(value);
    require(static_cast<std::int64_t>(x) == value, "a value is out of range");
  }
  void read(pbf_reader& in, double& x) {
    require(in.wire_type() == protozero::pbf_wire_type::fixed64, "a field has the wrong type");
    x = in.get_double();
  }
  void read(pbf_reader& in, Device& x) { x = Device(bytes(in)); }
  void read(pbf_reader& in, std::string& x) { x = bytes(in); }
  void read(pbf_reader& in, std::vector<std::byte>& x) {
    const auto content = std::as_bytes(std::span<const char>(bytes(in)));
    x.assign(content.begin(), content.end());
  }
  void read(pbf_reader& in, Record auto& x) {
    require(++depth_ <= max_nesting, "it is nested too deeply");
    read_fields(message(in), x);
    --depth_;
  }
  template <typename... Ts>
  void read(pbf_reader& in, std::variant<Ts...>& x) {
    pbf_reader choice = message(in);
    require(choice.next() && choice.tag() <= sizeof...(Ts), "a step or a message is of an unknown kind");
    Tag tag = 0;
    (void)((++tag == choice.tag() && (read(choice, x.template emplace<Ts>()), true)) || ...);
  }

  static AtomPtr make_atom(const FactorRecord& factor) {
    const bool leaf = factor.kind <= AtomKind::integer;
    require(factor.kind != AtomKind::variable && factor.operands.size() == (leaf ? 0 : 2),
            "a size is malformed");
    const Dim x = factor.kind == AtomKind::size ? Dim(factor.name)
                  : leaf                        ? signed_symbol(factor.name)
                         : detail::make_operation(factor.kind, factor.operands[0], factor.operands[1]);
    require(as_atom(x) != nullptr, "a size is malformed");
    return terms(x)[0].factors[0];
  }

  void read(pbf_reader& in, Dim& x) {
    DimRecord record{};
    read(in, record);
    std::vector<Term> sum;
    for (const TermRecord& part : record.terms) {
      require(part.factors.size() <= max_nesting, "a size has too many factors");
      Term& term = sum.emplace_back(Term{part.coefficient, {}});
      for (const FactorRecord& factor : part.factors) term.factors.push_back(make_atom(factor));
      std::ranges::sort(term.factors,
                        [](const AtomPtr& a, const AtomPtr& b) { return detail::compare(*a, *b) < 0; });
    }
    x = detail::make_polynomial(record.constant, std::move(sum));
  }

  void read(pbf_reader& in, Tensor& x) {
    TensorRecord record{};
    read(in, record);
    if (!record.defined) return;
    const std::size_t size = packed_size(checked_numel(record.shape, record.dtype), record.dtype);
    require(record.source <= sources_.size(), "a constant is in a file that is not there");
    const std::string_view all = record.source == 0 ? weights_ : sources_[record.source - 1];
    const std::string_view data = all.substr(std::min(record.offset, all.size()), size);
    require(data.size() == size, "a constant's bytes do not match its shape");
    x = bit_width(record.dtype) < 8
            ? unpack_elements(data, record.shape, record.dtype)
            : from_blob(static_cast<const void*>(data.data()), record.shape, record.dtype);
  }

  std::string_view weights_;
  Sources sources_;
  int depth_ = 0;
};

std::string encode(const Record auto& record, Section* weights = nullptr, Sources sources = {}) {
  std::string bytes;
  pbf_writer message(bytes);
  Writer{weights, sources}.write_fields(message, record);
  return bytes;
}

template <Record T>
T decode(std::string_view bytes, std::string_view what, std::string_view weights = {}, Sources sources = {}) {
  const auto refuse = [&](const std::exception& cause) {
    fail(ErrorKind::value, "these {} bytes are not a serialised {}: {}", bytes.size(), what, cause.what());
  };
  T record;
  try {
    Reader(weights, sources).read_fields(pbf_reader(bytes.data(), bytes.size()), record);
  } catch (const protozero::exception& error) {
    refuse(error);
  } catch (const Error& error) {
    refuse(error);
  }
  return record;
}

}  // namespace

std::string serialize(const SavedCode& code, Section& weights, Sources sources) {
  return encode(code, &weights, sources);
}
SavedCode deserialize_code(std::string_view bytes, std::string_view weights, Sources sources) {
  return decode<SavedCode>(bytes, "program", weights, sources);
}

std::string serialize(const KernelObject& kernel) { return encode(kernel); }
KernelObject deserialize_kernel(std::string_view bytes) { return decode<KernelObject>(bytes, "kernel"); }

}  // namespace tensorkiln::runtime
