#include "codegen/source/source.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codegen/source/expressions.h"
#include "devices/device_code.h"
#include "ir/estimate.h"

namespace tensorkiln::codegen {
namespace {

namespace s = schedule;
using source::Expressions;
using MemorySpace = Expressions::MemorySpace;

/// A GPU's thread stalls when it first uses a load, so a loop waits for memory once in this many iterations.
constexpr int iterations_in_flight = 8;
constexpr std::int64_t most_operations_to_unroll = 64;

/// The operations in a block with no loops in it. For any other, too many to unroll.
std::int64_t straight_operations(const s::Block& block) {
  std::int64_t count = 0;
  for (const s::Stmt& stmt : block) {
    if (std::holds_alternative<s::Loop>(stmt)) return most_operations_to_unroll + 1;
    if (const auto* store = std::get_if<s::Store>(&stmt))
      count += size_hint(s::operation_count(store->value));
    if (const auto* lanes = std::get_if<s::Lanes>(&stmt)) count += straight_operations(lanes->body);
    if (const auto* branch = std::get_if<s::Branch>(&stmt))
      count += straight_operations(branch->if_true) + straight_operations(branch->if_false);
  }
  return count;
}

class KernelPrinter {
 public:
  KernelPrinter(const s::LoopNest& kernel, const DeviceInfo& device, bool checks_accesses)
      : kernel_(kernel),
        w_(device),
        dialect_(w_.dialect()),
        indices_(w_),
        expressions_(w_, indices_, kernel, checks_accesses) {}

  std::string print() {
    std::vector<std::string> parameters = {fmt::format("{}Status* status", dialect_.global),
                                           "int first_check"};
    const std::span buffers(kernel_.buffers);
    const auto inside = buffers_in_block(w_.device(), buffers.size(), kernel_.symbols.size());
    if (inside) parameters.push_back(block_parameter(buffers.first(*inside)));
    for (const expr::Tensor& buffer : buffers.subspan(inside.value_or(0))) {
      const bool is_written = &buffer >= &buffers.last(kernel_.output_count).front();
      const std::string name = w_.fresh_name('b');
      expressions_.bind(buffer, name, is_written ? MemorySpace::output : MemorySpace::input);
      parameters.push_back(buffer_parameter(name, w_.stored_type(buffer.dtype()), is_written));
    }
    for (const Dim& symbol : inside ? std::span<const Dim>() : kernel_.symbols) {
      const std::string name = w_.fresh_name('n');
      parameters.push_back("i64 " + name);
      indices_.bind(symbol, name);
    }
    if (const std::int64_t bytes = kernel_.scratch_bytes.value(); bytes > 0) {
      w_.line(fmt::format("{} u8 shared[{}] __attribute__((aligned({})));", dialect_.shared_array, bytes,
                          device_buffer_alignment));
    }
    print(kernel_.body);
    return fmt::format("{} {}(\n    {}) {{\n{}}}\n",
                       fmt::format(fmt::runtime(dialect_.kernel), kernel_.workgroup_size), source_entry_name,
                       join(parameters, ",\n    "), w_.text());
  }

  void operator()(const s::Loop& loop) {
    using Binding = s::Loop::Binding;
    const Dim& extent = extent_of(loop.variable);
    if (loop.binding == Binding::workgroups || loop.binding == Binding::workgroup_threads) {
      declare(loop.variable, loop.binding == Binding::workgroups ? dialect_.workgroup : dialect_.thread);
      return print(loop.body);
    }
    TK_ASSERT(loop.binding != Binding::threads);
    const std::string limit = indices_.spell(extent), name = w_.fresh_name('k');
    if (loop.binding == Binding::unrolled) {
      w_.line("#pragma unroll");
    } else if (w_.device().is_gpu && straight_operations(loop.body) <= most_operations_to_unroll) {
      w_.line(fmt::format("#pragma unroll {}", iterations_in_flight));
    } else {
      w_.line("#pragma unroll 1");
    }
    const std::string_view type = w_.type(source::index_type(range_of(extent)));
    w_.block(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", type, name, limit), [&] {
      indices_.bind(loop.variable, name);
      print(loop.body);
    });
  }

  void operator()(const s::Lanes& lanes) {
    TK_ASSERT(lanes.active == extent_of(lanes.variable));
    expressions_.in_lanes(lanes.variable, [&] { print(lanes.body); });
  }

  void operator()(const s::Branch& branch) {
    w_.block(fmt::format("if ({})", expressions_.uniform_value(branch.condition)),
             [&] { print(branch.if_true); });
    if (!branch.if_false.empty()) w_.block("else", [&] { print(branch.if_false); });
  }

  void operator()(const s::Let& let) { declare(let.variable, indices_.spell(let.value->index)); }

  void operator()(const s::Scratch& space) {
    const std::string name = w_.fresh_name('s');
    w_.line(fmt::format("{0}{1}* const {2} = ({0}{1}*)(shared + {3});", dialect_.shared,
                        w_.stored_type(space.buffer.dtype()), name, space.byte_offset.value()));
    expressions_.bind(space.buffer, name, MemorySpace::shared);
  }

  void operator()(const s::Registers& registers) {
    const std::string name = w_.fresh_name('r');
    const expr::Tensor& buffer = registers.buffer;
    w_.line(fmt::format("{} {}[{}];", w_.stored_type(buffer.dtype()), name, buffer.shape()[0].value()));
    expressions_.bind(buffer, name, MemorySpace::registers);
  }

  void operator()(const s::Store& store) { expressions_.store(store.element, store.value); }
  void operator()(const s::Barrier&) { w_.line(dialect_.barrier); }
  void operator()(const s::Prefetch&) {}
  void operator()(const s::Stores&) { fail(ErrorKind::internal, "a device's kernel interleaves stores"); }
  void operator()(const s::Call&) { fail(ErrorKind::internal, "a device's kernel calls a routine"); }
  void operator()(const s::Window&) { fail(ErrorKind::internal, "a device's kernel has a window"); }

 private:
  void print(const s::Block& block) {
    for (const s::Stmt& stmt : block) std::visit(*this, static_cast<const s::Stmt::variant&>(stmt));
  }

  void declare(const Dim& variable, std::string_view value) {
    indices_.bind(variable, w_.define(source::index_type(range_of(variable)), value, 'i'));
  }

  std::string buffer_parameter(std::string_view name, std::string_view type, bool is_written) {
    const std::string qualifiers = fmt::format("{}{}", dialect_.global, is_written ? "" : "const ");
    const std::string pointer = fmt::format("{}{}*", qualifiers, type);
    std::string declaration = fmt::format("{} {} {}", pointer, dialect_.no_alias, name);
    if (!dialect_.has_offsets) return declaration;
    w_.line(fmt::format("{0} = ({1})({2}_memory + {2}_offset);", declaration, pointer, name));
    return fmt::format("{0}char* {1}_memory, i64 {1}_offset", qualifiers, name);
  }

  /// The argument block, which has the sizes and these buffers.
  std::string block_parameter(std::span<const expr::Tensor> buffers) {
    std::string parameter = buffer_parameter("block", "i64", false);
    std::size_t word = 0;
    for (const Dim& symbol : kernel_.symbols)
      indices_.bind(symbol, w_.define(DType::int64, fmt::format("block[{}]", word++), 'n'));
    for (const expr::Tensor& buffer : buffers) {
      const std::string name = w_.fresh_name('b');
      w_.line(fmt::format("{0}const {1}* {2} = ({0}const {1}*)(({0}const char*)block + block[{3}]);",
                          dialect_.global, w_.stored_type(buffer.dtype()), name, word++));
      expressions_.bind(buffer, name, MemorySpace::input);
    }
    return parameter;
  }

  const s::LoopNest& kernel_;
  source::Writer w_;
  const source::Dialect& dialect_;
  source::Indices indices_;
  Expressions expressions_;
};

}  // namespace

std::string source_header(const DeviceInfo& device) {
  const source::Dialect& dialect = source::dialect_of(device.type);
  return fmt::format(R"({}
{}
typedef struct {{ i32 check, unused; i64 bad_index, extent; }} Status;
{} i64 out_of_range({}Status* status, int check, i64 index, i64 extent) {{
  if ({}(&status->check, 0, check) == 0) {{
    status->bad_index = index;
    status->extent = extent;
  }}
  return 0;
}}
{}
)",
                     device.has_float64 ? dialect.float64 : "", dialect.header, dialect.function,
                     dialect.global, dialect.compare_and_swap, dialect.half_conversions);
}

std::string print_source(const schedule::LoopNest& kernel, const DeviceInfo& device, bool checks_accesses) {
  return KernelPrinter(kernel, device, checks_accesses).print();
}

}  // namespace tensorkiln::codegen
